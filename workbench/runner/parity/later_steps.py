"""The check after timing: goes back to the steps at which a variant's loss left eager's, or stopped being finite."""

import contextlib
import math
import re

from workbench.results.analysis.parity import judge
from workbench.results.analysis.parity.curves import compare_curves, eager_losses, is_repeatable
from workbench.runner.parity import reference
from workbench.runner.parity.first_steps import remember
from workbench.runner.parity.reference import check_of, keep
from workbench.runner.run import Run
from workbench.runner.worker import WorkerError
from workbench.words import advice_on_nan

CURVE_SHARE = 0.25
"""Without an eager variant or `--steps`, eager's curve may take about this share of the budget."""
_NOT_FINITE = re.compile(r"The loss became (?:NaN|infinite) at step (\d+)\.")


def check_curves(run: Run) -> None:
    """For all variants, also those whose check was reused."""
    variants = [index for index in run.live if _has_a_curve_to_compare(run, index)]
    if variants and not eager_losses(run.record):
        _train_eager(run, variants)
    for index in variants:
        if (curves := compare_curves(run.record, index)) and curves.unexamined:
            run.announce("Checking the steps at which the loss curves part")
            _examine(run, index, curves.unexamined)
        remember(run, index)
    for index, variant in enumerate(run.experiment.variants):
        found = _NOT_FINITE.match(run.measured(index).message)
        if found and run.scouted and not run.experiment.is_reference(variant):
            _blame(run, index, int(found[1]), found[0])


def _has_a_curve_to_compare(run: Run, index: int) -> bool:
    return is_repeatable(check_of(run, index)) and judge(run.record, index).verdict != "mismatch"


def _train_eager(run: Run, variants: list[int]) -> None:
    length = max(len(run.measured(index).curve.losses) for index in variants)
    if run.experiment.steps is None:
        length = min(length, math.ceil(CURVE_SHARE * run.experiment.budget_s / reference.step_s(run)))
    checks = {index: check_of(run, index) for index in variants}
    if not (short := [index for index, c in checks.items() if max(len(c.eager_losses), len(c.steps)) < length]):
        return
    run.announce("Training under PyTorch, for a loss curve to compare with")
    losses: list[float] = []
    with contextlib.suppress(WorkerError), run.spawn_reference() as eager:  # The curve so far still serves.
        eager.call("attach")
        for count in reference.in_parts(run, length):
            losses += eager.call("train", count)[1].losses
    for index in short:
        keep(run, index, eager_losses=tuple(losses))


def _examine(run: Run, index: int, steps: list[int]) -> None:
    with reference.checking(run, index):
        reference.compare(run, index, reference.record(run, index, {0, *steps}))


def _blame(run: Run, index: int, step: int, event: str) -> None:
    """Say whose fault a loss that is not finite is. A gradient that is not finite shows in it a step later."""
    if judge(run.record, index).verdict != "mismatch":
        run.announce("Finding out whether PyTorch's loss is finite")
        _examine(run, index, [max(step - 1, 0), step])
    check = check_of(run, index)
    if judge(run.record, index).verdict == "mismatch":
        advice = "PyTorch computes something else there, so the fault is the backend's and not the inputs'."
    elif check.failure:
        return
    elif not all(math.isfinite(each.loss) for each in check.steps):
        advice = f"So does PyTorch's. {advice_on_nan(step)}"
    else:
        advice = "It did not happen again in the check. Training may be unstable here: try a lower learning rate."
    run.update_variant(index, message=f"{event} {advice}")
    run.save()

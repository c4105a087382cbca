"""The check after timing: goes back to the steps at which a variant's loss left eager's, or stopped being finite."""

import math
import re

from workbench.results.analysis.parity import judge
from workbench.results.analysis.parity.curves import compare_curves, eager_losses, is_repeatable
from workbench.runner.parity import workers
from workbench.runner.parity.lockstep import lockstep
from workbench.runner.run import Run
from workbench.runner.worker import WorkerError
from workbench.words import advice_on_nan

CURVE_SHARE = 0.25
"""Without an eager variant or `--steps`, eager's curve may take about this share of the budget."""
_NOT_FINITE = re.compile(r"The loss became (?:NaN|infinite) at step (\d+)\.")


def check_curves(run: Run) -> list[int]:
    """For all variants, also those whose check was reused. Returns those about which more is now known."""
    before = [measured.check for measured in run.record.variants]
    variants = [index for index in run.live if _has_a_curve_to_compare(run, index)]
    if variants and not eager_losses(run.record):
        _train_eager(run, variants)
    suspects = {index: curves.unexamined for index in variants if (curves := compare_curves(run.record, index))}
    for group in workers.groups(run, [index for index in suspects if suspects[index]]):
        run.announce("Checking the steps at which the loss curves part")
        _examine(run, {index: suspects[index] for index in group})
    for index, variant in enumerate(run.experiment.variants):
        if not run.experiment.is_reference(variant) and (found := _NOT_FINITE.match(run.measured(index).message)):
            _blame(run, index, int(found[1]), found[0])
    return [index for index, check in enumerate(before) if run.measured(index).check is not check]


def _has_a_curve_to_compare(run: Run, index: int) -> bool:
    return is_repeatable(workers.check_of(run, index)) and judge(run.record, index).verdict == "match"


def _train_eager(run: Run, variants: list[int]) -> None:
    length = max(len(run.measured(index).curve.losses) for index in variants)
    if run.experiment.steps is None:
        length = min(length, math.ceil(CURVE_SHARE * run.experiment.budget_s / workers.step_s(run)))
    checks = {index: workers.check_of(run, index) for index in variants}
    if not (short := [index for index, c in checks.items() if max(len(c.eager_losses), len(c.steps)) < length]):
        return
    run.announce("Training under PyTorch, for a loss curve to compare with")
    try:
        with workers.spawn_eager(run) as eager:
            losses = [loss for steps in workers.in_parts(run, range(length)) for loss in eager.call("train_on", steps)]
    except WorkerError as error:
        for index in short:
            workers.check_broke(run, index, error)
        return
    for index in short:
        workers.keep(run, index, eager_losses=tuple(losses))


def _examine(run: Run, suspects: dict[int, list[int]]) -> None:
    with lockstep(run, list(suspects)) as together:
        for step in sorted({step for steps in suspects.values() for step in steps}):
            if together.open:
                together.train_to(step)
                together.follow(together.lead(step))
            for index in [index for index in together.open if step == suspects[index][-1]]:
                together.conclude(index)


def _blame(run: Run, index: int, step: int, event: str) -> None:
    """Say whose fault a loss that is not finite is. A gradient that is not finite shows in it a step later."""
    checked_before = workers.check_of(run, index).complete
    if judge(run.record, index).verdict != "mismatch":
        run.announce("Finding out whether PyTorch's loss is finite")
        _examine(run, {index: list(range(max(step - 1, 0), step + 1))})
    check, parity = workers.check_of(run, index), judge(run.record, index)
    if parity.verdict == "mismatch":
        advice = "PyTorch computes something else there, so the fault is the backend's and not the inputs'."
    elif check.failure:
        return
    elif not all(math.isfinite(each.loss) for each in check.steps):
        advice = f"So does PyTorch's. {advice_on_nan(step)}"
    else:
        advice = (
            "PyTorch's loss is finite at that step, and so is this variant's from PyTorch's weights. Training may be "
            "unstable here: try a lower learning rate."
        )
        workers.keep(run, index, complete=checked_before)  # Two steps alone earn no match.
    run.update_variant(index, message=f"{event} {advice}")
    run.save()

"""The parity pass: every variant repeats eager's steps from eager's weights. docs/method.md explains the rules."""

import contextlib
from typing import Any

from workbench.experiment.samples import Deviation, ReferenceStep
from workbench.experiment.spec import Variant
from workbench.results.analysis import parity as rules
from workbench.runner.run import Run
from workbench.runner.worker import Worker, WorkerError

EAGER = Variant(name="eager", backend="eager")
GAUGE = -1
"""Stands among the variants' positions for the follower that gauges rounding error."""


class _GaugeError(Exception):
    """The model does not run in float64."""


def check_parity(run: Run) -> None:
    variants = _checked(run)
    if not variants:
        return
    run.announce("Checking losses and gradients against PyTorch")
    try:
        for group in _groups(run, variants):
            try:
                _check_group(run, group)
            except _GaugeError:
                _set_reference(run, rounding=(), rounding_method="nudged")
                _check_group(run, group)
    except (WorkerError, _GaugeError) as error:
        _set_reference(run, failure=str(error))
    for index in variants:
        run.show(index, stage="waiting")
    run.save()


def expected_s(run: Run) -> float:
    variants = _checked(run)
    costs = [run.launch_s[index] + _steps(run) * run.step_s[index] for index in variants]
    return sum(costs) + 2 * max(costs, default=0.0)


def _checked(run: Run) -> list[int]:
    return [index for index in run.live if not run.experiment.is_reference(run.variant(index))]


def _steps(run: Run) -> int:
    return 8 if max(run.step_s.values()) < 0.1 else 4


def _groups(run: Run, variants: list[int]) -> list[list[int]]:
    """Followers that fit in memory beside the reference. The reference is deterministic, so it can run again."""
    largest = max(run.live, key=lambda index: sum(peak.host_bytes for peak in run.measured(index).peaks))
    groups = [[GAUGE]]
    for index in variants:
        copies = 1.5 + sum(2 if member == GAUGE else 1 for member in [*groups[-1], index])
        if run.fit_together({largest: copies}):
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def _check_group(run: Run, group: list[int]) -> None:
    exchange = run.scratch / "reference.pt"
    with contextlib.ExitStack() as stack:
        stack.callback(exchange.unlink, missing_ok=True)
        reference = stack.enter_context(_spawn_eager(run))
        followers: dict[int, Worker] = {}
        for index in group:
            try:
                followers[index] = stack.enter_context(_spawn_follower(run, index))
            except WorkerError as error:
                _follower_failed(run, index, error)
        for step in range(_steps(run)):
            for attempt in range(rules.MAX_ATTEMPTS):
                expected: ReferenceStep = reference.call("lead", step, attempt, exchange)
                if step == len(run.record.reference.steps):
                    _set_reference(run, steps=(*run.record.reference.steps, expected))
                for index, worker in list(followers.items()):
                    try:
                        _keep(run, index, worker.call("follow", step, attempt, exchange, index == GAUGE))
                    except WorkerError as error:
                        del followers[index]
                        _follower_failed(run, index, error)
                judged = (run.measured(index).deviations for index in followers if index != GAUGE)
                if not any(rules.worth_repeating(run.record, deviations, step) for deviations in judged):
                    break
            reference.call("advance")


def _spawn_eager(run: Run, float64: bool = False) -> Worker:
    experiment = (
        run.experiment.model_copy(update={"device": "cpu"}) if run.experiment.device == "ort" else run.experiment
    )
    return run.spawn(None, "reference", EAGER, role="check", experiment=experiment, float64=float64)


def _spawn_follower(run: Run, index: int) -> Worker:
    if index == GAUGE:
        return _spawn_eager(run, float64=run.record.reference.rounding_method == "float64")
    run.show(index, stage="checking parity")
    run.update_variant(index, deviations=(), parity_failure="")
    return run.spawn(index, "checking parity", role="check")


def _keep(run: Run, index: int, deviation: Deviation) -> None:
    if index == GAUGE:
        _set_reference(run, rounding=(*run.record.reference.rounding, deviation))
    else:
        run.update_variant(index, deviations=(*run.measured(index).deviations, deviation))


def _follower_failed(run: Run, index: int, error: WorkerError) -> None:
    if index == GAUGE:
        raise _GaugeError(str(error)) from error
    run.update_variant(index, parity_failure=str(error))


def _set_reference(run: Run, **fields: Any) -> None:
    run.update(reference=run.record.reference.model_copy(update=fields))

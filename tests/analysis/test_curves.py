"""Which steps two loss curves send back to the check, and what the verdict is until then."""

import numpy as np
import pytest

from tests.analysis.records import record
from workbench.experiment.check import Check, CheckedStep, Gap, Gaps
from workbench.experiment.samples import Curve
from workbench.results.analysis.parity import judge
from workbench.results.analysis.parity.curves import compare_curves

STEPS = np.arange(200)
EAGER = 2 * 0.99**STEPS


def with_curve(losses, state="complete", dropout=False):
    steps = (CheckedStep(step=step, loss=1.0, gaps=Gaps(outputs={"loss": Gap(1.0, 0.0)})) for step in range(4))
    check = Check(complete=True, had_dropout=dropout, steps=tuple(steps))
    base = record((1, 1, 1), (1, 1, 1))
    eager = base.variants[0].model_copy(update={"curve": Curve(losses=tuple(EAGER))})
    ort = base.variants[1].model_copy(update={"curve": Curve(losses=tuple(losses)), "check": check})
    return base.model_copy(update={"variants": (eager, ort), "state": state})


@pytest.mark.parametrize(
    ("gaps", "suspects"),
    [
        (1e-6 * np.ones(200), []),
        (1e-7 * 1.05**STEPS, []),
        (1e-7 * 1.07**STEPS, [171]),
        (0.005 * (STEPS >= 120), [119, 120]),
    ],
)
def test_only_a_jump_or_a_wide_gap_is_checked_again(gaps, suspects):
    assert compare_curves(with_curve(EAGER * (1 + gaps)), 1).unexamined == suspects


def test_a_gap_that_was_never_examined_earns_no_match():
    losses = EAGER * np.where(STEPS < 50, 1, 3)
    assert judge(with_curve(losses, "cancelled"), 1).verdict == "unchecked"
    assert judge(with_curve(losses, "running"), 1).caveat == "loss curves part"
    assert judge(with_curve(losses, dropout=True), 1).verdict == "match"

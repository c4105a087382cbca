import pytest

from workbench.experiment.check import Check, Deviation, ReferenceStep
from workbench.results.analysis.parity.tolerances import Tolerances

STEP = ReferenceStep(
    step=0,
    loss=1.0,
    gradient_norms={"weight": 1.0},
    gradient_sizes={"weight": 64},
    buffer_norms={},
    batch_digest="",
    had_dropout=False,
    drew_random_numbers=False,
)


@pytest.mark.parametrize(("errors", "passes"), [((0.06, 1e-5), True), ((0.06, 0.06), False), ((0.5, 1e-5), False)])
def test_a_kink_of_a_pretrained_resnets_size_passes_only_if_it_goes_away(errors, passes):
    attempts = [
        Deviation(step=0, attempt=n, loss_error=0, gradient_errors={"weight": e}, buffer_errors={}, batch_digest="")
        for n, e in enumerate(errors)
    ]
    tolerances = Tolerances(Check(steps=(STEP,), deviations=tuple(attempts)), "cpu")
    assert (not tolerances.excess(tolerances.best_attempts()[0])) == passes

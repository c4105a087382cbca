"""What the parity check measures. `tolerance` judges one step of it, and results/analysis/parity the whole."""

from typing import NamedTuple

from workbench.experiment.base import Frozen
from workbench.experiment.observations import TraceNote

CHANGE_IN_FORWARD = " (change in forward)"
"""Where forward itself changes a parameter, the change is checked like a gradient, under its name with this ending."""
LOSS = "loss"


class Gap(NamedTuple):
    """One tensor of a variant's against eager's. All but `entries` are norms."""

    size: float
    """Of eager's value."""
    error: float
    """Of the difference. Infinite if the shapes differ, or the places of NaN and infinity."""
    entries: int = 1
    rounding: float = 0.0
    """Of eager's own error, against the same step with each operator computed in float64."""
    spread: float = 0.0
    """Of what eager's value can jump by when its products are rounded differently, as at a ReLU's kink."""


class Gaps(Frozen):
    """One computation against eager's."""

    outputs: dict[str, Gap] = {}
    gradients: dict[str, Gap] = {}
    buffers: dict[str, Gap] = {}
    unsaved_buffers: tuple[str, ...] = ()
    """Those that are no part of the state dict. They are mostly caches, so a difference is only reported."""
    half_precision: bool = False
    not_finite: bool = False
    """Whether an output or a gradient held NaN or infinity where eager's did not."""


class CheckedStep(Frozen):
    """A step that eager repeated from the variant's weights."""

    step: int
    """The step at which a training run meets these batches."""
    loss: float
    """Eager's."""
    gaps: Gaps
    batch_digest: str = ""
    skipped_to: bool = False
    """Whether the batches before these were passed over, rather than trained on."""
    needless_gradients: tuple[str, ...] = ()
    """Parameters that got a gradient, if only of zeros, where eager gave none."""


class Slope(Frozen):
    """A model as it is timed, with its own dropout and noise, set against its own forward pass."""

    error: float
    """How far the loss's slope along the gradient is from what the gradient says, as a share of that."""
    varies: bool
    """Whether another seed gives another loss."""


class Freezes(Frozen):
    """What follows from the lines that a trace froze, where no checked step differed."""

    shown: tuple[str, ...] = ()
    """Each a line with which eager was shown to train something else in the end, as a counter grows or a draw falls."""
    first_step: int | None = None
    """Where that begins, if it is known."""
    undecided: tuple[TraceNote, ...] = ()
    """Lines that other data can send the other way."""
    harmless: tuple[TraceNote, ...] = ()
    """Lines that do not run after the trace, and were not seen to change the training."""


class Check(Frozen):
    """All that the check learnt about one variant."""

    complete: bool = False
    """Whether the check reached its verdict. Comparing the loss curves may still add steps."""
    failure: str = ""
    """Why it could not, if it broke."""
    had_dropout: bool = False
    had_noise: bool = False
    """Whether the model draws any other random numbers from torch."""
    steps: tuple[CheckedStep, ...] = ()
    other_batches: bool = False
    """Whether the two sides were seen to get different batches."""
    other_noise: bool = False
    """Whether they were seen to draw different random numbers, at a step whose loss differs for no other cause."""
    slopes: tuple[Slope, ...] = ()
    eager_slopes: tuple[Slope, ...] = ()
    """Measured only if the variant's are off: a model that stops gradients on purpose is off under eager too."""
    compares_curves: bool = True
    """Whether the steps at which the loss curves part are checked too."""
    eager_losses: tuple[float, ...] = ()
    """Eager's loss curve, where the comparison had no eager variant."""
    freezes: Freezes = Freezes()
    causes: tuple[str, ...] = ()
    """Of a mismatch: what made eager give the variant's results, when it was imposed on eager."""
    module: str | None = None
    """Of a mismatch without a known cause: the first module whose output or gradient departs."""

    @property
    def is_random(self) -> bool:
        return self.had_dropout or self.had_noise

    @property
    def half_precision(self) -> bool:
        return any(step.gaps.half_precision for step in self.steps)

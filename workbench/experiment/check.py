"""What the parity check measures. results/analysis/parity derives the verdict from it."""

from typing import Literal, NamedTuple

from workbench.experiment.base import Frozen
from workbench.experiment.observations import TraceNote

CHANGE_IN_FORWARD = " (change in forward)"
"""Where forward itself changes a parameter, the change is checked like a gradient, under its name with this ending."""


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


class ReferenceStep(Frozen):
    """What eager PyTorch computed for one checked step."""

    step: int
    """The step at which a training run meets these batches."""
    loss: float
    gradient_norms: dict[str, float]
    gradient_sizes: dict[str, int] = {}
    """Only those that no earlier step has given."""
    buffer_norms: dict[str, float]
    unsaved_buffers: tuple[str, ...] = ()
    """Those that are no part of the state dict."""
    batch_digest: str
    skipped_to: bool = False
    """Whether the batches before these were passed over, rather than trained on."""
    had_dropout: bool
    had_noise: bool = False
    """Whether the model drew random numbers that the check gave to both sides."""
    drew_random_numbers: bool
    """Whether it drew any others from torch."""
    half_precision: bool = False


class Deviation(Frozen):
    """How far another computation of a checked step lies from eager's. Errors are norms of the difference."""

    step: int
    attempt: int
    """Above 0 when the step was repeated with slightly moved weights."""
    loss_error: float
    gradient_errors: dict[str, float]
    buffer_errors: dict[str, float]
    batch_digest: str
    needless_gradients: tuple[str, ...] = ()
    """Parameters that got a gradient, if only of zeros, where eager gave none."""
    not_finite: bool = False
    """Whether the loss or a gradient held NaN or infinity where eager's did not."""
    other_noise: bool = False
    """Whether this side could not be given eager's random numbers."""


class Slope(Frozen):
    """A model as it is timed, with its own dropout and noise, set against its own forward pass."""

    error: float
    """How far the loss's slope along the gradient is from what the gradient says, as a share of that."""
    varies: bool
    """Whether another seed gives another loss."""


class Check(Frozen):
    """All that the check learnt about one variant, with the reference that it was set against."""

    rules: Literal[1, 2] = 2
    """1 in records of format 1, which keep the verdicts that they had."""
    complete: bool = False
    """Whether the check reached its verdict. Comparing the loss curves may still add steps."""
    failure: str = ""
    """Why it could not, if it broke."""
    steps: tuple[ReferenceStep, ...] = ()
    deviations: tuple[Deviation, ...] = ()
    rounding: tuple[Deviation, ...] = ()
    """Eager's own rounding error, at the steps where the variant's errors called for it."""
    rounding_method: Literal["float64", "nudged"] = "float64"
    slopes: tuple[Slope, ...] = ()
    eager_slopes: tuple[Slope, ...] = ()
    """Measured only if the variant's are off: a model that stops gradients on purpose is off under eager too."""
    eager_losses: tuple[float, ...] = ()
    """Eager's loss curve, where the comparison had no eager variant."""
    frozen: tuple[TraceNote, ...] = ()
    """What the trace kept at its first value, in the user's own code."""
    causes: tuple[str, ...] = ()
    """Of a mismatch: what made eager give the variant's results, when it was imposed on eager."""
    module: str | None = None
    """Of a mismatch without a known cause: the first module whose output or gradient departs."""

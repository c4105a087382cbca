"""The derived figures. Their fields are the keys of `compare --json`, so none may be renamed or removed."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, computed_field

from workbench import words
from workbench.experiment.base import Frozen, Value
from workbench.experiment.observations import Stage
from workbench.experiment.record import Status
from workbench.experiment.samples import Evaluation, MemoryPoint
from workbench.experiment.spec import Backend

Verdict = Literal["faster", "slower", "same", "inconclusive"]
FindingKind = Literal["problem", "result", "warning", "insight", "next"]
"""In the order in which they are shown."""


class Speedup(Frozen):
    """The baseline's step time over this variant's, with its 99% interval."""

    ratio: float
    low: float
    high: float
    verdict: Verdict
    budget_to_settle_s: int | None = None
    """For an inconclusive verdict: a budget that would probably give a clear one."""

    def __str__(self) -> str:
        return f"{self.ratio:.2f}× the speed ({words.interval(self.low, self.high, '×')}): {self.verdict}"


class Pair(Speedup):
    """One variant's speed against another's."""

    baseline: str
    variant: str

    def __str__(self) -> str:
        return f"{self.variant} against {self.baseline}, {super().__str__()}"


class Timing(Frozen):
    """One variant's steady steps."""

    step_ms: float
    step_low_ms: float | None
    """With `step_high_ms`, a 99% interval; missing when only one process was timed."""
    step_high_ms: float | None
    samples_per_s: float
    tokens_per_s: float | None
    forward_ms: float
    backward_ms: float
    optimizer_ms: float
    steps: int
    """How many steps the figures rest on."""
    processes: int
    warm_up_steps: int
    """Left out at the start of the first process, the set-up step included."""


class Memory(Frozen):
    """docs/method.md says what each figure includes."""

    peak_bytes: int | None = None
    setup_peak_bytes: int | None = None
    idle_bytes: int | None = None
    device_bytes: int | None = None
    activation_bytes: int | None = None
    peak_bytes_by_rank: tuple[int, ...] = ()
    timeline: tuple[MemoryPoint, ...] = ()


class Difference(Frozen):
    """An error beside its tolerance, both as shares of the size of eager's value, at the step where it was worst."""

    name: str
    step: int
    error: float | None
    """Missing when the variant gave NaN, infinity or another shape."""
    tolerance: float


class Parity(Frozen):
    verdict: Literal["match", "mismatch", "unchecked"]
    first_step: int | None = None
    parameters: tuple[str, ...] = ()
    buffers: tuple[str, ...] = ()
    unused_parameters: tuple[str, ...] = ()
    """Parameters that get a gradient of zeros where eager gives none, so that the optimizer does not skip them."""
    reason: str = ""
    """The verdict in words."""
    caveat: str = ""
    """For a match: in a few words, what it does not cover."""
    causes: tuple[str, ...] = ()
    """For a mismatch: what was shown to cause it."""
    module: str | None = None
    """For a mismatch without such a cause: the first module whose output or gradient departs."""
    steps: int = 0
    dropout_off: bool = False
    """Whether the model has dropout, which was turned off for the check."""
    loss: Difference | None = None
    gradients: tuple[Difference, ...] = ()
    """The parameters that came closest to their tolerance or went furthest beyond it."""


class Effect(Frozen):
    value: Value
    effect: Literal["applied", "no_effect", "unknown"]
    reason: str


class DeviceShare(Frozen):
    """On the `ort` device: how much of the single operators' work ran on ORT's kernels, from 0 to 1."""

    operators: float
    time: float


class VariantResult(Frozen):
    name: str
    backend: Backend
    status: Status
    message: str
    step_ms: float | None
    samples_per_s: float | None
    tokens_per_s: float | None
    setup_s: float | None
    """How much longer the first step took than a steady one."""
    break_even_steps: int | None
    speedup: Speedup | None
    timing: Timing | None
    memory: Memory
    parity: Parity
    switches: dict[str, Effect]
    graphs: dict[Stage, str]
    losses: tuple[float, ...]
    log: str | None
    trace: str | None
    weights: str | None
    device_share: DeviceShare | None = None
    evaluation: Evaluation | None = None
    ort_share: float | None = None
    """ORT's part of the step's matrix and convolution arithmetic. None for other backends."""
    skipped_share: float = 0.0
    """The part of the first batch's forward arithmetic that the rewrite left out."""
    provisional_ratio: float | None = None
    """The speed against the baseline over the first few steps, with no interval. Gone once `speedup` exists."""
    reused: tuple[str, ...] = ()
    """What came from an earlier comparison."""


class Finding(Frozen):
    """One statement about a comparison, with its evidence and what to do next."""

    text: str
    kind: FindingKind
    variant: str | None = None
    folded: bool = False
    """Whether a result shows it only when asked: the table or the recommendation holds it, or others matter more."""
    suggests: str = Field(default="", exclude=True)
    """The variant that it advises adding, as `-v` takes it."""

    @classmethod
    def grouped(cls, kind: FindingKind, said: dict[str, tuple[str, str]], folded: bool = False) -> Iterator[Self]:
        """One for all variants of which the same is said. `said` has the words before each name, and after it."""
        for before, after in dict.fromkeys(said.values()):
            names = [name for name in said if said[name] == (before, after)]
            text = f"{before}{words.listing(names, most=8)}{after}"
            yield cls(kind=kind, variant=names[0] if len(names) == 1 else None, text=text, folded=folded)


class Recommendation(Frozen):
    """What to use, or else the one thing to run next."""

    variant: str | None = None
    """The variant to use. Missing where it only says what to run next."""
    warning: str = Field(default="", exclude=True)
    """Which variants train something else than PyTorch, and why. It comes before the advice."""
    advice: str = Field(exclude=True)
    paste: str = ""
    """A line for the training script, or the command to run."""
    call: str = Field(default="", exclude=True)
    """Where `paste` may be a command: the same in Python."""
    next_step: Literal["repair", "refine"] | None = None
    """What `paste` does, where the app and the panel have a button for it."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def text(self) -> str:
        """The warning and the advice, ending in the line to paste."""
        return " ".join(filter(None, [self.warning, self.advice, self.paste and f"`{self.paste}`"]))

    def in_python(self) -> Self:
        return self.model_copy(update={"paste": self.call or self.paste})

    def for_others(self) -> Self:
        """For a report, whose reader does not have the store that `refine` adds to."""
        return self.model_copy(update={"paste": ""}) if self.next_step == "refine" else self

"""Raw measurements, as workers report them. Every figure is derived from these."""

from typing import Literal

from workbench.experiment.base import Frozen


class Steps(Frozen):
    """Consecutive training steps of one process."""

    step_ms: tuple[float, ...]
    forward_ms: float
    """Summed over the steps, like the fields below."""
    backward_ms: float
    optimizer_ms: float
    samples: int
    tokens: int | None


class Series(Frozen):
    """The timed life of one process. The n-th series of every variant ran side by side, on the same batches."""

    untimed_steps: int
    """Set-up and warm-up steps before the first turn."""
    turns: tuple[Steps, ...] = ()


class Curve(Frozen):
    """One training run from the initial weights, set-up step included."""

    losses: tuple[float, ...] = ()
    step_ms: tuple[float, ...] = ()


class Peaks(Frozen):
    """Memory of one process with the variant's own allocator settings: resident on the CPU, on the device for CUDA."""

    idle_bytes: int
    """With the libraries loaded, before the model was built."""
    setup_bytes: int
    steady_bytes: int
    host_bytes: int
    """The highest resident memory of the process, whatever the device."""
    shared_bytes: int = 0
    """The part of that which all workers have in common."""
    device_bytes: int | None = None
    """What the NVIDIA driver charges to the process, its CUDA context included."""


class Arithmetic(Frozen):
    """The floating-point operations in one process's matrix products and convolutions, and the machine's best rate."""

    step_flops: float
    recomputed_flops: float
    """What the model's own gradient checkpointing adds to a step."""
    flops_per_s: float


Phase = Literal["start", "forward", "backward", "optimizer"]


class MemoryPoint(Frozen):
    """Live allocations at the end of one phase of a steady step."""

    phase: Phase
    weights_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int


class Evaluation(Frozen):
    """The trained weights in plain PyTorch and in eval mode, on the batches that follow the last step."""

    loss: float | None = None
    """The mean over the batches. Missing if the model gave none, or one that is not finite."""
    batches: int = 0
    unseen: bool = False
    """False if training had been through all the data, so that these samples came again."""
    failure: str = ""

"""What the runner needs to know about a resolved workload before it starts workers."""

from workbench.experiment.workload import Task, WorkloadSpec
from workbench.inputs.catalog.builtin import BUILTINS, Shape
from workbench.inputs.catalog.hub import hub_model
from workbench.inputs.catalog.names import model_kind


def default_lr(spec: WorkloadSpec) -> float:
    """A learning rate at which AdamW makes this workload's loss fall, with no warm-up."""
    kind = model_kind(spec.model)
    if kind == "hf":
        return 2e-4 if spec.lora else 5e-5
    return 1e-4 if kind == "builtin" and spec.size == "base" else 1e-3


def preload(spec: WorkloadSpec) -> tuple[str, ...]:
    """The modules that building this workload imports. Importing them starts no thread and runs no kernel."""
    kind = model_kind(spec.model)
    if kind == "hf":
        builder, family = "workbench.engine.workloads.pretrained", hub_model(spec).family
    elif kind == "builtin":
        builder, family = "workbench.engine.workloads.builtin_models", BUILTINS[spec.model].family
    else:
        return ("workbench.engine.workloads",)
    model = [f"transformers.models.{family}.modeling_{family}"] if family else []
    return (builder, *model, *(["workbench.engine.workloads.adapters"] if spec.lora else []))


def estimate_bytes(spec: WorkloadSpec) -> int | None:
    """A rough lower bound of the memory of one eager training step; `None` for the user's own models.

    It counts weights, gradients and the largest activations, and neither optimizer state nor the process itself.
    """
    kind = model_kind(spec.model)
    if kind == "hf":
        hub = hub_model(spec)
        task, shape = hub.task, hub.shape
    elif kind == "builtin":
        task, shape = BUILTINS[spec.model].task, BUILTINS[spec.model].sizes[spec.size]
    else:
        return None
    weights, per_sample = _floats(task, shape, spec.seq_len or shape.seq_len or shape.frames or 1, bool(spec.lora))
    adapters = 2 * shape.layers * shape.width * (spec.lora or 0)
    gradients = adapters if spec.lora else weights
    return (2 if spec.dtype == "bfloat16" else 4) * (
        weights + adapters + gradients + per_sample * (spec.batch_size or shape.batch_size)
    )


def _floats(task: Task, shape: Shape, tokens: int, frozen: bool) -> tuple[int, int]:
    """The number of weights, and of activations that one sample holds for the backward pass."""
    layers, width = shape.layers, shape.width
    if task == "classification":
        return layers * width**2, layers * width
    if shape.image_size:
        if not shape.patch_size:  # Convolutional: the layers' widths vary, so count by the pixel.
            return 0, (3 + 2 * layers) * shape.image_size**2
        tokens = (shape.image_size // shape.patch_size) ** 2
    vocabulary = shape.vocabulary or 0
    per_token = (8 if frozen else 12) * layers * width  # A frozen layer need not keep its input.
    if task in ("masked-lm", "causal-lm", "seq2seq"):
        per_token += 2 * vocabulary
    if shape.positions is None and shape.seq_len:  # Relative positions add a bias for every pair of tokens.
        per_token += layers * tokens
    return 10 * layers * width**2 + vocabulary * width, tokens * per_token

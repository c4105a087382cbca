"""The stages of the self-test. Each returns what it found, or raises."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from workbench.engine.backends import ort
from workbench.engine.backends.ort.cuda import provider
from workbench.engine.backends.ort.selftest.models import CLASSES, WIDTH, Attention, Layers, Reversal, Text

_TOLERANCES = {torch.float32: 1e-4, torch.float16: 3e-2, torch.bfloat16: 1e-1}


def stages_for(device: str) -> list[tuple[str, Callable[[str], str]]]:
    """Return the named stages for a device."""
    if device == "cpu":
        return [("training", _training)]
    return [
        ("cuda_runtime", _cuda_runtime),
        ("torch_compiler", _torch_compiler),
        *MODEL_STAGES.items(),
        ("allocator", _allocator),
        ("streams", _streams),
    ]


def _training(device: str, precision: torch.dtype = torch.float32, rows: int = 4) -> str:
    torch.manual_seed(0)
    ids = torch.randint(1, CLASSES, (rows, 8))
    ids[:, 6:] = 0
    return _compare(Text(), (ids, ids.masked_fill(ids == 0, -100)), device, precision)


def _convolution(device: str) -> str:
    layers = Layers(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.Tanh(), nn.AvgPool2d(2))
    return _compare(layers, (torch.randn(4, 3, 16, 16),), device)


def _between_linears(
    layer: Callable[[], nn.Module], device: str, precision: torch.dtype = torch.float32, **switches: bool
) -> str:
    layers = Layers(nn.Linear(WIDTH, WIDTH), layer(), nn.Linear(WIDTH, WIDTH))
    return _compare(layers, (torch.randn(4, 8, WIDTH),), device, precision, **switches)


MODEL_STAGES: dict[str, Callable[[str], str]] = {
    "training": _training,
    "convolution": _convolution,
    "fp16": partial(_training, precision=torch.float16),
    "bf16": partial(_training, precision=torch.bfloat16),
    "relu_bf16": partial(_between_linears, nn.ReLU, precision=torch.bfloat16),
    "custom_function": partial(_between_linears, Reversal),
    "attention": partial(_between_linears, Attention, aten_sdpa_fallback=True),
    "attention_fp16": partial(_between_linears, Attention, precision=torch.float16, aten_sdpa_fallback=True),
}
"""Those that can run on the CPU too."""


def _compare(
    module: nn.Module,
    batch: tuple[torch.Tensor, ...],
    device: str,
    precision: torch.dtype = torch.float32,
    **switches: bool,
) -> str:
    kind = torch.device(device).type
    if precision == torch.bfloat16 and kind == "cpu":
        switches["torch_fallback"] = True
    elif precision == torch.bfloat16 and torch.cuda.get_device_capability(device) < (8, 0):
        return "skipped: this GPU has no bfloat16"
    eager = copy.deepcopy(module.to(device))
    wrapped = ort.wrap(module, {"log_level": "ERROR", **switches})
    for model in (wrapped, eager):
        with torch.autocast(kind, precision, enabled=precision != torch.float32):
            loss = model(*(tensor.to(device) for tensor in batch))
        loss.backward()
    ours, theirs = (torch.cat([weight.grad.flatten() for weight in model.parameters()]) for model in (module, eager))  # type: ignore[union-attr]
    error, tolerance = float((ours - theirs).norm() / theirs.norm()), _TOLERANCES[precision]
    if not error <= tolerance:
        raise RuntimeError(f"gradients differ from eager's by {error:.1e}, over the tolerance of {tolerance:.0e}")
    provider = ort.report(wrapped).session["providers"].split(",")[0]
    return f"one step on {provider} gave eager's gradients within {error:.1e}"


def _cuda_runtime(device: str) -> str:
    provider.prepare(torch.device(device).index or 0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False  # for the stages that follow
    return f"ORT's {provider.name()} can start beside torch, on {torch.cuda.get_device_name(device)}"


def _torch_compiler(device: str) -> str:
    """PyTorch compiles some kernels, such as this one, on first use. CUDA 11's compiler beside its own breaks that."""
    torch.special.i0e(torch.ones(4, device=device)).cpu()
    return "torch's run-time compiler works"


def _allocator(device: str) -> str:
    """Only the loss leaves ORT, so any more memory that torch counts after forward is ORT's activations."""
    wrapped = ort.wrap(Layers(nn.Conv2d(3, 8, 3), nn.Tanh()).to(device), {"log_level": "ERROR"})
    images = torch.randn(64, 3, 66, 66, device=device)
    wrapped(images).backward()
    before = torch.cuda.memory_allocated(device)
    loss = wrapped(images)
    held = torch.cuda.memory_allocated(device) - before
    loss.backward()
    if held < 64 * 8 * 64 * 64 * 4:
        raise RuntimeError(f"torch's pool holds only {held} bytes of ORT's activations, so the two do not share it")
    return f"ORT's activations ({held / 2**20:.0f} MiB) come from torch's pool"


def _streams(device: str) -> str:
    with torch.cuda.stream(torch.cuda.Stream(device)):
        return f"on a side stream, {_training(device, rows=4096)}"

"""The stages of the self-test. Each returns what it found, or raises."""

import copy
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import nn

from workbench.engine import bridge
from workbench.engine.bridge.cuda import provider

_CLASSES, _WIDTH = 32, 16
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 3e-2, torch.bfloat16: 1e-1}
_GPU_FLOAT32_TOLERANCE = 1e-2  # ORT multiplies in TF32 on Ampere and newer


class _Text(nn.Module):
    """Goes through an ATen callback (the embedding), label sparsity and, on CUDA, padding elimination."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(_CLASSES, _WIDTH, padding_idx=0)
        self.body = nn.Sequential(
            nn.Linear(_WIDTH, _WIDTH), nn.LayerNorm(_WIDTH), nn.GELU(), nn.Linear(_WIDTH, _CLASSES)
        )
        self.loss = nn.CrossEntropyLoss()

    def forward(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.loss(self.body(self.embedding(ids)).view(-1, _CLASSES), labels.view(-1))


class _Image(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.AvgPool2d(2))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.body(images).square().mean()


def stages_for(device: str) -> list[tuple[str, Callable[[str], str]]]:
    """Return the named stages for a device."""
    if device == "cpu":
        return [("training", _training)]
    return [
        ("cuda_runtime", _cuda_runtime),
        ("training", _training),
        ("convolution", lambda device: _compare(_Image(), (torch.randn(4, 3, 16, 16),), device)),
        ("fp16", lambda device: _training(device, torch.float16)),
        ("bf16", _bfloat16),
        ("allocator", _allocator),
        ("streams", _streams),
    ]


def _text_batch(rows: int = 4) -> tuple[torch.Tensor, torch.Tensor]:
    ids = torch.randint(1, _CLASSES, (rows, 8))
    ids[:, 6:] = 0
    return ids, ids.masked_fill(ids == 0, -100)


def _training(device: str, precision: torch.dtype = torch.float32, rows: int = 4) -> str:
    torch.manual_seed(0)
    return _compare(_Text(), _text_batch(rows), device, precision)


def _compare(
    module: nn.Module, batch: tuple[torch.Tensor, ...], device: str, precision: torch.dtype = torch.float32
) -> str:
    eager = copy.deepcopy(module.to(device))
    wrapped = bridge.wrap(module, {"log_level": "ERROR"})
    for model in (wrapped, eager):
        with nullcontext() if precision == torch.float32 else torch.autocast(torch.device(device).type, precision):
            loss = model(*(tensor.to(device) for tensor in batch))
        loss.backward()
    ours, theirs = (torch.cat([weight.grad.flatten() for weight in model.parameters()]) for model in (module, eager))  # type: ignore[union-attr]
    error = float((ours - theirs).norm() / theirs.norm())
    tolerance = max(_TOLERANCES[precision], 0 if device == "cpu" else _GPU_FLOAT32_TOLERANCE)
    if not error <= tolerance:
        raise RuntimeError(f"gradients differ from eager's by {error:.1e}, over the tolerance of {tolerance:.0e}")
    provider = bridge.report(wrapped).session["providers"].split(",")[0]
    return f"one step on {provider} gave eager's gradients within {error:.1e}"


def _cuda_runtime(device: str) -> str:
    provider.prepare(torch.device(device).index or 0)
    return f"CUDA 11 loads beside torch's CUDA {torch.version.cuda}, on {torch.cuda.get_device_name(device)}"


def _bfloat16(device: str) -> str:
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "skipped: this GPU has no bfloat16"
    return _training(device, torch.bfloat16)


def _allocator(device: str) -> str:
    """Only the loss leaves ORT, so any more memory that torch counts after forward is ORT's activations."""
    wrapped = bridge.wrap(_Image().to(device), {"log_level": "ERROR"})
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

"""What one forward and backward pass gave, in a form so small that many can be kept, or sent to another process."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

BUCKETS = 1024
_CHUNK = 64 * BUCKETS
_SHIFT = 40503
"""Each chunk takes its signs from another place in one table."""


@dataclass(frozen=True, eq=False)
class Sketch:
    """A tensor's entries, each with a random sign, summed into buckets.

    That is linear and keeps norms, so the distance of two sketches is that of their tensors: exactly for a tensor with
    no more entries than there are buckets, and else within about 2%.
    """

    shape: tuple[int, ...]
    norm: float
    sums: NDArray[np.float64]
    not_finite: bytes = b""
    """Tells where NaN and the infinities are, if there are any. They count as zeros in the rest."""

    def distance(self, other: "Sketch | None") -> float:
        if other is None or (self.shape, self.not_finite) != (other.shape, other.not_finite):
            return math.inf
        return float(np.linalg.norm(self.sums - other.sums))


@torch.no_grad()
def sketch(tensor: Tensor, scale: float = 1.0) -> Sketch:
    """Of `tensor / scale`."""
    with _disable_current_modes():
        if tensor.is_sparse and tensor.sparse_dim() == 1 and (found := _of_rows(tensor.detach().coalesce(), scale)):
            return found
        values = tensor.detach().to_dense()
        values = values if values.device.type == "cuda" else values.cpu()
        flat = (torch.view_as_real(values.resolve_conj()) if values.is_complex() else values).reshape(-1)
        (norm, sums), places = _summed(flat.split(_CHUNK), flat.device), b""
        if not math.isfinite(norm):
            norm, sums = _summed((part.nan_to_num(0, 0, 0) for part in flat.split(_CHUNK)), flat.device)
            marks = (part.nan_to_num(1, 2, 3).masked_fill(part.isfinite(), 0) for part in flat.split(_CHUNK))
            places = (_summed(marks, flat.device)[1] + 0.0).tobytes()
    return Sketch(tuple(tensor.shape), norm / scale, sums[: len(flat)] / scale, places)


def _of_rows(tensor: Tensor, scale: float) -> Sketch | None:
    """The same for a sparse embedding's gradient, without the memory of a dense one. `None` unless it is finite."""
    values, width = tensor.values().double().flatten(), math.prod(tensor.shape[1:])
    places = (tensor.indices()[0, :, None] * width + torch.arange(width, device=tensor.device)).flatten()
    signed = values * _signs(tensor.device)[places // _CHUNK * _SHIFT % _CHUNK + places % _CHUNK]
    sums = values.new_zeros(BUCKETS).index_add_(0, places % BUCKETS, signed)[: tensor.numel()].cpu().numpy()
    norm = float(values.norm())
    return Sketch(tuple(tensor.shape), norm / scale, sums / scale) if math.isfinite(norm) else None


def _summed(chunks: Iterable[Tensor], device: torch.device) -> tuple[float, NDArray[np.float64]]:
    sums, squares = (torch.zeros(size, dtype=torch.float64, device=device) for size in (BUCKETS, ()))
    for number, chunk in enumerate(chunks):
        start = number * _SHIFT % _CHUNK
        signed = chunk.double() * _signs(device)[start : start + len(chunk)]
        squares += signed.square().sum()
        sums += torch.nn.functional.pad(signed, (0, -len(chunk) % BUCKETS)).view(-1, BUCKETS).sum(0)
    return math.sqrt(float(squares)), sums.cpu().numpy()


@cache
def _signs(device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).integers(2, size=2 * _CHUNK, dtype=np.int8) * 2 - 1).to(device)


def sketches(tensors: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]]) -> dict[str, Sketch]:
    return {name: sketch(tensor) for name, tensor in (tensors.items() if isinstance(tensors, Mapping) else tensors)}


def zeros_like(tensor: Tensor) -> Sketch:
    """Stands for a gradient that is `None`."""
    return Sketch(tuple(tensor.shape), 0.0, np.zeros(min(BUCKETS, tensor.numel() * (1 + tensor.is_complex()))))


@dataclass(frozen=True)
class Outcome:
    outputs: dict[str, Sketch] = field(default_factory=dict)
    gradients: dict[str, Sketch] = field(default_factory=dict)
    buffers: dict[str, Sketch] = field(default_factory=dict)

    def flat(self) -> dict[tuple[str, str], Sketch]:
        return {(kind, name): value for kind, named in vars(self).items() for name, value in named.items()}

"""Compares one run of a subgraph under ORT, forward and backward, with the same run in PyTorch."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

_TOLERANCE = 1e-3
_HALF_TOLERANCE = 3e-2
_TIMES_THE_NOISE = 30
_NEGLIGIBLE = 1e-2
"""A gradient is measured against at least this part of the largest. Some are zero but for rounding."""

Run = Callable[..., Sequence[Tensor]]


class FaultError(Exception):
    """ORT cannot build or run a subgraph, or gets it wrong. The message is a clause, for `InPyTorch.reason`."""

    had_shortcuts = False
    """Whether the subgraph may still work without them."""


class Outcome:
    """The results of one run on copies of the inputs, and the gradients of a fixed mixture of them."""

    def __init__(
        self,
        run: Run,
        inputs: Mapping[str, Tensor],
        weights: Sequence[Tensor],
        differentiable: Sequence[bool] = (),
        nudge: float = 0,
    ) -> None:
        """ORT can be wrong about which outputs have a gradient, so PyTorch's outcome gives `differentiable`."""
        generator = torch.Generator()

        def noise(form: Tensor, seed: int) -> Tensor:
            return torch.randn(form.shape, generator=generator.manual_seed(seed)).to(form)

        copies = {name: tensor.detach().clone().requires_grad_(tensor.requires_grad) for name, tensor in inputs.items()}
        for seed, tensor in enumerate((*copies.values(), *weights) if nudge else ()):
            if tensor.is_floating_point():
                tensor.data = tensor.data * (1 + nudge * noise(tensor, seed))
        outputs = run(**copies)
        self.differentiable = list(differentiable) or [output.requires_grad for output in outputs]
        self.results = [tensor.detach() for tensor in outputs]
        self._inputs_after = [tensor.detach() for tensor in copies.values()]
        leaves = [tensor for tensor in (*copies.values(), *weights) if tensor.requires_grad]
        ends = {
            seed: output for seed, output in enumerate(outputs) if output.requires_grad and self.differentiable[seed]
        }
        self._gradients = [torch.zeros((), device=leaf.device).expand_as(leaf) for leaf in leaves]
        if leaves and ends:
            mixture = [noise(end, seed) / math.sqrt(end.numel()) for seed, end in ends.items()]
            self._gradients = list(torch.autograd.grad(list(ends.values()), leaves, mixture, materialize_grads=True))

    def errors(self, expected: "Outcome") -> dict[str, float]:
        """The largest relative errors."""
        largest = max((_size(gradient) for gradient in expected._gradients), default=0.0)
        pairs = zip((*self.results, *self._inputs_after), (*expected.results, *expected._inputs_after), strict=True)
        gradients = zip(self._gradients, expected._gradients, strict=True)
        return {
            "result": max(_error(*pair, 0.0) for pair in pairs),
            "gradient": max((_error(*pair, _NEGLIGIBLE * largest) for pair in gradients), default=0.0),
        }


def compare(actual: Outcome, expected: Outcome, nudged: Callable[[float], Outcome], half: bool) -> None:
    """Raise if ORT differs by more than a nudge to the inputs of about one rounding error explains."""
    tolerance = _HALF_TOLERANCE if half else _TOLERANCE
    errors = actual.errors(expected)
    if max(errors.values()) > tolerance:
        noise = nudged(1e-2 if half else 1e-6).errors(expected)
        for what, error in errors.items():
            if error == math.inf or error > tolerance + (3 if half else _TIMES_THE_NOISE) * noise[what]:
                by = f" by {error:.1%}" if math.isfinite(error) else ""
                raise FaultError(f"ORT's {what} differs from PyTorch's{by}")


def _size(tensor: Tensor) -> float:
    """The root mean square of the finite entries."""
    return float(tensor.to_dense().double().nan_to_num(0, 0, 0).square().mean().sqrt()) if tensor.numel() else 0.0


def _error(actual: Tensor, expected: Tensor, least_size: float) -> float:
    if actual.shape != expected.shape or (actual.dtype != expected.dtype and any(actual.stride())):
        return math.inf
    actual, expected = actual.to_dense(), expected.to_dense()
    difference = (actual.double() - expected.double()).masked_fill((actual == expected) | expected.isnan(), 0)
    if not difference.isfinite().all():
        return math.inf
    return _size(difference) / (max(_size(expected), least_size) or 1e-4)

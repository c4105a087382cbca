"""`check_every`: runs a training step's batch in PyTorch too, and compares."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map_only

from workbench.engine.backends.ort import randomness
from workbench.engine.backends.ort.export.module_state import Snapshot
from workbench.engine.backends.ort.watch.advice import cure
from workbench.engine.backends.ort.watch.steady import Steady
from workbench.errors import MismatchError

TOLERANCES = {"output": 1e-3, "buffer": 1e-3, "gradient": 1e-2}
"""Of each tensor's norm, in float32."""
HALF_TOLERANCE = 0.2
TWIN_SWITCHES = {"save_onnx": False, "enable_mem_efficient_grad_management": False}
"""The second writes gradients past autograd, where the check could not keep them from the optimizer."""
NEGLIGIBLE = 1e-3
"""The least that a norm counts as; for a gradient, as a share of the largest. Some are zero but for rounding."""


@dataclass
class _Pass:
    tensors: dict[str, dict[str, Tensor]]
    """By kind and name."""
    attributes: list[str]
    """The Python attributes that it changed."""


class Checked:
    """Runs the check before the step, which it leaves as it was: no gradient, buffer or generator moves."""

    def __init__(
        self, run: Callable[..., Any], twin: Callable[..., Any], module: Any, switches: Mapping[str, Any], every: int
    ) -> None:
        self._run, self._module, self._switches, self._every = run, module, switches, every
        self._twin = twin
        """Another ORTModule, which is only ever called without random numbers. It has `TWIN_SWITCHES`."""
        self._step = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() and self._module.training:
            self._step += 1
            if self._step == 1 or self._step % self._every == 0:
                self._check(args, kwargs)
        return self._run(*args, **kwargs)

    def _check(self, args: Any, kwargs: Any) -> None:
        with self._snapshot(), torch.no_grad():
            device = next(self._module.parameters(), torch.empty(0)).device
            before = randomness.random_state(device)
            self._module(*_copies(args), **_copies(kwargs))
            draws = not all(map(torch.equal, before, randomness.random_state(device)))
        with Steady() if draws else nullcontext():
            needs_twin = draws or self._switches["enable_mem_efficient_grad_management"]
            ours = self._pass(self._twin if needs_twin else self._run, args, kwargs, None)
            theirs = self._pass(self._module, args, kwargs, ours.tensors["output"])
        half = torch.is_autocast_enabled(device.type) or any(p.element_size() < 4 for p in self._module.parameters())
        if found := list(_differences(ours, theirs, half)):
            more = f", and {len(found) - 3} more" if len(found) > 3 else ""
            raise MismatchError(
                f"At step {self._step}, ORTModule does not train what PyTorch does: {'; '.join(found[:3])}{more}. "
                f"{cure(self._switches)}"
            )

    def _snapshot(self) -> Snapshot:
        """Forward may change weights too, as it does those of a moving-average teacher."""
        return Snapshot(self._module, self._module.parameters())

    def _pass(self, run: Callable[..., Any], args: Any, kwargs: Any, only: Mapping[str, Tensor] | None) -> _Pass:
        """Forward and backward. ORT may leave outputs out, as `loss_as_submodule` does, so PyTorch's are `only` its."""
        args, kwargs = _copies((args, kwargs))
        wanted: dict[str, Tensor] = dict(self._module.named_parameters())
        wanted |= {f"input {name}": tensor for name, tensor in _named((args, kwargs)).items()}
        wanted = {name: tensor for name, tensor in wanted.items() if tensor.requires_grad}
        with self._snapshot() as snapshot:
            outputs = {name: out for name, out in _named(run(*args, **kwargs)).items() if only is None or name in only}
            attributes = [f"{name}.{attribute}".lstrip(".") for name, _, attribute in snapshot.changed_attributes()]
            buffers = {name: buffer.detach().clone() for name, buffer in self._module.named_buffers()}
            gradients = _gradients(outputs, wanted)
        outputs = {name: output.detach() for name, output in outputs.items()}
        return _Pass({"output": outputs, "buffer": buffers, "gradient": gradients}, attributes)


def _copies(arguments: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.detach().clone().requires_grad_(tensor.requires_grad), arguments)


def _named(structure: Any) -> dict[str, Tensor]:
    if isinstance(structure, Mapping):  # by key, even where it is a class that torch does not know
        structure = dict(structure)
    return {keystr(path): leaf for path, leaf in tree_flatten_with_path(structure)[0] if isinstance(leaf, Tensor)}


def _gradients(outputs: dict[str, Tensor], wanted: dict[str, Tensor]) -> dict[str, Tensor]:
    """Of the loss if the outputs hold one, else of a fixed random mixture of them. DDP would see a `backward`."""
    floats = {name: output for name, output in sorted(outputs.items()) if output.is_floating_point()}
    roots = [output for output in floats.values() if output.dim() == 0] or list(floats.values())
    mixtures = [_mixture(root, seed) for seed, root in enumerate(roots) if root.requires_grad]
    roots = [root for root in roots if root.requires_grad]
    if not roots:
        return {name: torch.zeros_like(tensor) for name, tensor in wanted.items()}
    found = torch.autograd.grad(roots, list(wanted.values()), mixtures, materialize_grads=True)
    return dict(zip(wanted, found, strict=True))


def _mixture(output: Tensor, seed: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(output.shape, np.float32)).to(output)


def _differences(ours: _Pass, theirs: _Pass, half: bool) -> Iterator[str]:
    for kind, tolerance in TOLERANCES.items():
        norms = {name: _norm(tensor) for name, tensor in theirs.tensors[kind].items()}
        least = NEGLIGIBLE * (10 if half else 1) * (max(norms.values(), default=0) if kind == "gradient" else 1)
        for name, expected in theirs.tensors[kind].items():
            error = _distance(ours.tensors[kind].get(name), expected) / (max(norms[name], least) or NEGLIGIBLE)
            if error > (HALF_TOLERANCE if half else tolerance):
                what = f"the gradient of {name}" if kind == "gradient" else f"the {kind} {name}".rstrip()
                yield f"{what} is off by {error:.1%}" if math.isfinite(error) else f"{what} differs"
    yield from (f"{name} is not updated" for name in theirs.attributes if name not in ours.attributes)


def _norm(tensor: Tensor) -> float:
    return float(tensor.to_dense().float().nan_to_num(0, 0, 0).norm())


def _distance(ours: Tensor | None, theirs: Tensor) -> float:
    """The same infinity or NaN on both sides is no difference."""
    if ours is None or ours.shape != theirs.shape:
        return math.inf
    ours, theirs = ours.to_dense().float(), theirs.to_dense().float()
    difference = (ours - theirs).masked_fill((ours == theirs) | (ours.isnan() & theirs.isnan()), 0)
    return float(difference.norm().nan_to_num(math.inf, math.inf))

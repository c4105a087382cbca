"""Compares two functions within one process: a module or a graph in PyTorch, and what a backend made of it."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map_only

from workbench.engine.parity.outcome import Outcome, sketches, zeros_like
from workbench.experiment.tolerance import Judged


class Call:
    """One forward and backward pass on copies of the inputs. It leaves no `.grad`, and DDP does not see it."""

    def __init__(
        self,
        run: Callable[..., Any],
        args: Any,
        kwargs: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        roots: Collection[str] | None = None,
        losses_first: bool = False,
    ) -> None:
        """Backward starts from a fixed mixture of the outputs that are named in `roots`, such as another call's.

        By default those are all that have a gradient or, with `losses_first`, only the scalars if there are any.
        """
        args, kwargs = tree_map_only(Tensor, _copy, (args, dict(kwargs)))
        inputs = {f"input {name}": tensor for name, tensor in (_named(args) | _named(kwargs)).items()}
        leaves = {name: tensor for name, tensor in (dict(weights) | inputs).items() if tensor.requires_grad}
        outputs = _named(run(*args, **kwargs))
        if roots is None:
            roots = [name for name, output in outputs.items() if output.requires_grad]
            roots = [name for name in roots if losses_first and not outputs[name].dim()] or roots
        self.roots = roots
        self.forms = {name: (output.dtype, _order(output)) for name, output in outputs.items()}
        """Each output's type, and its order in memory unless it is contiguous."""
        values = sketches(outputs | inputs)  # The inputs too, since a function may change them.
        ends = {
            seed: outputs[name] for seed, name in enumerate(roots) if name in outputs and outputs[name].requires_grad
        }
        del outputs
        gradients = {name: zeros_like(leaf) for name, leaf in leaves.items()}
        if leaves and ends:
            mixture = [_mixture(end, seed) for seed, end in ends.items()]
            found = torch.autograd.grad(list(ends.values()), list(leaves.values()), mixture, allow_unused=True)
            gradients |= sketches((name, each) for name, each in zip(leaves, found, strict=True) if each is not None)
        self.outcome = Outcome(values, gradients)


def off_by(value: Judged) -> str:
    """` by 1.2%`, or nothing where the difference has no size."""
    share = value.share(value.error)
    return f" by {share:.{1 if share >= 1e-3 else 2}%}" if math.isfinite(share) else ""


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _named(structure: Any) -> dict[str, Tensor]:
    if isinstance(structure, Mapping):  # By key, even where it is a class that torch does not know.
        structure = dict(structure)
    return {keystr(path): leaf for path, leaf in tree_flatten_with_path(structure)[0] if isinstance(leaf, Tensor)}


def _order(tensor: Tensor) -> tuple[int, ...] | None:
    return None if tensor.layout != torch.strided or tensor.is_contiguous() else tensor.dim_order()


def _mixture(output: Tensor, seed: int) -> Tensor:
    if not output.dim():
        return torch.full_like(output, 1 / (1 + seed))
    generator = torch.Generator(output.device if output.is_cuda else "cpu").manual_seed(seed)
    noise = torch.randn(output.shape, generator=generator, device=generator.device)
    return noise.div_(math.sqrt(output.numel() or 1)).to(output)

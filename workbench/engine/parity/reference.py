"""Sets a backend's outcome against eager's and, where they differ, finds out how much of that is eager's own rounding.

Both instruments work below autograd, on the same weights and in the same process. So no cast in the model undoes them,
and no second copy of the model exists.
"""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from workbench.engine.parity.outcome import Outcome, Sketch
from workbench.experiment.check import Gap, Gaps
from workbench.experiment.tolerance import excess, limits

aten = torch.ops.aten
_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.mv, aten.addmv, aten.convolution}
_LARGEST_WIDENED = 1 << 25
"""A product with a larger operand, such as a vocabulary's weights, stays in float32. `_Jittered` covers its error."""
_JITTER = 1e-5
"""In float32: far more than any kernel's rounding, so that whatever rounding could push over a kink is pushed over."""
_MOST_PAIRS = 4
_HOPELESS = 100
"""An error of so many tolerances after one pair of jittered passes is not put down to a luckless pair."""

_Key = tuple[str, str]
Repeat = Callable[[], Outcome]


class Reference:
    """Remembers eager's rounding error from one step to the next, so that most steps need no further pass."""

    def __init__(self, coarse_eps: float = 0.0) -> None:
        """`coarse_eps` is from the function of that name."""
        self._eps = coarse_eps
        self._earlier: dict[_Key, Gap] = {}

    def gaps(self, actual: Outcome, eager: Outcome, repeat: Repeat | None, unsaved: Collection[str] = ()) -> Gaps:
        """`repeat` computes `eager` again from the same start. Without it, only what is known already counts."""
        ours, theirs = actual.flat(), eager.flat()
        found = {key: _gap(ours.get(key), value, self._earlier.get(key)) for key, value in theirs.items()}

        def result() -> Gaps:
            by_kind = {kind: {name: found[kind, name] for name in named} for kind, named in vars(eager).items()}
            new_nan = any(ours[k].not_finite and not theirs[k].not_finite for k in ours.keys() & theirs.keys())
            return Gaps(**by_kind, unsaved_buffers=tuple(unsaved), half_precision=bool(self._eps), not_finite=new_nan)

        def worst() -> float:
            return max((value.badness for value in excess(result())), default=0.0)

        if repeat is None or not (beyond := excess(result())) or any(math.isinf(value.error) for value in beyond):
            return result()
        # In half precision, the error is that of storing each result, which `_Accurate` would leave as it is.
        if not self._eps and (exact := self._again(repeat, _Accurate(), eager)):
            for key, gap in found.items():
                if math.isfinite(rounding := theirs[key].distance(exact.get(key))):
                    error = min(gap.error, exact[key].distance(ours.get(key)))
                    found[key] = gap._replace(error=error, rounding=max(gap.rounding, rounding))
        for seed in range(_MOST_PAIRS):
            if not 0 < worst() <= (_HOPELESS if seed else math.inf):
                break
            amount = self._eps / 4 or _JITTER
            up, down = (self._again(repeat, _Jittered(sign * amount, seed), eager) for sign in (1, -1))
            for key, gap in found.items():
                if math.isfinite(sum(theirs[key].distance(side.get(key)) for side in (up, down))):
                    # The smooth part of the response cancels. What is left is jumps: kinks, ties and rounding.
                    spread = float(np.linalg.norm(up[key].sums + down[key].sums - 2 * theirs[key].sums))
                    found[key] = gap._replace(spread=max(gap.spread, spread))
        self._earlier = found
        return result()

    def _again(self, repeat: Repeat, mode: TorchDispatchMode, eager: Outcome) -> dict[_Key, Sketch]:
        """Empty if the step cannot be repeated, as when the model has state that was not put back."""
        losses = {name: value for name, value in eager.outputs.items() if not value.shape}
        floor = limits(bool(self._eps)).floor

        def has_same_loss(other: Outcome) -> bool:
            return all(value.distance(other.outputs.get(name)) <= floor * value.norm for name, value in losses.items())

        with mode:
            again = repeat()
        return again.flat() if has_same_loss(again) or has_same_loss(repeat()) else {}


def coarse_eps(dtypes: Iterable[torch.dtype | None], cuda_operators: Iterable[str] = ()) -> float:
    """The relative step of the coarsest of these types, or 0 if none is coarser than float32.

    On CUDA, torch may round some operators as coarsely as float16. By default it does so in convolutions.
    """
    halves = [dtype for dtype in dtypes if dtype in (torch.float16, torch.bfloat16)]
    backends: Any = torch.backends
    for name in cuda_operators:
        setting = backends.cudnn.conv if name.startswith(("conv", "lstm", "gru", "rnn")) else backends.cuda.matmul
        halves += [torch.float16] * (setting.fp32_precision == "tf32")
    return max((torch.finfo(dtype).eps for dtype in set(halves) if dtype), default=0.0)


def _gap(ours: Sketch | None, theirs: Sketch, earlier: Gap | None) -> Gap:
    gap = Gap(theirs.norm, theirs.distance(ours), math.prod(theirs.shape))
    if earlier is None or not earlier.size:
        return gap
    # The same share, within bounds: a gradient that was all noise may be a real one now.
    factor = min(gap.size / earlier.size, 2.0)
    return gap._replace(rounding=factor * earlier.rounding, spread=factor * earlier.spread)


class _Accurate(TorchDispatchMode):
    """Computes each operator that sums anything in float64, and rounds its results once."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        floats = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor) and t.is_floating_point()]
        if not _gains_from_float64(operator, kwargs, floats):
            return operator(*args, **kwargs)
        with suppress(RuntimeError):  # It has no kernel for float64, or there is no room.
            return self._widened(operator, args, kwargs, floats)
        return operator(*args, **kwargs)  # Only now, when the wide copies have been freed.

    def _widened(self, operator: Any, args: Any, kwargs: Any, floats: list[Tensor]) -> Any:
        wide = {id(tensor): tensor.double() for tensor in floats}
        wide_args, wide_kwargs = tree_map_only(Tensor, lambda t: wide.get(id(t), t), (args, kwargs))
        narrow = {torch.float64: torch.float32, torch.complex128: torch.complex64}
        result = tree_map_only(
            Tensor, lambda t: t.to(narrow.get(t.dtype, t.dtype)), operator(*wide_args, **wide_kwargs)
        )
        for tensor in floats:  # BatchNorm updates its statistics, though its schema does not say so.
            if tensor.dim() == 1 and "batch_norm" in operator.name() and not torch.equal(wide[id(tensor)], tensor):
                tensor.data.copy_(wide[id(tensor)])
        return result


def _gains_from_float64(operator: Any, kwargs: dict[str, Any], floats: list[Tensor]) -> bool:
    if {tensor.dtype for tensor in floats} != {torch.float32} or kwargs.get("dtype") or operator.namespace != "aten":
        return False
    if (
        operator.is_view
        or operator._schema.is_mutable
        or operator.overloadpacket in (aten.embedding, aten._unsafe_view)
    ):
        return False
    if torch.Tag.pointwise in operator.tags or "_like" in operator.name() or operator.name().startswith("aten::new_"):
        return False
    if torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in operator.name():
        return False  # It would draw other numbers.
    return operator.overloadpacket not in _PRODUCTS or max(map(Tensor.numel, floats)) <= _LARGEST_WIDENED


class _Jittered(TorchDispatchMode):
    """Adds noise to each matrix product and convolution, of `amount` times its typical entry."""

    def __init__(self, amount: float, seed: int) -> None:
        super().__init__()
        self._amount, self._seed = amount, seed << 32

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if getattr(operator, "overloadpacket", None) not in _PRODUCTS or not result.is_floating_point():
            return result
        self._seed += 1
        if result.layout != torch.strided or not result.numel():
            return result
        sample = result.reshape(-1)[:: result.numel() // 4096 | 1].float().abs()
        if len(sample := sample[sample > 0]):  # A low quantile, since a mask may have been added to half of them.
            reach = 2.5 * float(sample.quantile(0.25).nan_to_num(0, 0, 0))
            generator = torch.Generator(result.device).manual_seed(hash((self._seed,)) % (1 << 63))
            noise = torch.empty_like(result).uniform_(-1, 1, generator=generator).masked_fill_(result == 0, 0)
            result.add_(noise, alpha=self._amount * reach)
        return result

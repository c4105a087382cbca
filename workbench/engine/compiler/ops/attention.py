"""Attention over sequences whose kept tokens lie end to end.

Queries, keys and values are by token, head and feature. Flags, by sequence and position, say which tokens these are.
On the CPU each sequence is a call of its own. Elsewhere one call serves them all, and nothing is read back to the host.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from workbench.engine.compiler.ops import blank_gradients, cpu, differentiate, operator, wanted_of

FULL, CAUSAL, GENERAL = 2, 3, 4
"""How the kept queries of a sequence see its kept keys: all, as a triangle in which the last sees all, or otherwise.

It is passed as the length of a tensor. The host can read that at no cost, and a compiler takes it for a dynamic size.
"""
_WEIGHTS_AT_ONCE = 1 << 18
"""About what stays in a core's cache."""
_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_flash_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default


def packed_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    query_flags: Tensor,
    key_flags: Tensor,
    pattern: Tensor,
    causal: bool,
    scale: float,
    rate: float,
    site: int = 0,
) -> Tensor:
    """`mask` and `causal` are those of the padded batch. A query that sees no key gets zeros, as in PyTorch.

    Dropout, at `rate`, and a mask with a gradient are for the CPU only. `site` is as in `cpu.dropout_mask`.
    """
    arguments = query, key, value, mask, query_flags, key_flags, pattern, causal, scale, rate, site
    return FORWARD(*arguments, wanted_of(query, key, value, mask))[0]


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    query_flags: Tensor,
    key_flags: Tensor,
    pattern: Tensor,
    causal: bool,
    scale: float,
    rate: float,
    site: int,
    wanted: list[int],
) -> tuple[Tensor, Tensor]:
    """Return the result, and what backward needs."""
    batch = _Batch(query_flags, key_flags, len(pattern), mask, causal, scale)
    result, saved = _fake(query, key, value, mask, query_flags, key_flags, pattern, causal, scale, rate, site, wanted)
    if not _loops(query):
        return batch.attend_at_once(query, key, value).contiguous(), saved
    spelled_out = bool(rate) or 3 in wanted  # PyTorch's fused kernel has no dropout, and no gradient for the mask.
    for group in batch.groups(query.shape[1], spelled_out):
        queries, keys = group.queries, group.keys
        q, k, v, output = queries.of(query), keys.of(key), keys.of(value), queries.of(result)
        if not (queries.positions and keys.positions):
            output.zero_()
        elif not spelled_out:
            bias, is_triangle = batch.bias(group, q.dtype, may_be_triangle=True)
            found, sums = _flash(q, k, v, 0.0, is_triangle, attn_mask=bias, scale=scale)
            output.copy_(found)
            saved[group.saved].view(sums.shape).copy_(sums)
        else:
            scores, (bias, _) = torch.matmul(q.float() * scale, k.float().mT), batch.bias(group, torch.float32)
            scores = scores if bias is None else scores.add_(bias)
            weights = torch._softmax(scores, -1, False, out=saved[group.saved].view(scores.shape))
            if bias is not None and (hidden := bias.amax(-1, keepdim=True) == -torch.inf).any():
                weights.masked_fill_(hidden, 0)
            kept = cpu.draw_kept(weights.shape, rate, torch.float32).mul_(weights) if rate else weights
            torch.mul(torch.matmul(kept, v.float()), 1 / (1 - rate), out=output)
            weights.add_(kept, alpha=-2)  # Those that stayed are saved as negative, which spares a mask.
    return result, saved


def attention_backward(
    gradient: Tensor,
    result: Tensor,
    saved: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    query_flags: Tensor,
    key_flags: Tensor,
    pattern: Tensor,
    causal: bool,
    scale: float,
    rate: float,
    site: int,
    wanted: list[int],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch = _Batch(query_flags, key_flags, len(pattern), mask, causal, scale)
    found: Any = blank_gradients([0, 1, 2, *wanted], query, key, value, mask)
    if not _loops(query):
        return *_differentiated(batch.attend_at_once, gradient, query, key, value), found[3]
    spelled_out, gradient = bool(rate) or 3 in wanted, gradient.contiguous()
    of_mask = _with_four_axes(found[3].zero_())
    for group in batch.groups(query.shape[1], spelled_out):
        queries, keys = group.queries, group.keys
        q, k, v, own = queries.of(query), keys.of(key), keys.of(value), queries.of(gradient)
        if not (queries.positions and keys.positions):
            parts: Any = map(torch.zeros_like, (q, k, v))
        elif not spelled_out:
            bias, is_triangle = batch.bias(group, q.dtype, may_be_triangle=True)
            output, sums = queries.of(result), saved[group.saved].view(q.shape[:3])
            parts = _flash_backward(own, q, k, v, output, sums, 0.0, is_triangle, attn_mask=bias, scale=scale)
        else:
            signed, own = saved[group.saved].view(*q.shape[:3], -1), own.float() * (-1 / (1 - rate))
            kept = signed.clamp(max=0)
            scores = torch.matmul(own, v.float().mT).mul_(kept)
            scores.addcmul_(signed.abs(), scores.sum(-1, keepdim=True), value=-1)
            if 3 in wanted:
                index = group.part_of(of_mask)
                of_mask[index] += scores.sum_to_size(of_mask[index].shape)
            parts = (scores @ k.float()).mul_(scale), (scores.mT @ q.float()).mul_(scale), kept.mT @ own
        for tokens, whole, part in zip((queries, keys, keys), found, parts, strict=False):
            tokens.of(whole).copy_(part)
    return found


def _loops(query: Tensor) -> bool:
    return query.device.type == "cpu"


class _Tokens(NamedTuple):
    """The queries, or the keys, of neighbouring sequences that keep the same positions."""

    sequences: slice
    rows: slice
    positions: list[int]

    def of(self, tensor: Tensor) -> Tensor:
        """By sequence, head, token and feature."""
        count, (token, head, feature) = self.sequences.stop - self.sequences.start, tensor.stride()
        shape = count, tensor.shape[1], len(self.positions), tensor.shape[2]
        start = int(tensor.storage_offset()) + self.rows.start * token
        view = tensor.as_strided(shape, (len(self.positions) * token, head, token, feature), start)
        return view if feature == 1 else view.contiguous()

    def along(self) -> slice | Tensor:
        first, last = self.positions[0], self.positions[-1]
        return slice(first, last + 1) if last - first + 1 == len(self.positions) else torch.tensor(self.positions)


class _Group(NamedTuple):
    queries: _Tokens
    keys: _Tokens
    saved: slice
    """Its place in what forward keeps for backward."""

    def part_of(self, mask: Tensor) -> tuple[Any, ...]:
        parts = self.queries.sequences, slice(None), self.queries.along(), self.keys.along()
        batch, heads, rows, columns = (
            p if size > 1 else slice(None) for p, size in zip(parts, mask.shape, strict=True)
        )
        return (
            batch,
            heads,
            rows[:, None] if isinstance(rows, Tensor) and isinstance(columns, Tensor) else rows,
            columns,
        )


class _Batch:
    def __init__(
        self, queries: Tensor, keys: Tensor, pattern: int, mask: Tensor | None, causal: bool, scale: float
    ) -> None:
        self._flags, self._pattern, self._causal, self._scale = (queries, keys), pattern, causal, scale
        self._mask = None if mask is None else _with_four_axes(mask)

    def groups(self, heads: int, spelled_out: bool) -> Iterator[_Group]:
        first = query_row = key_row = saved = 0
        for flags, run in groupby(zip(*(each.tolist() for each in self._flags), strict=True)):
            own, seen = ([at for at, flag in enumerate(row) if flag] for row in flags)
            each, end = heads * len(own) * (len(seen) if spelled_out else 1), first + len(list(run))
            step = max(1, _WEIGHTS_AT_ONCE // max(1, each)) if spelled_out else end - first
            while first < end:
                count = min(step, end - first)
                sequences = slice(first, first := first + count)
                queries = _Tokens(sequences, slice(query_row, query_row := query_row + count * len(own)), own)
                keys = _Tokens(sequences, slice(key_row, key_row := key_row + count * len(seen)), seen)
                yield _Group(queries, keys, slice(saved, saved := saved + count * each))

    def bias(self, group: _Group, dtype: torch.dtype, may_be_triangle: bool = False) -> tuple[Tensor | None, bool]:
        """What is added to the scores. The fused kernel skips half of its work if it is told of a triangle instead."""
        own, seen = group.queries.positions, group.keys.positions
        if self._pattern == FULL or (may_be_triangle and self._pattern == CAUSAL and len(own) == len(seen)):
            return None, self._pattern == CAUSAL
        if self._pattern == CAUSAL:
            return torch.full((len(own), len(seen)), -torch.inf, dtype=dtype).triu_(len(seen) - len(own) + 1), False
        if self._mask is not None:
            part = self._mask[group.part_of(self._mask)]
        else:
            part = (torch.tensor(own)[:, None] >= torch.tensor(seen)) | (not self._causal)
        return (part.to(dtype) if part.is_floating_point() else part.to(dtype).log()).contiguous(), False

    def attend_at_once(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self._pattern != GENERAL and (varlen := _varlen(query.device)):
            starts = [functional.pad(flags.sum(1).cumsum(0), (1, 0)).int() for flags in self._flags]
            longest = [flags.shape[1] for flags in self._flags]
            window = (-1, 0) if self._pattern == CAUSAL else (-1, -1)
            return varlen(query, key, value, *starts, *longest, scale=self._scale, window_size=window)
        # The mask hides the keys that were left out, so any token may stand in for them.
        ranks = [(flags.flatten().cumsum(0) - 1).clamp(min=0).view(flags.shape) for flags in self._flags]
        q, k, v = [
            tensor[at].transpose(1, 2) for tensor, at in zip((query, key, value), (*ranks, ranks[1]), strict=True)
        ]
        mask = self._mask if self._mask is None else self._mask.bool()
        result = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=self._causal, scale=self._scale)
        return result.transpose(1, 2).flatten(0, 1).index_select(0, positions_of(self._flags[0].flatten(), len(query)))


def positions_of(flags: Tensor, count: int) -> Tensor:
    """`nonzero` for a known count, which need not wait for the device."""
    return torch.nonzero_static(flags, size=count)[:, 0]


@cache
def _varlen(device: torch.device) -> Callable[..., Tensor] | None:
    """FlashAttention needs an Ampere card or a later one, and early releases of this function take no scale."""
    try:
        from torch.nn.attention.varlen import varlen_attn
    except ImportError:
        return None
    is_built = torch.backends.cuda.is_flash_attention_available() and not torch.version.hip
    is_usable = is_built and device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    takes_all = {"scale", "window_size"} <= inspect.signature(varlen_attn).parameters.keys()
    return varlen_attn if is_usable and takes_all else None  # type: ignore[return-value]


def _differentiated(function: Callable[..., Tensor], gradient: Tensor, *inputs: Tensor) -> Any:
    """Run forward again, since only PyTorch's private operators give what its kernels keep for backward."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False), torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        return [each.contiguous() for each in torch.autograd.grad(function(*leaves), leaves, gradient.contiguous())]


def _with_four_axes(mask: Tensor) -> Tensor:
    return mask.view((1,) * (4 - mask.dim()) + mask.shape)


def _fake(query: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    _, _, _, _, key_flags, _, _, _, rate, _, wanted = rest
    each = key_flags.shape[1] if rate or 3 in wanted else 1
    count = query.shape[0] * query.shape[1] * each if _loops(query) else 1
    return query.new_empty(query.shape), query.new_empty(count, dtype=torch.float32)


FORWARD = operator(attention, _fake, draws=True)
BACKWARD = operator(attention_backward, lambda *args: blank_gradients([0, 1, 2, *args[-1]], *args[3:7]))
differentiate(FORWARD, BACKWARD, "fused_attention")

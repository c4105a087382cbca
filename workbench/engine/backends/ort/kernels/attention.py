"""Attention over sequences whose tokens lie end to end, without padding.

Queries, keys and values are by token, head and feature. Flags, by sequence and position, say which tokens these are.
PyTorch's own fused kernel does the work where it can. It has no dropout, and no gradient for the mask.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.engine.backends.ort.kernels import arena, draws
from workbench.engine.backends.ort.kernels.aten import kernel
from workbench.engine.backends.ort.kernels.threads import using

_fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_fused_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_WEIGHTS_AT_ONCE = 1 << 18
"""About what stays in a core's cache."""
_WEIGHTS_FOR_A_THREAD = 50_000
_MINUS_INFINITY = np.float32("-inf").view(np.int32)


class _Tokens(NamedTuple):
    """The queries, or the keys, of neighbouring sequences that keep the same positions."""

    sequences: slice
    rows: slice
    positions: np.ndarray

    def of(self, tensor: Tensor) -> Tensor:
        """By sequence, head, token and feature."""
        _, heads, width = tensor.shape
        token, length = heads * width, len(self.positions)
        shape = self.sequences.stop - self.sequences.start, heads, length, width
        start = int(tensor.storage_offset()) + self.rows.start * token
        return tensor.as_strided(shape, (length * token, width, token, 1), start)

    @property
    def along(self) -> slice | np.ndarray:
        first, last = int(self.positions[0]), int(self.positions[-1])
        return slice(first, last + 1) if last - first + 1 == len(self.positions) else self.positions


class _Group(NamedTuple):
    queries: _Tokens
    keys: _Tokens
    saved: slice
    """Its place in what forward keeps for backward."""

    def mask_index(self, mask: Tensor) -> tuple[Any, ...]:
        parts = (self.queries.sequences, slice(None), self.queries.along, self.keys.along)
        batch, heads, rows, columns = (
            part if size > 1 else slice(None) for part, size in zip(parts, mask.shape, strict=True)
        )
        if isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray):
            rows = rows[:, None]
        return batch, heads, rows, columns

    def bias(self, mask: Tensor | None, causal: bool) -> Tensor | None:
        """What the mask adds to the scores."""
        if mask is None:
            visible = self.queries.positions[:, None] >= self.keys.positions if causal else np.True_
        else:
            visible = mask.numpy()[self.mask_index(mask)]
            if mask.is_floating_point():
                return torch.from_numpy(np.ascontiguousarray(visible))
        if visible.all():
            return None
        # The bits of 0.0 and of -inf, which is several times quicker than np.where.
        return torch.from_numpy(np.multiply(visible == 0, _MINUS_INFINITY, dtype=np.int32).view(np.float32))

    def fused_mask(self, mask: Tensor | None, causal: bool) -> tuple[Tensor | None, bool]:
        """The fused kernel skips half of its work if it is told that the mask is a triangle."""
        if len(self.queries.positions) == len(self.keys.positions) and (mask is None or not mask.is_floating_point()):
            if mask is None:
                is_triangle = causal and np.array_equal(self.queries.positions, self.keys.positions)
            else:
                visible = mask.numpy()[self.mask_index(mask)]
                is_triangle = bool((visible == np.tri(len(self.keys.positions), dtype=bool)).all())
            if is_triangle:
                return None, True
        return self.bias(mask, causal), False


def _groups(queries: Tensor, keys: Tensor, heads: int, copies: int) -> list[_Group]:
    """With `copies`, forward keeps so many of the weights; else one number for each query."""
    groups, query_row, key_row, saved = [], 0, 0, 0
    for sequences, own, seen in _alike(queries.numpy(), keys.numpy(), heads if copies else 0):
        count = sequences.stop - sequences.start
        asking = _Tokens(sequences, slice(query_row, query_row := query_row + count * len(own)), own)
        asked = _Tokens(sequences, slice(key_row, key_row := key_row + count * len(seen)), seen)
        if len(own) and len(seen):
            size = count * heads * len(own) * (copies * len(seen) or 1)
            groups.append(_Group(asking, asked, slice(saved, saved := saved + size)))
    return groups


def _alike(queries: np.ndarray, keys: np.ndarray, heads: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    for _, run in groupby(range(len(queries)), lambda index: (queries[index].tobytes(), keys[index].tobytes())):
        first, *_, end = (*(sequences := list(run)), sequences[-1] + 1)
        own, seen = np.flatnonzero(queries[first]), np.flatnonzero(keys[first])
        step = max(1, _WEIGHTS_AT_ONCE // max(1, heads * len(own) * len(seen)))
        for start in range(first, end, step):
            yield slice(start, min(start + step, end)), own, seen


def _each(groups: list[_Group], heads: int) -> Iterator[_Group]:
    """Yield the groups, while PyTorch has as many threads as the largest can keep busy."""
    sizes = [
        heads * (group.queries.rows.stop - group.queries.rows.start) * len(group.keys.positions) for group in groups
    ]
    with using(max(sizes, default=0) // _WEIGHTS_FOR_A_THREAD):
        yield from groups


def _copies(trains_mask: bool, ratio: float) -> int:
    return 2 if ratio else int(trains_mask)


def _weights(saved: Tensor, group: _Group, heads: int, copies: int) -> tuple[Tensor, Tensor]:
    """The softmax's result, and the same after dropout."""
    both = saved[group.saved].view(copies, -1, heads, len(group.queries.positions), len(group.keys.positions))
    return both[0], both[-1]


def _with_four_axes(mask: Tensor | None) -> Tensor | None:
    return None if mask is None else mask.reshape((1,) * (4 - mask.dim()) + mask.shape)


@kernel
def attention(
    trains_mask: bool,
    causal: bool,
    scale: float,
    ratio: float,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_flags: Tensor,
    key_flags: Tensor,
    mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the result, and what backward needs. A query that sees no key gets zeros, as in PyTorch."""
    heads, copies, mask = query.shape[1], _copies(trains_mask, ratio), _with_four_axes(mask)
    groups = _groups(query_flags, key_flags, heads, copies)
    result, saved = arena.like(query).zero_(), arena.empty(groups[-1].saved.stop if groups else 1, query.dtype)
    generator = draws.generator() if ratio else None
    for group in _each(groups, heads):
        q, k, v = group.queries.of(query), group.keys.of(key), group.keys.of(value)
        if not copies:
            bias, is_triangle = group.fused_mask(mask, causal)
            output, sums = _fused(q, k, v, 0.0, is_triangle, attn_mask=bias, scale=scale)
            saved[group.saved].view(sums.shape).copy_(sums)
        else:
            weights, kept = _weights(saved, group, heads, copies)
            scores = torch.matmul(q * scale, k.mT)
            if (bias := group.bias(mask, causal)) is not None:
                scores += bias
            torch._softmax(scores, -1, False, out=weights)
            if bias is not None and (hidden := bias.amax(-1, keepdim=True) == -torch.inf).any():
                weights.masked_fill_(hidden, 0)
            if generator:
                draws.drop(generator, ratio, weights, kept)
            output = torch.matmul(kept, v)
        group.queries.of(result).copy_(output)
    return result, saved


@kernel
def attention_backward(
    gradient: Tensor,
    result: Tensor,
    saved: Tensor,
    trains_mask: bool,
    causal: bool,
    scale: float,
    ratio: float,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_flags: Tensor,
    key_flags: Tensor,
    mask: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Return the gradients of the queries, the keys, the values and, if it is trained, the mask."""
    heads, copies = query.shape[1], _copies(trains_mask, ratio)
    found = [arena.like(tensor).zero_() for tensor in (query, key, value, mask)[: 3 + trains_mask]]  # type: ignore[arg-type]
    mask = _with_four_axes(mask)
    for group in _each(_groups(query_flags, key_flags, heads, copies), heads):
        queries, keys = group.queries, group.keys
        q, k, v, own, output = queries.of(query), keys.of(key), keys.of(value), queries.of(gradient), queries.of(result)
        if not copies:
            bias, is_triangle = group.fused_mask(mask, causal)
            sums = saved[group.saved].view(q.shape[:3])
            parts = _fused_backward(own, q, k, v, output, sums, 0.0, is_triangle, attn_mask=bias, scale=scale)
        else:
            weights, kept = _weights(saved, group, heads, copies)
            scores = torch.matmul(own, v.mT).mul_(kept)
            scores.addcmul_(weights, scores.sum(-1, keepdim=True), value=-1)
            if mask is not None and trains_mask:
                total, index = found[3].view(mask.shape).numpy(), group.mask_index(mask)
                total[index] += scores.sum_to_size(total[index].shape).numpy()
            scores = scores if scale == 1 else scores.mul_(scale)
            parts = torch.matmul(scores, k), torch.matmul(scores.mT, q), torch.matmul(kept.mT, own)
        for tokens, whole, part in zip((queries, keys, keys), found, parts, strict=False):
            tokens.of(whole).copy_(part)
    return tuple(found)

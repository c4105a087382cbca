"""The operators that compute nothing: allocation, views, resizing, and transfers to and from the CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from workbench.ort_device import fallback, tensors

aten = torch.ops.aten
_META = torch.device("meta")


def _allocate(operator: Any, *args: Any, **options: Any) -> Tensor:
    layout = operator(*args, **options | {"device": _META, "pin_memory": None})
    return tensors.laid_out_like(layout, tensors.allocate(layout.untyped_storage().nbytes()))


def _resize(tensor: Tensor, shape: Sequence[int], *, memory_format: torch.memory_format | None = None) -> Tensor:
    if tuple(shape) == tensor.shape and memory_format is None:
        return tensor
    strides = torch.empty(shape, device=_META, memory_format=memory_format).stride()
    return _set_storage(tensor, tensors.storage_of(tensor), tensor.storage_offset(), shape, strides)


def _set_storage(
    tensor: Tensor, storage: Any, offset: Any, shape: Sequence[int], strides: Sequence[int] = ()
) -> Tensor:
    """An ORT value cannot grow, so a tensor that needs more room moves to a new one."""
    if storage.device != tensors.DEVICE:
        raise RuntimeError(f"A tensor on the ort device cannot use a storage on {storage.device}.")
    layout = torch.empty(0, dtype=tensor.dtype, device=_META)
    layout.set_(layout.untyped_storage(), offset, shape, strides or torch.empty(shape, device=_META).stride())
    if (needed := layout.untyped_storage().nbytes()) > storage.nbytes():
        smaller, storage = storage, tensors.allocate(needed)
        if smaller.nbytes():
            storage.alias[: smaller.nbytes()].copy_(smaller.alias)
    return tensors.place(tensor, storage, offset, shape, layout.stride())


def _set_whole_storage(tensor: Tensor, storage: Any) -> Tensor:
    return _set_storage(tensor, storage, 0, [storage.nbytes() // tensor.element_size()])


def _set_tensor(tensor: Tensor, source: Tensor) -> Tensor:
    return _set_storage(tensor, source.untyped_storage(), source.storage_offset(), source.shape, source.stride())


def _copy(target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    if isinstance(source, Tensor) and source.device != target.device:
        _on_cpu(target).copy_(_on_cpu(source))
        return target
    return fallback.run(aten.copy_.default, target, source)


def _to_copy(tensor: Any, **options: Any) -> Tensor:
    """Never non-blocking, for which torch would ask the device for pinned memory."""
    options |= {"non_blocking": False}
    if not isinstance(tensor, Tensor):  # a Python number that torch had wrapped
        return torch.tensor(tensor, dtype=options.get("dtype"), device=options.get("device"))
    if tensors.is_on_device(tensor) and (options.get("device") or tensor.device).type != tensor.device.type:
        return aten._to_copy.default(tensors.alias_of(tensor), **options)
    if tensors.is_on_device(tensor):
        return fallback.run(aten._to_copy.default, tensor, **options)
    dtype, memory_format = options.get("dtype"), options.get("memory_format") or torch.preserve_format
    layout = torch.empty_like(tensor, dtype=dtype, device=_META, memory_format=memory_format)
    return _copy(_allocate(aten.empty_strided.default, layout.shape, layout.stride(), dtype=layout.dtype), tensor)


def can_swap_data(tensor: Tensor, other: Tensor) -> bool:
    """Allows `parameter.data = ...` across devices. Without it, `module.to` makes new parameters and unties them."""
    return all(
        item.layout == torch.strided
        and not (item.is_nested or item.is_quantized or torch._C._dispatch_keys(item).has(torch.DispatchKey.Python))
        and (item.is_cpu or tensors.is_on_device(item))
        for item in (tensor, other)
    )


def _on_cpu(tensor: Tensor) -> Tensor:
    return tensors.alias_of(tensor) if tensors.is_on_device(tensor) else tensor


_VIEWS = (aten.view, aten.as_strided, aten._reshape_alias, aten.unfold, aten.view_as_real, aten.view_as_complex)

OPERATORS: dict[Any, Callable[..., Any]] = {
    **{view.default: partial(view.default.redispatch, tensors.CPU_KERNEL) for view in _VIEWS},
    aten.is_set_to.default: partial(aten.is_set_to.default.redispatch, tensors.CPU_KERNEL),
    aten.empty.memory_format: partial(_allocate, aten.empty.memory_format),
    aten.empty_strided.default: partial(_allocate, aten.empty_strided.default),
    aten.resize_.default: _resize,
    aten.set_.default: lambda tensor: _set_whole_storage(tensor, tensors.allocate(0)),
    aten.set_.source_Storage: _set_whole_storage,
    aten.set_.source_Storage_storage_offset: _set_storage,
    aten.set_.source_Tensor: _set_tensor,
    aten.copy_.default: _copy,
    aten._to_copy.default: _to_copy,
    aten._local_scalar_dense.default: lambda tensor: tensors.alias_of(tensor).item(),
}

"""What an `ort` tensor is: an ordinary strided tensor whose storage is the memory of an ORT value.

The value hangs on the storage, not on the tensor, so views share it and it is freed with the last of them. Since
ORT's CPU provider uses host memory, each tensor also has an alias on the CPU, at the same address. Nothing here copies.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import OrtDevice, OrtValue
from torch import Tensor
from torch.utils.dlpack import to_dlpack

DEVICE = torch.device("privateuseone", 0)
CPU = torch.device("cpu")
ORT_DEVICE = OrtDevice(OrtDevice.cpu(), OrtDevice.default_memory(), 0)
CPU_KERNEL = torch.DispatchKeySet(torch.DispatchKey.CPU)
"""For `redispatch`: the CPU's kernels for views only edit sizes and strides, which suits any device."""

_ONNX_BOOL = 9
_BYTE = np.dtype(np.uint8)
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset

if TYPE_CHECKING:

    class Storage(torch.UntypedStorage):
        """torch keeps this object, and so the value, alive while any tensor uses the memory. It allows no subclass."""

        value: OrtValue
        alias: torch.UntypedStorage

else:
    Storage = torch.UntypedStorage


def allocate(size: int) -> Storage:
    """Have ORT allocate `size` bytes."""
    value = OrtValue.ortvalue_from_shape_and_type([size], _BYTE, ORT_DEVICE)
    return _storage(value, torch._C._from_dlpack(value.to_dlpack()).untyped_storage())


def copy_of(source: torch.UntypedStorage) -> Storage:
    """Return a storage on the device with the bytes of one on the CPU."""
    storage = allocate(source.nbytes())
    storage.alias.copy_(source)
    return storage


def storage_of(tensor: Tensor) -> Storage:
    return tensor.untyped_storage()  # type: ignore[return-value]


def is_on_device(value: Any) -> bool:
    return isinstance(value, Tensor) and value.device == DEVICE


def alias_of(tensor: Tensor) -> Tensor:
    """Return a CPU tensor over the same memory."""
    storage = storage_of(tensor)
    try:
        memory: Any = storage.alias
    except AttributeError:  # torch's C++ borrows a bare address, as when it pickles a tensor
        memory = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), CPU, storage.nbytes())
    alias = torch.empty(0, dtype=tensor.dtype, device=CPU)
    alias.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
    return _with_flags_of(tensor, alias)


def place(
    tensor: Tensor, storage: Storage, offset: int | torch.SymInt, shape: Sequence[int], strides: Sequence[int]
) -> Tensor:
    """Point `tensor` at a part of `storage`."""
    _set_storage.redispatch(CPU_KERNEL, tensor, storage, offset, shape, strides)
    return tensor


def laid_out_like(model: Tensor, storage: Storage) -> Tensor:
    """Return a new tensor in `storage`, with the type, shape, strides and offset of `model`."""
    tensor = torch._C._acc.create_empty_tensor((0,), model.dtype)
    return _with_flags_of(model, place(tensor, storage, model.storage_offset(), model.shape, model.stride()))


def adopt(memory: torch.UntypedStorage) -> Storage:
    """Hand memory that a CPU kernel allocated over to an ORT value."""
    if not memory.nbytes():
        return allocate(0)
    whole = torch.empty(0, dtype=torch.uint8, device=CPU).set_(memory)
    value = OrtValue.from_dlpack(to_dlpack(whole), False)
    # Not `memory` itself, which a kernel could resize and so move from under the value.
    return _storage(value, torch._C._from_dlpack(value.to_dlpack()).untyped_storage())


def from_value(value: OrtValue) -> Tensor:
    """Return the tensor that `value` backs."""
    alias = torch._C._from_dlpack(value.to_dlpack())
    if alias.dtype == torch.uint8 and value.element_type() == _ONNX_BOOL:  # ORT's DLPack predates the bool type
        alias = alias.view(torch.bool)
    return laid_out_like(alias, _storage(value, alias.untyped_storage()))


def to_value(tensor: Tensor) -> OrtValue:
    """Return a value with the type and shape of a contiguous tensor, over its memory."""
    alias = alias_of(tensor) if is_on_device(tensor) else tensor.detach()
    is_bool = alias.dtype == torch.bool
    return OrtValue.from_dlpack(to_dlpack(alias.view(torch.uint8) if is_bool else alias), is_bool)


def _storage(value: OrtValue, alias: torch.UntypedStorage) -> Storage:
    storage: Any = torch._C._construct_storage_from_data_pointer(alias.data_ptr(), DEVICE, alias.nbytes())
    storage.value, storage.alias = value, alias
    # For `deepcopy`. torch's own method needs an allocator, which only C++ can register.
    storage.clone = partial(copy_of, alias)
    return storage


def _with_flags_of(model: Tensor, tensor: Tensor) -> Tensor:
    if model.is_conj():
        torch._C._set_conj(tensor, True)
    if model.is_neg():
        torch._C._set_neg(tensor, True)
    return tensor

"""Pickles tensors without a copy in memory.

torch's own way copies each tensor twice, separates tensors that share memory, loses their hooks, and gives other bytes
each time.
"""

import ctypes
import mmap
import os
import pickle
from typing import Any

from workbench.inputs.packing.loaded import is_a, torch


def reduce(value: Any) -> Any:
    if is_a(value, "torch", "UntypedStorage"):
        host = value.cpu()
        # Not through NumPy, which would mark the user's tensor as one that cannot be resized.
        return _storage, (pickle.PickleBuffer(_bytes_of(host)), value.device.type == "cuda")
    if is_a(value, "torch", "Tensor") and _is_plain(value):
        if value.is_meta:
            raise ValueError("it is on the meta device, and holds no values")
        view = value.dtype, value.storage_offset(), tuple(value.shape), value.stride()
        # A result that was kept from the last forward pass leaves its autograd graph behind.
        arguments = type(value), value.untyped_storage(), view, value.requires_grad and value.is_leaf
        hooks = (value._backward_hooks, value._post_accumulate_grad_hooks) if value.is_leaf else (None, None)
        state = dict(vars(value)), *(list(each.values()) if each else [] for each in hooks)
        return (_tensor, arguments, state, None, None, _set_state) if any(state) else (_tensor, arguments)
    if is_a(value, "numpy", "memmap") and isinstance(value.base, mmap.mmap) and _is_as_on_disk(value):
        order = "F" if value.flags.fnc else "C"
        # "c" keeps a worker's writes out of the file.
        mode = "r" if value.mode == "r" else "c"
        return type(value), (os.fspath(value.filename), value.dtype, mode, value.offset, value.shape, order)
    return NotImplemented


def allocate(size: int) -> Any:
    """A buffer in torch's own memory, so that a tensor made of it is aligned and counted like any other."""
    return _bytes_of(torch().UntypedStorage(size))


def _is_plain(tensor: Any) -> bool:
    kind, library = type(tensor), torch()
    usual = kind is library.Tensor or kind.__reduce_ex__ is library.nn.Parameter.__reduce_ex__
    return (
        usual
        and tensor.layout == library.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def _is_as_on_disk(array: Any) -> bool:
    return array.mode != "c" and array.filename is not None and os.path.isfile(array.filename)


def _bytes_of(storage: Any) -> Any:
    size = storage.nbytes()
    buffer: Any = (ctypes.c_char * size).from_address(storage.data_ptr()) if size else (ctypes.c_char * 0)()
    buffer.storage = storage
    return buffer


def _storage(buffer: Any, was_on_gpu: bool) -> Any:
    """What was on a GPU returns there, since a worker moves only parameters, buffers and batches."""
    return buffer.storage.cuda() if was_on_gpu and torch().cuda.is_available() else buffer.storage


def _tensor(kind: type, storage: Any, view: tuple[Any, ...], requires_grad: bool) -> Any:
    dtype, *place = view
    tensor = torch().empty(0, dtype=dtype, device=storage.device).set_(storage, *place)
    if kind is torch().Tensor:
        return tensor.requires_grad_(requires_grad)
    return torch().Tensor._make_subclass(kind, tensor, requires_grad)


def _set_state(tensor: Any, state: tuple[dict[str, Any], list[Any], list[Any]]) -> None:
    attributes, hooks, later_hooks = state
    vars(tensor).update(attributes)
    for hook in hooks if tensor.requires_grad else ():
        tensor.register_hook(hook)
    for hook in later_hooks if tensor.requires_grad else ():
        tensor.register_post_accumulate_grad_hook(hook)

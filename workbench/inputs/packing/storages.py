"""Pickles tensors without a copy in memory, and maps them in the workers, which thus share what they do not change.

torch's own way copies each tensor twice, separates tensors that share memory, and loses their hooks.
"""

import contextlib
import ctypes
import mmap
import os
import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.inputs.packing.loaded import is_a, torch

LARGE_BYTES = 1 << 16
_PRESENT, _SWAPPED, _OF_A_FILE = 1 << 63, 1 << 62, 1 << 61


@dataclass(frozen=True)
class MappedFile:
    """Changes to its mapping stay in the process that makes them."""

    path: str

    def part(self, start: int, size: int) -> Any:
        return self._whole[start : start + size]

    @cached_property
    def _whole(self) -> Any:
        return torch().UntypedStorage.from_file(self.path, False, os.path.getsize(self.path))


class Tensors:
    """The tensors of one pickle."""

    def __init__(self) -> None:
        self._files: dict[str, MappedFile] = {}

    def reduce(self, value: Any) -> Any:
        if not is_a(value, "torch", "UntypedStorage"):
            return _reduce_view(value)
        if value.device.type == "cpu" and value.nbytes() >= LARGE_BYTES and (place := self._place_on_disk(value)):
            return MappedFile.part, (*place, value.nbytes())
        # Not through NumPy, which would mark the user's tensor as one that cannot be resized.
        return _storage, (pickle.PickleBuffer(bytes_of(value.cpu())), value.device.type == "cuda")

    def _place_on_disk(self, storage: Any) -> tuple[MappedFile, int] | None:
        """A checkpoint is often mapped, not read. What has not been changed since then need not be written again."""
        start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        with contextlib.suppress(OSError):
            for low, high, offset, inode, path in self._mappings:
                if low <= start and end <= high and os.stat(path).st_ino == inode and _is_clean(start, end):
                    return self._files.setdefault(path, MappedFile(path)), offset + start - low
        return None

    @cached_property
    def _mappings(self) -> list[tuple[int, int, int, int, str]]:
        lines = (line.split(maxsplit=5) for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines())
        private = (fields for fields in lines if len(fields) == 6 and fields[1].endswith("p"))
        return [
            (int(span.partition("-")[0], 16), int(span.partition("-")[2], 16), int(offset, 16), int(inode), path)
            for span, _, offset, _, inode, path in private
            if path.startswith("/") and not path.startswith("/dev/")
        ]


def _is_clean(start: int, end: int) -> bool:
    """Whether no page of a private mapping has been written to, which would make it the process's own."""
    first, last = start // mmap.PAGESIZE, (end - 1) // mmap.PAGESIZE
    with open("/proc/self/pagemap", "rb", buffering=0) as file:
        pages = memoryview(os.pread(file.fileno(), 8 * (last - first + 1), 8 * first)).cast("Q")
    return len(pages) > last - first and all(page & _OF_A_FILE or not page & (_PRESENT | _SWAPPED) for page in pages)


def _reduce_view(value: Any) -> Any:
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


def bytes_of(storage: Any) -> Any:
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

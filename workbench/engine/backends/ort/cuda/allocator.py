"""Stands in for ORT's extension `torch_gpu_allocator`: three C functions that call torch's caching allocator.

They do more than share the pool: given an external allocator, ORT's CUDA provider runs on the default stream, as torch
does.
"""

import ctypes
from contextlib import suppress

import torch

from workbench.engine.backends.ort.kernels import callbacks

FREE = "aoti_torch_cuda_caching_allocator_raw_delete"
_NAMESPACE = "3hip19HIPCachingAllocator" if torch.version.hip else "4cuda20CUDACachingAllocator"
_ALLOCATOR = f"_ZN3c10{_NAMESPACE}9allocatorE"  # for torch 2.9, which lacks that function


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
def allocate(size: int) -> int | None:
    try:
        # Called for every tensor of every step, hence torch's innermost entry. Stream 0 is the default, and ORT's.
        return torch._C._cuda_cudaCachingAllocator_raw_alloc(size, 0) if size else None
    except BaseException as error:
        callbacks.keep(error)
        return None  # ORT throws on null; the kept error then takes that one's place


def free_address() -> int | None:
    """Return a C function of torch's own.

    ORT's outputs are also freed while an exception unwinds the stack, and a Python callback would then replace that
    exception with a SystemError.
    """
    library = ctypes.CDLL(torch._C.__file__)
    if hasattr(library, FREE):
        return ctypes.cast(library[FREE], ctypes.c_void_p).value
    return raw_deleter(ctypes.c_void_p.in_dll(library, _ALLOCATOR))


def raw_deleter(allocator: ctypes.c_void_p) -> int | None:
    """Call `c10::Allocator::raw_deleter`, which is the fifth entry of its table of virtual methods."""
    methods = ctypes.cast(allocator, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(methods[4])(allocator)


@ctypes.CFUNCTYPE(None)
def empty_cache() -> None:
    with suppress(Exception):
        torch.cuda.empty_cache()


ADDRESSES = {
    "gpu_caching_allocator_raw_alloc_address": callbacks.address_getter(allocate),
    "gpu_caching_allocator_raw_delete_address": free_address,
    "gpu_caching_allocator_empty_cache_address": callbacks.address_getter(empty_cache),
}

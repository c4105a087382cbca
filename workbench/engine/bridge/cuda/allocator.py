"""Stands in for ORT's extension `torch_gpu_allocator`: three C callbacks into torch's caching allocator.

They do more than share the pool: given an external allocator, ORT's CUDA provider runs on the default stream, as torch
does.
"""

import ctypes
from contextlib import suppress

import torch

from workbench.engine.bridge.kernels import callbacks


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
def allocate(size: int) -> int | None:
    try:
        # Called for every tensor of every step, hence torch's innermost entry. Stream 0 is the default, and ORT's.
        return torch._C._cuda_cudaCachingAllocator_raw_alloc(size, 0) if size else None
    except BaseException as error:
        callbacks.keep(error)
        return None  # ORT throws on null; the kept error then takes that one's place


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def free(address: int | None) -> None:
    if address:
        with suppress(Exception):  # sessions are also released while the interpreter shuts down
            torch._C._cuda_cudaCachingAllocator_raw_delete(address)


@ctypes.CFUNCTYPE(None)
def empty_cache() -> None:
    with suppress(Exception):
        torch.cuda.empty_cache()


ADDRESSES = {
    "gpu_caching_allocator_raw_alloc_address": callbacks.address_getter(allocate),
    "gpu_caching_allocator_raw_delete_address": callbacks.address_getter(free),
    "gpu_caching_allocator_empty_cache_address": callbacks.address_getter(empty_cache),
}

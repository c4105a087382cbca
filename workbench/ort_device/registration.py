"""Tells PyTorch about the device. It has one slot for a device from outside, and no way to empty it again."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import backend_registration

from workbench.errors import InputError
from workbench.ort_device import backward, fallback, kernels, memory, recurrent, tensors

NAME = "ort"
_FREE_SLOT = "privateuseone"
_lock = threading.Lock()
_libraries: list[torch.library.Library] = []
"""A library's kernels last only as long as it does."""


class _Module(backend_registration._DummyBackendModule):
    """`torch.ort`, with what checkpointing and `autocast(enabled=False)` ask of a device."""

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return []

    def get_rng_state(self, device: object = None) -> torch.Tensor:
        """Random operators fall back, so the CPU's generator is this device's too."""
        return torch.get_rng_state()

    def set_rng_state(self, state: torch.Tensor, device: object = None) -> None:
        torch.set_rng_state(state)


def register() -> None:
    """Register the device and its operators, once."""
    with _lock:
        if _libraries:
            return
        if (owner := torch._C._get_privateuse1_backend_name()) != _FREE_SLOT:
            raise InputError(
                f"The ort device needs PyTorch's one slot for an outside device, which '{owner}' has taken. "
                "Run without the package that provides it, or use the cpu device."
            )
        backend_registration._setup_privateuseone_for_python_backend(NAME, _Module(), device_guard=backward.Guard())
        backward.install()
        _register_operators()
        # Before torch's own entry for outside devices, which needs an allocator.
        torch.serialization.register_package(19, lambda storage: None, _load_storage)


def _register_operators() -> None:
    aten, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    own = memory.OPERATORS | kernels.operators() | recurrent.OPERATORS
    for operator in _operators_with_cpu_kernels():
        own.setdefault(operator, partial(fallback.run, operator))
    for operator, kernel in own.items():
        is_recorded = any("Tensor" in str(result.type) for result in operator._schema.returns)
        aten.impl(operator, kernel if is_recorded else partial(_untraced, kernel), "PrivateUse1")
    for operator, kernel in recurrent.OPERATORS.items():
        aten.impl(operator, kernel, "AutogradPrivateUse1")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        aten.impl("_has_compatible_shallow_copy_type", partial(_untraced, memory.can_swap_data), key)
    # torch now takes this device for the machine's accelerator, and would ask it for a DataLoader's pinned memory.
    aten.impl("_pin_memory", lambda tensor, device=None: tensor.clone(), "CPU")
    everything.fallback(fallback.run, "PrivateUse1")
    _libraries.extend((aten, everything))


def _operators_with_cpu_kernels() -> list[Any]:
    """The catch-all is not enough: torch prefers its generic versions, which are slower or, for convolutions, fail."""
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    names = {name for name in registered("CPU") if name.startswith("aten::")} - set(registered("PrivateUse1"))
    operators = []
    # Not `convolution` itself: the tracer looks inside it for `_convolution`, and would take the aliases for constants.
    for name in sorted(names | {"aten::_convolution", "aten::convolution_backward"}):
        packet, _, overload = name.removeprefix("aten::").partition(".")
        operators.append(getattr(getattr(torch.ops.aten, packet), overload or "default"))
    return operators


def _untraced(kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The tracer pauses within the operators that it records, but would record the insides of others, like `item`."""
    if (state := torch._C._get_tracing_state()) is None:  # Under a dispatch mode, even setting it to None fails.
        return kernel(*args, **kwargs)
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        return kernel(*args, **kwargs)
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def _load_storage(storage: Any, location: str) -> Any:
    return tensors.copy_of(storage) if location.partition(":")[0] == NAME else None

"""Stands in for ORT's extension `aten_op_executor`: runs the graph's `ATen` nodes with `torch.ops`.

Upstream fault: that extension has to be compiled against torch. All it gives ORT is two C function pointers, so two
ctypes callbacks do instead. Tensors cross as DLPack pointers, and the receiver owns each one.

A node may also name a `kernel`, which is a Python function of the workbench's.
"""

import ctypes
import inspect
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_size_t, c_void_p, py_object
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch

from workbench.engine.backends.ort.kernels import callbacks

# A capsule keeps a pointer to its name, so these must outlive every capsule.
_FRESH, _USED = b"dltensor", b"used_dltensor"
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))

_SCALARS: dict[str, Callable[[Any], Any]] = {"IntType": int, "SymIntType": int, "FloatType": float, "BoolType": bool}
_HOST = torch.device("cpu")


class _Kernel(NamedTuple):
    function: Callable[..., Any]
    numbers: tuple[int, ...]
    host_results: tuple[int, ...]


_KERNELS: dict[bytes, _Kernel] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function, host_results: tuple[int, ...] = ()) -> _Function:
    """Let graphs call `function` as the operator `workbench::NAME`.

    It gets a tensor, or None, for each input of the node. ORT may reuse their memory afterwards, so it must neither
    keep one nor return a view of one. Parameters annotated as int, float, bool or list[int] get Python values.
    Its results are put on the device of the node, but for the `host_results`, which stay where they are.
    """
    kinds = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    numbers = tuple(index for index, kind in enumerate(kinds) if kind in (int, float, bool, list[int]))
    _KERNELS[kernel_name(function).encode()] = _Kernel(function, numbers, host_results)
    return function


def kernel_name(function: Callable[..., Any]) -> str:
    """Return the `operator` attribute of a node that calls a kernel."""
    return f"workbench::{function.__name__}"


@dataclass(frozen=True)
class _Argument:
    name: str
    kind: str
    is_list: bool
    keyword_only: bool
    when_absent: Any

    def read(self, tensor: torch.Tensor | None) -> Any:
        """ORT passes every argument as a tensor, whatever the operator's schema wants."""
        if tensor is None:
            return self.when_absent
        if self.kind == "TensorType":
            return tensor
        convert = _SCALARS.get(self.kind, lambda number: number)
        return [convert(item) for item in tensor.flatten().tolist()] if self.is_list else convert(tensor.item())


@dataclass(frozen=True)
class _Operator:
    call: Callable[..., Any]
    arguments: tuple[_Argument, ...]
    returns_tensor: tuple[bool, ...]


@cache
def _operator(name: bytes, overload: bytes) -> _Operator:
    namespace, _, short_name = name.decode().rpartition("::")
    call = getattr(getattr(getattr(torch.ops, namespace or "aten"), short_name), overload.decode() or "default")
    arguments = []
    for argument in call._schema.arguments:
        kind = argument.type
        if optional := kind.kind() == "OptionalType":
            kind = kind.getElementType()
        if is_list := kind.kind() == "ListType":
            kind = kind.getElementType()
        when_absent = None if optional else argument.default_value
        arguments.append(_Argument(argument.name, kind.kind(), is_list, argument.kwarg_only, when_absent))
    return _Operator(call, tuple(arguments), tuple(item.type.kind() == "TensorType" for item in call._schema.returns))


def _take(pointer: int | None) -> torch.Tensor | None:
    return torch._C._from_dlpack(_new_capsule(pointer, _FRESH, None)) if pointer else None


def _give(result: torch.Tensor | int | None, device: torch.device | None) -> int | None:
    if result is None:
        return None
    tensor = torch.as_tensor(result, device=device).detach().contiguous()
    if tensor.dtype == torch.bool:  # ORT's DLPack predates the bool type
        tensor = tensor.view(torch.uint8)
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    pointer = _capsule_pointer(capsule, _FRESH)
    _rename_capsule(capsule, _USED)
    return pointer


def _run_kernel(name: bytes, tensors: list[Any]) -> Any:
    function, numbers, _ = _KERNELS[name]
    for index in numbers:
        tensors[index] = tensors[index].tolist()
    return function(*tensors)


def _run_operator(name: bytes, overload: bytes, tensors: list[torch.Tensor | None]) -> Any:
    operator = _operator(name, overload)
    tensors += [None] * (len(operator.arguments) - len(tensors))  # arguments that torch has gained since
    values = [(argument, argument.read(tensor)) for argument, tensor in zip(operator.arguments, tensors, strict=True)]
    return operator.call(
        *(value for argument, value in values if not argument.keyword_only),
        **{argument.name: value for argument, value in values if argument.keyword_only},
    )


def _on_device(name: bytes, overload: bytes, index: int, is_input: bool) -> bool:
    """The CUDA provider asks this of each input and output, and keeps on the host those for which it is false."""
    if kernel := _KERNELS.get(name):
        return index not in (kernel.numbers if is_input else kernel.host_results)
    try:
        operator = _operator(name, overload)
        return operator.arguments[index].kind == "TensorType" if is_input else operator.returns_tensor[index]
    except Exception:
        return True  # the same fault comes up when the node runs, where it can be raised


def _execute(name: bytes, overload: bytes, input_count: int, inputs: Any, output_count: int, outputs: Any) -> None:
    try:
        for index in range(output_count):
            outputs[index] = None
        tensors = [_take(inputs[index]) for index in range(input_count)]
        if callbacks.failed():
            return
        # ORT does not look where a result is, and would read a host address on the GPU, or the reverse.
        device = next((tensor.device for tensor in tensors if tensor is not None and tensor.is_cuda), _HOST)
        results = _run_kernel(name, tensors) if name in _KERNELS else _run_operator(name, overload, tensors)
        for index, result in enumerate((results if isinstance(results, tuple) else (results,))[:output_count]):
            outputs[index] = _give(result, device if _on_device(name, overload, index, False) else None)
    except BaseException as error:
        error.add_note(f"Raised by the PyTorch operator {name.decode()}, which ORT's graph called.")
        callbacks.keep(error)


_Question = ctypes.CFUNCTYPE(c_bool, c_char_p, c_char_p, c_size_t, c_bool)
_Execution = ctypes.CFUNCTYPE(None, c_char_p, c_char_p, c_size_t, POINTER(c_void_p), c_size_t, POINTER(c_void_p))
ADDRESSES = {
    "is_tensor_argument_address": callbacks.address_getter(_Question(_on_device)),
    "execute_aten_operator_address": callbacks.address_getter(_Execution(_execute)),
}

"""Runs any operator with PyTorch's CPU kernel, directly on the memory of its `ort` arguments."""

import time
from functools import cache
from typing import Any

import torch
from torch import Tensor

from workbench.ort_device import call_counts, tensors


def run(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `operator` on the aliases of its arguments, and return its results on the device."""
    call = _Call()
    name, tensor_places, outputs = _describe(operator)
    cpu_args = [call.to_cpu(value) for value in args]
    cpu_kwargs = {key: call.to_cpu(value, key in outputs) for key, value in kwargs.items()}
    _rewrap_numbers(cpu_args, tensor_places)

    began = time.perf_counter()
    results = operator(*cpu_args, **cpu_kwargs)
    call_counts.count_fallback(name, time.perf_counter() - began)

    if operator._schema.is_mutable:
        call.follow_resizing()
    return call.to_device(results)


@cache
def _describe(operator: Any) -> tuple[str, tuple[int, ...], frozenset[str]]:
    """The name, the positions where a number will not do for a tensor, and the names of the `out` arguments."""
    schema = operator._schema
    takes_numbers = torch._C._should_allow_numbers_as_tensors(schema.name.partition("::")[2])
    places = (index for index, argument in enumerate(schema.arguments) if argument.type.kind() == "TensorType")
    outputs = frozenset(argument.name for argument in schema.arguments if argument.is_out)
    return schema.name, () if takes_numbers else tuple(places), outputs


def _rewrap_numbers(args: list[Any], tensor_places: tuple[int, ...]) -> None:
    """torch wraps the 2 of `x % 2` in a tensor, and unwraps it again on the way into Python."""
    for index in tensor_places:
        if index < len(args) and isinstance(args[index], int | float | complex):
            partner = next(value for value in reversed(args) if isinstance(value, Tensor))
            args[index] = torch.tensor(args[index], dtype=torch.result_type(partner, args[index]), device=tensors.CPU)


class _Call:
    """Remembers which CPU tensor stands for which argument, so that results alias what they would on the CPU."""

    def __init__(self) -> None:
        self._pairs: list[tuple[Tensor, Tensor]] = []

    def to_cpu(self, value: Any, is_output: bool = False) -> Any:
        if isinstance(value, Tensor):
            if not tensors.is_on_device(value):
                alias = value
            elif is_output and not value.numel():
                alias = torch.empty(
                    value.shape, dtype=value.dtype, device=tensors.CPU
                )  # one that the kernel can resize
            else:
                alias = tensors.alias_of(value)
            self._pairs.append((value, alias))
            return alias
        if isinstance(value, list | tuple):
            return [self.to_cpu(item, is_output) for item in value]
        return tensors.CPU if isinstance(value, torch.device) else value

    def follow_resizing(self) -> None:
        for tensor, alias in self._pairs:
            if tensor.shape != alias.shape or tensor.stride() != alias.stride():
                tensors.place(tensor, self._storage_for(alias), alias.storage_offset(), alias.shape, alias.stride())

    def to_device(self, result: Any) -> Any:
        if isinstance(result, list | tuple):
            return type(result)(self.to_device(item) for item in result)
        if not isinstance(result, Tensor):
            return result
        for tensor, alias in self._pairs:
            if result is alias:
                return tensor
        if result.layout != torch.strided:
            raise NotImplementedError(f"The ort device holds only dense tensors, not {result.layout}.")
        return tensors.laid_out_like(result, self._storage_for(result))

    def _storage_for(self, result: Tensor) -> tensors.Storage:
        memory = result.untyped_storage()
        for tensor, _ in self._pairs:
            if getattr(tensor.untyped_storage(), "alias", None) is memory:
                return tensors.storage_of(tensor)
        return tensors.adopt(memory)

"""Keeps the export from copying or reading the weights, so that it costs the same whatever their size."""

import copy
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any

import torch
from onnxruntime.training.ortmodule import _io
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort.context import Setup
from workbench.engine.overlays import replaced

_INFERENCE = "_jit_pass_onnx_graph_shape_type_inference"


def without_values(setup: Setup) -> AbstractContextManager[None]:
    """Upstream fault: the exporter's shape inference takes weights for constants, and computes with them."""
    infer = getattr(torch._C, _INFERENCE)
    return replaced(torch._C, _INFERENCE, lambda graph, weights, opset: infer(graph, {}, opset))


def shared_with_trial_run(setup: Setup) -> AbstractContextManager[None]:
    """Upstream fault: ORT makes its trial run on a deep copy of the module, and then collects the garbage."""
    name = "parse_outputs_for_onnx_export_and_extract_schema"
    stock: Callable[..., Any] = getattr(_io, name)

    def run(module: nn.Module, inputs: Any, logger: Any, on_copy: bool) -> Any:
        weights = list(module.parameters())
        if setup.blank_results:
            vars(module := copy.copy(module))["_original_module"] = setup.blank_results
        elif on_copy:
            with suppress(Exception):  # Not every module can be copied. `module_state` restores the original.
                module = copy.deepcopy(module, {id(weight): weight for weight in weights})
        with _CopyOnWrite(weights):
            return stock(module, inputs, logger, False)

    return replaced(_io, name, run)


class _CopyOnWrite(TorchDispatchMode):
    """Undoes what its block does to these weights, as `Embedding(max_norm=…)` does. Copies only those that change."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__()
        self._data = [(weight, weight.data) for weight in weights if _address(weight)]
        self._unwritten: dict[int, list[Tensor]] = {}
        for _, data in self._data:
            self._unwritten.setdefault(_address(data), []).append(data)
        self._saved: list[tuple[Tensor, Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for index, formal in enumerate(func._schema.arguments if func._schema.is_mutable else ()):
            if formal.is_write:
                for tensor in tree_leaves(args[index] if index < len(args) else kwargs.get(formal.name)):
                    self._saved += [(data, data.clone()) for data in self._unwritten.pop(_address(tensor), ())]
        return func(*args, **kwargs)

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        for data, values in self._saved:
            data.copy_(values)
        for weight, data in self._data:
            if _address(weight) != _address(data):
                weight.data = data


def _address(tensor: Any) -> int:
    is_plain = isinstance(tensor, Tensor) and torch._C._has_storage(tensor) and not tensor.is_inference()
    return tensor.untyped_storage()._cdata if is_plain else 0

"""Decides, for each traced operator, whether PyTorch runs it: for `torch_fallback`, or as a mend."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions.operators import Operator, dtype_of, exporting_with
from workbench.engine.backends.ort.kernels.support import runs_in_ort
from workbench.engine.backends.ort.mends.graph import gpu_of
from workbench.engine.backends.ort.mends.wrong_operators import is_exported_wrongly, needs_mend


def routing_operators(setup: Setup) -> AbstractContextManager[None]:
    """Apply both within the export."""
    gpu, opset = gpu_of(setup), setup.switches["onnx_opset_version"]

    def choose(stock: Callable[[], Any], as_call: Callable[[], Any], operator: Operator, inputs: Any) -> Any:
        # Upstream fault: ORT's own form of this switch fails on current torch. With a call, PyTorch picks the kernel.
        fused = operator.name == "aten::scaled_dot_product_attention" and setup.switches["aten_sdpa_fallback"]
        if fused or operator.draws or needs_mend(operator, setup):
            return as_call()
        fallback = setup.switches["torch_fallback"]
        kinds = tree_leaves([list(operator.types.values()), operator.results])
        if fallback and any(dtype.is_complex for kind in kinds if (dtype := dtype_of(kind))):
            return as_call()
        try:
            results, nodes = stock()
        except Exception:  # symbolics refuse with errors of every kind
            if not fallback:
                raise
            return as_call()
        if is_exported_wrongly(operator, results, nodes, setup):
            return as_call()
        if not fallback:
            return results
        named = zip(operator.arguments, inputs, strict=False)
        trained = [
            part for name, value in named if setup.training and name in operator.trained for part in _parts(value)
        ]
        return results if results is not None and runs_in_ort(nodes, trained, gpu, opset) else as_call()

    return exporting_with(setup, choose)


def _parts(value: Any) -> list[Any]:
    return list(value.node().inputs()) if value.node().kind() == "prim::ListConstruct" else [value]

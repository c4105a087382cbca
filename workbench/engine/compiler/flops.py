"""The matrix and convolution arithmetic of PyTorch's operators, and the places in a model where it is done."""

import linecache
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from workbench.experiment.observations import InPyTorch


def _recurrent(x: Tensor, weights: list[Tensor]) -> int:
    return 2 * x.numel() // x.shape[-1] * sum(weight.numel() for weight in weights if weight.dim() == 2)


def _attention(query: Tensor, key: Tensor, *_: Any) -> int:
    return 4 * query.numel() * key.shape[-2]


# Operators for which torch's own counter has no formula, or one that fails on grouped queries, as in torch 2.9.
_FORMULAS: dict[str, Callable[..., int]] = {
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention": _attention,
    "_scaled_dot_product_cudnn_attention": _attention,
    "mkldnn_rnn_layer": lambda x, *weights: _recurrent(x, list(weights[:2])),
    "_cudnn_rnn": lambda x, weights, *_: _recurrent(x, weights),
    "_grouped_mm": lambda left, right, *_: 2 * left.numel() * right.shape[-1],
    "attention": lambda query, key, _, mask, flags, *rest: 4 * query.numel() * len(key) // len(flags),
    "output_loss": lambda x, weight, *_: 2 * x.numel() * len(weight),
    "onednn_linear": lambda x, weight, *_: 2 * x.numel() * len(weight),
    "mv": lambda matrix, _: 2 * matrix.numel(),
    "addmv": lambda _, matrix, *rest: 2 * matrix.numel(),
}


def flops_of(operator: Any, args: Any, kwargs: Any, result: Any) -> int:
    """The arithmetic of one call, as a dispatch mode sees it."""
    packet = operator.overloadpacket
    if formula := _FORMULAS.get(packet.__name__):
        return formula(*args)
    return flop_registry[packet](*args, **kwargs, out_val=result) if packet in flop_registry else 0


class FlopCount(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.total += flops_of(func, args, kwargs or {}, result)
        return result


def place(reason: str, operator: str = "", module: str = "", file: str = "", line: int = 0) -> InPyTorch:
    """Return a place that quotes its line of source."""
    source = linecache.getline(file, line).strip()[:200]
    return InPyTorch(reason=reason, operator=operator, module=module, file=file, line=line, source=source)

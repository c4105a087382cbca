"""Counts the matrix and convolution arithmetic that PyTorch does, and notes from where it was called."""

import linecache
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import onnxruntime
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.flop_counter import flop_registry

from workbench.engine.backends.ort.context import Setup
from workbench.experiment.observations import InPyTorch

_CALLED_BACK = "ORT's graph calls PyTorch for it"
_BRIDGE = Path(__file__).parents[1]
_ROUTES = {
    str(_BRIDGE / "kernels" / f"{file}.py"): f"{switch} hands it to PyTorch"
    for file, switch in (
        ("torch_versions", "torch_kernels"),
        ("attention", "fused_attention"),
        ("output_loss", "chunked_loss"),
        ("half_precision", "torch_fallback"),
    )
}
ROUTED = frozenset(_ROUTES.values())
_MACHINERY = (f"{torch.__path__[0]}/", f"{onnxruntime.__path__[0]}/", f"{_BRIDGE}/", "<")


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
    "mv": lambda matrix, _: 2 * matrix.numel(),
    "addmv": lambda _, matrix, *rest: 2 * matrix.numel(),
}


def place(reason: str, operator: str = "", module: str = "", file: str = "", line: int = 0) -> InPyTorch:
    """Return a place that quotes its line of source."""
    source = linecache.getline(file, line).strip()[:200]
    return InPyTorch(reason=reason, operator=operator, module=module, file=file, line=line, source=source)


class Counting(TorchDispatchMode):
    """Within its block, adds up the operations by place. That is the calling line, unless `at` names one."""

    def __init__(self, reason: str = "") -> None:
        super().__init__()
        self.flops: Counter[InPyTorch] = Counter()
        self._current: InPyTorch | None = None
        self._reason = reason

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or Dynamo would capture nothing while this counts."""
        return True

    @contextmanager
    def at(self, place: InPyTorch | None) -> Iterator[None]:
        """Put the arithmetic of a block down to this place."""
        self._current = place
        try:
            yield
        finally:
            self._current = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        packet = func.overloadpacket
        if formula := _FORMULAS.get(packet.__name__):
            flops = formula(*args)
        elif packet in flop_registry:
            flops = flop_registry[packet](*args, **(kwargs or {}), out_val=result)
        else:
            return result
        self.flops[self._current or self._caller(packet.__name__.strip("_"))] += flops
        return result

    def _caller(self, operator: str) -> InPyTorch:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not _count_first_run.__code__:
            if reason := _ROUTES.get(frame.f_code.co_filename):
                return place(reason, operator)
            if not frame.f_code.co_filename.startswith(_MACHINERY):
                return place(self._reason, operator, file=frame.f_code.co_filename, line=frame.f_lineno)
            frame = frame.f_back
        return place(self._reason, operator)


@contextmanager
def counting_trial_run(setup: Setup) -> Iterator[None]:
    """ORT runs the module once in PyTorch before it traces it, which tells how much arithmetic the graph holds."""
    with Counting() as counting, counting.at(place("")):
        yield
    setup.flops = counting.flops.total()


def not_counting(setup: Setup | None = None) -> AbstractContextManager[Any]:
    return _disable_current_modes()


def count_callbacks(agent: Any, setup: Setup) -> None:
    """Have the first forward pass of a new session record what its graph leaves to PyTorch."""
    run = agent.run_forward

    def first_run(*args: Any) -> Any:
        agent.run_forward = run
        return _count_first_run(setup, run, args)

    agent.run_forward = first_run


def _count_first_run(setup: Setup, run: Callable[..., Any], args: Any) -> Any:
    with Counting(_CALLED_BACK) as counting:
        result = run(*args)
    setup.called_flops = counting.flops
    return result

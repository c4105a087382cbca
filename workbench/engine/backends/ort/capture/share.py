"""`ort_share`: how much of the arithmetic ORT ran. Forward passes are counted; backward runs where its forward did."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import onnxruntime
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from workbench.engine.backends.ort.context import Setup
from workbench.engine.compiler.flops import flops_of, place
from workbench.experiment.observations import InPyTorch

FELL_BACK_BELOW = 0.5
MOST_PLACES = 50
_CALLED_BACK = "ORT's graph calls PyTorch for it"
_BRIDGE = Path(__file__).parents[1]
_ROUTES = {
    str(_BRIDGE / "kernels" / "torch_versions.py"): "torch_kernels hands it to PyTorch",
    str(_BRIDGE / "kernels" / "half_precision.py"): "torch_fallback hands it to PyTorch",
}
_FUSED = {"attention": "fused_attention hands it to PyTorch", "output_loss": "chunked_loss hands it to PyTorch"}
ROUTED = frozenset((*_ROUTES.values(), *_FUSED.values()))
_MACHINERY = (
    f"{torch.__path__[0]}/",
    f"{onnxruntime.__path__[0]}/",
    f"{_BRIDGE}/",
    f"{_BRIDGE.parents[1]}/compiler/",
    "<",
)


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
        if flops := flops_of(func, args, kwargs or {}, result):
            self.flops[self._current or self._caller(func.overloadpacket.__name__.strip("_"))] += flops
        return result

    def _caller(self, operator: str) -> InPyTorch:
        if operator in _FUSED:
            return place(_FUSED[operator], operator)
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
    if not setup.blank_results:  # A subgraph is counted in its check.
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


class Share:
    """Adds up the arithmetic on both sides."""

    def __init__(self) -> None:
        self._ran_in_ort = False
        self._in_ort = 0.0
        self._in_pytorch: Counter[InPyTorch] = Counter()

    def add_graph(self, setup: Setup, flops: float) -> None:
        """Add runs of an ORT graph. Its callbacks take the part of `flops` that they took on its first run."""
        called = setup.called_flops
        whole = max(setup.flops, sum(called.values()), 1)
        self._ran_in_ort = True
        self._in_ort += flops * (1 - sum(called.values()) / whole)
        self.add_pytorch({place: flops * part / whole for place, part in called.items()})

    def add_pytorch(self, flops: Mapping[InPyTorch, float] | Iterable[InPyTorch]) -> None:
        """Add arithmetic by place, or places that have none."""
        self._in_pytorch.update(flops if isinstance(flops, Mapping) else dict.fromkeys(flops, 0))

    def fields(self) -> dict[str, Any]:
        """Return `ort_share`, `in_pytorch` and `fallback_reason` for the report."""
        whole = self._in_ort + self._in_pytorch.total()
        share = self._in_ort / whole if whole else float(self._ran_in_ort)
        places = [
            place.model_copy(update={"share": flops / (whole or 1)}) for place, flops in self._in_pytorch.most_common()
        ]
        # What a switch hands to PyTorch on purpose is no sign that ORT could not run the model.
        unasked = [place for place in places if place.reason not in ROUTED]
        reason = None
        if share + sum(place.share for place in places if place.reason in ROUTED) < FELL_BACK_BELOW:
            reason = f"ORT ran {int(share * 100)}% of the arithmetic." + "".join(map(_largest, unasked[:1]))
        return {"ort_share": share, "in_pytorch": tuple(places[:MOST_PLACES]), "fallback_reason": reason}


def of_trace(setup: Setup, has_run: bool) -> dict[str, Any]:
    """Return the same fields for a traced module, from its first batch."""
    if setup.fallback_reason is not None:
        return {"ort_share": 0.0, "fallback_reason": setup.fallback_reason}
    share = Share()
    share.add_graph(setup, max(setup.flops, sum(setup.called_flops.values())))
    return share.fields() if has_run else {}


def _largest(place: InPyTorch) -> str:
    where = f" at {place.file}:{place.line}" if place.file else ""
    return f" The largest part in PyTorch is {place.operator or 'the code'}{where}: {place.reason}."

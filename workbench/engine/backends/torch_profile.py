"""Where PyTorch spends a training step, by operator and by module."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile, record_function

from workbench.engine.compiler.passes.codegen import GRAPH_SPAN, MODULE_SPAN
from workbench.experiment.observations import OperatorTime

_BACKWARD_PASS = "backward pass"
_BACKWARD_NODE = "autograd::engine::evaluate_function: "
_COMPILED = (
    "AOTDispatcher ",
    "Pregraph bytecode",
    "Torch-Compiled Region",
    "CompiledFunction",
    "## Call CompiledFxGraph",
)
# ORT runs attention as its parts, so the parts are what can be compared.
_WRAPPERS = ("aten::scaled_dot_product_attention", "aten::_scaled_dot_product_attention_math", "TorchDynamo ")
# Models often spell these out in arithmetic, which ORT fuses into one operator.
_SPELLED_OUT = re.compile(r"(?<!quick)gelu|rmsnorm|layernorm", re.IGNORECASE)

_Phase = Literal["forward", "backward"]


class _Call(NamedTuple):
    operator: str
    module: str
    event: int


def profile_torch(
    module: nn.Module, forward: Callable[[], Tensor], backward: Callable[[Tensor], None], steps: int, trace_path: Path
) -> list[OperatorTime]:
    """Profile `steps` steps, after one that is not counted. The slowest operators come first.

    An operator is one that the model calls, such as `aten::linear`. Its time includes whatever it calls in turn, and
    no time is counted twice. Backward work goes under the forward operator that caused it. A compiled model has no
    modules left, and its generated code counts as "compiled kernels". Times are the host's, as in ORT's profile, so
    on a GPU both need CUDA_LAUNCH_BLOCKING.
    """

    def record(count: int) -> profile:
        with profile(activities=[ProfilerActivity.CPU], acc_events=True) as profiler:
            for _ in range(count):
                with record_function("forward pass"):
                    loss = forward()
                with record_function(_BACKWARD_PASS):
                    backward(loss)
        return profiler

    # Hooks could make Dynamo compile again, so find out first whether it is there.
    compiled = any(event.name.startswith(_COMPILED) for event in record(1).events())
    with nullcontext() if compiled else _marking_modules(module):
        profiler = record(steps)
    trace_path.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(trace_path))

    tally = _Tally({name: type(part).__name__ for name, part in module.named_modules()})
    roots = [event for event in profiler.events() if event.cpu_parent is None]
    for event in sorted(roots, key=lambda event: event.time_range.start):
        tally.visit(event, "", "forward", None)
    return tally.per_step(steps)


@contextmanager
def _marking_modules(root: nn.Module) -> Iterator[None]:
    """Put a span in the trace around each submodule's forward."""
    spans: list[ExitStack] = []

    def leave(*_: object) -> None:
        if spans:
            spans.pop().close()

    with ExitStack() as hooks:
        for name, part in root.named_modules():

            def enter(*_: object, label: str = MODULE_SPAN + name) -> None:
                spans.append(ExitStack())
                spans[-1].enter_context(record_function(label))

            # TorchScript modules refuse hooks. Their time goes to the module around them.
            with suppress(RuntimeError):
                if name:
                    hooks.enter_context(part.register_forward_pre_hook(enter, prepend=True))
                    hooks.enter_context(part.register_forward_hook(leave, always_call=True))
        yield


class _Tally:
    def __init__(self, classes: dict[str, str]) -> None:
        self._classes = classes
        self._microseconds: dict[tuple[str, str, _Phase], float] = defaultdict(float)
        self._calls: set[tuple[_Call, _Phase]] = set()
        self._causes: dict[int, _Call] = {}

    def visit(self, event: Any, module: str, phase: _Phase, call: _Call | None) -> None:
        """`call` is the operator that this event is part of, if any."""
        name = event.name
        call = inner = None if name == GRAPH_SPAN else call
        if call is None:
            if name.startswith(MODULE_SPAN):
                module = name.removeprefix(MODULE_SPAN)
            elif name == _BACKWARD_PASS:
                phase = "backward"
            elif name.startswith(_COMPILED):
                call = _Call("compiled kernels", "", 0)
            elif name.startswith(_BACKWARD_NODE):
                phase, node = "backward", name.removeprefix(_BACKWARD_NODE)
                if not node.startswith(_COMPILED):
                    unknown = _Call(node.removeprefix("torch::autograd::"), "", event.id)
                    call = inner = self._causes.get(event.sequence_nr, unknown)
            elif not event.is_user_annotation and not name.startswith(_WRAPPERS):
                call = inner = _Call(self._operator(name, module), module, event.id)
        if call is not None:
            self._microseconds[call.operator, call.module, phase] += event.self_cpu_time_total
            self._calls.add((call, phase))
            # Operators share a sequence number until one of them makes the backward node that takes it.
            if phase == "forward" and event.sequence_nr >= 0:
                self._causes[event.sequence_nr] = call
        for child in event.cpu_children:
            self.visit(child, module, phase, inner)

    def _operator(self, name: str, module: str) -> str:
        owner = self._classes.get(module, "")
        spelled_out = module and _SPELLED_OUT.search(owner) and not _SPELLED_OUT.search(name.replace("_", ""))
        return f"{name} in {owner}" if spelled_out else name

    def per_step(self, steps: int) -> list[OperatorTime]:
        calls = Counter((call.operator, call.module, phase) for call, phase in self._calls)
        times = [
            OperatorTime(
                operator=operator,
                module=module,
                phase=phase,
                ms=microseconds / 1000 / steps,
                calls=max(calls[operator, module, phase] / steps, operator == "compiled kernels"),
            )
            for (operator, module, phase), microseconds in self._microseconds.items()
        ]
        return sorted(times, key=lambda time: -time.ms)

"""Calls the model under TorchDynamo, and gives each graph that comes of it to a `Program`."""

import itertools
import logging
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch._dynamo
from torch import Tensor, fx, nn

from workbench.engine.backends.ort.capture import counting, reading
from workbench.engine.backends.ort.capture.layers import Layers, own_copy
from workbench.engine.backends.ort.capture.ledger import Call, Ledger
from workbench.engine.backends.ort.capture.ops import Graph
from workbench.engine.backends.ort.capture.program import Program
from workbench.engine.backends.ort.capture.sessions import Sessions
from workbench.engine.backends.ort.export.loss_submodule import NotComputed, without_token_logits
from workbench.experiment.observations import InPyTorch

RECOMPILE_LIMIT = 64
_IGNORED = (
    "ignore_logging_functions" if hasattr(torch._dynamo.config, "ignore_logging_functions") else "ignore_logger_methods"
)
_unlogged: set[Any] = set()
"""transformers' once-only remarks. Each would end a graph on every step, and GPT-2 makes one just before its loss."""
_DYNAMO = {
    "allow_unspec_int_on_nn_module": True,  # or a counter in the model is a new graph on each step
    "skip_nnmodule_hook_guards": False,  # or a hook that is added later never runs
    "allow_rnn": True,
    "trace_numpy": False,  # or NumPy's random numbers become torch's
    "recompile_limit": RECOMPILE_LIMIT,
    "suppress_errors": True,  # PyTorch runs what Dynamo fails on, and so raises the model's own errors
    "optimize_ddp": False,
    _IGNORED: _unlogged,
}
_configure_dynamo = torch._dynamo.config._make_closure_patcher(**_DYNAMO)  # `patch` is too slow for every step
_active: ContextVar[tuple["Capture", Call] | None] = ContextVar("workbench_capture", default=None)
_serial = itertools.count()
_numbers: dict[object, int] = {}
_rehearsed: list["Capture"] = []


class _RehearsalEnded(BaseException):
    """Not an Exception, which the code around the model might catch."""


class _Key(NamedTuple):
    graph: int
    weights: tuple[str | None, ...]
    in_training: bool


class Capture:
    """Stands in for the module's `forward`."""

    def __init__(
        self,
        module: nn.Module,
        switches: Mapping[str, Any],
        graph_dir: Path | None = None,
        profile_prefix: Path | None = None,
    ) -> None:
        self.module = module
        self.sessions, self.ledger = Sessions(switches, graph_dir, profile_prefix), Ledger()
        self.was_whole = False
        """Whether one graph held all of the last call."""
        self._weights: dict[str, nn.Parameter] = {}
        self._names: dict[int, str] = {}
        self._programs: dict[_Key, Program] = {}
        _unlogged.update(
            filter(None, (getattr(logging.Logger, f"{level}_once", None) for level in ("warning", "info")))
        )
        tag = str(next(_serial))
        self._layers, self._compiled = Layers(tag), torch.compile(own_copy(_call, f"call_{tag}"), backend=_backend)
        for earlier in _rehearsed:
            if earlier.module is module:
                self._layers, self._compiled = earlier._layers, earlier._compiled

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy captures the model afresh."""
        return Capture, (self.module, self.sessions.switches)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        in_training = self.module.training and torch.is_grad_enabled()
        if not self.sessions.switches["use_static_shape"]:
            _expect_changes((*args, *kwargs.values()))
        drop_logits = in_training and self.sessions.switches["loss_as_submodule"]
        with self.ledger.recording(in_training) as call, self._layers.capturable(alone_too=not self.was_whole):
            token, restore_dynamo, self.was_whole = _active.set((self, call)), _configure_dynamo(), False
            try:
                output, dropped = self._compiled(self.module, args, kwargs, drop_logits)
            finally:
                restore_dynamo()
                _active.reset(token)
        if dropped and self.sessions.switches["recipe"] == "fast":
            vars(output)["logits"] = NotComputed()
        return output

    def rehearse(self, call: Callable[[], object]) -> bool:
        """Stop a call of the module before its first graph runs, and return whether that holds all of it.

        The module's later captures in this process and its forks start with that graph.
        """
        _rehearsed.append(self)
        with suppress(_RehearsalEnded):
            call()
            return False
        return self.was_whole

    def weight_names(self, args: Sequence[Any]) -> tuple[str | None, ...]:
        """For each of a graph's arguments, its name if it is one of the module's weights."""
        weights = dict(self.module.named_parameters())
        replaced = {name for name, weight in self._weights.items() if weights.get(name) is not weight}
        self._drop([key for key in self._programs if not replaced.isdisjoint(key.weights)])
        self._weights, self._names = weights, {id(weight): name for name, weight in weights.items()}
        return tuple(map(self._names.get, map(id, args)))

    def program(self, captured: "_Captured", args: Sequence[Any], in_training: bool) -> Program:
        """Layers of one class may share a graph, but each has its own sessions and its own names in them."""
        key = _Key(captured.number(), tuple(map(self._names.get, map(id, args))), in_training)
        if program := self._programs.get(key):
            return program
        key = key._replace(weights=self.weight_names(args))  # A weight may be new.
        if key not in self._programs:
            graph = captured.read(self.sessions.switches["allow_autograd_checkpoint"])
            self._drop([old for old, program in self._programs.items() if _supersedes(key, graph, old, program.graph)])
            weights = {value: name for value, name in zip(graph.inputs, key.weights, strict=True) if name}
            modules = _renamed({op.module for op in graph.ops}, captured.weight_names, key.weights)
            self._programs[key] = Program(graph, weights, modules, captured.ended_by, self.sessions)
        return self._programs[key]

    def _drop(self, keys: Sequence[_Key]) -> None:
        for key in keys:
            self.ledger.forget(self._programs.pop(key))


def _call(module: nn.Module, args: Any, kwargs: Any, drop_logits: bool) -> Any:
    output = module(*args, **kwargs)
    kept = without_token_logits(output) if drop_logits else output
    return kept, kept is not output


def _backend(captured: fx.GraphModule, example_inputs: Sequence[Any]) -> "_Captured":
    """One backend for all modules, as Dynamo keeps a graph for good and reuses it wherever its guards hold."""
    active = _active.get()
    assert active is not None
    return _Captured(captured, active[0].module, active[0].weight_names(example_inputs))


class _Captured:
    """One graph from Dynamo. It holds no weight and no session."""

    def __init__(self, captured: Any, module: nn.Module, weight_names: tuple[str | None, ...]) -> None:
        self.weight_names = weight_names
        self.ended_by = _ended_by(captured.compile_subgraph_reason)
        start = captured.compile_subgraph_reason.user_stack[:1]
        self._is_whole = not self.ended_by and any(f.filename == __file__ and f.name.startswith("call_") for f in start)
        self._captured = captured
        self._module_names = {id(part): name for name, part in module.named_modules()}
        self._number: int | None = None

    def number(self) -> int:
        """The same for graphs that do the same. Until the first run, a size may still turn out to be fixed."""
        if self._number is None:
            self._number = _numbers.setdefault(reading.signature(self._captured), len(_numbers))
        return self._number

    def read(self, keep_checkpoints: bool) -> Graph:
        return reading.read(self._captured, self._module_names, keep_checkpoints)

    def __call__(self, *args: Any) -> Any:
        active = _active.get()
        assert active is not None
        capture, call = active
        capture.was_whole = self._is_whole
        if capture in _rehearsed:
            self.number()
            raise _RehearsalEnded
        program = capture.program(self, args, call.in_training)
        call.programs.append(program)
        return program.run(args, call)


def _expect_changes(inputs: Iterable[Any]) -> None:
    """Make the batch size and the length of token sequences dynamic at once. Others become so when they change."""
    for item in inputs:
        if type(item) is Tensor and item.dim():
            is_sequence = item.dim() == 2 and not item.is_floating_point()
            torch._dynamo.maybe_mark_dynamic(item, [0, 1] if is_sequence else 0)
        elif isinstance(item, tuple | list | Mapping):
            _expect_changes(item.values() if isinstance(item, Mapping) else item)


def _supersedes(key: _Key, graph: Graph, old_key: _Key, old_graph: Graph) -> bool:
    """Whether a graph is an earlier one with more sizes dynamic. The sessions of that one only hold on to memory."""

    def outline(key: _Key, graph: Graph) -> object:
        ops = [(op.name, op.file, op.line, op.grad_enabled) for op in graph.ops if any(v.dtype for v in op.results)]
        return key.in_training, set(key.weights) - {None}, ops

    return len(graph.symbols) > len(old_graph.symbols) and outline(key, graph) == outline(old_key, old_graph)


def _renamed(modules: set[str], then: Sequence[str | None], now: Sequence[str | None]) -> dict[str, str]:
    """The modules' names in the layer that runs now, where the graph was captured in another one."""
    for old, new in zip(then, now, strict=True):
        if old and new and old != new:
            old_path, new_path = old.split("."), new.split(".")
            while old_path and new_path and old_path[-1] == new_path[-1]:
                old_path.pop()
                new_path.pop()
            paths = {name: name.split(".") for name in modules}
            size = len(old_path)
            return {name: ".".join(new_path + path[size:]) for name, path in paths.items() if path[:size] == old_path}
    return {}


def _ended_by(reason: Any) -> InPyTorch | None:
    if not reason.graph_break:
        return None
    cause = reason.reason.strip().partition("\n")[0].rstrip(".")
    text = f"TorchDynamo ends its graph here ({cause})"
    if re.search("generic_jump|Data-dependent branching", cause):
        text = "a Python branch depends on a tensor"
    elif "Tensor.item" in cause:
        text = "a tensor becomes a Python number"
    frames = [frame for frame in reason.user_stack if not frame.filename.startswith(torch.__path__[0] + "/")]
    return counting.place(text, file=frames[-1].filename, line=frames[-1].lineno) if frames else counting.place(text)


def _keep_for_report(record: logging.LogRecord) -> bool:
    """Dynamo's warnings advise on settings that are not the user's here. What they mean goes into the report."""
    active = _active.get()
    if active is None or record.levelno != logging.WARNING:
        return True
    message, notes = record.getMessage(), active[0].ledger.notes
    if found := re.search(r"function: '.*' \((.+):(\d+)\)\s+last reason: (?:\d+/\d+: )?(.*)", message):
        reason = f"TorchDynamo gave up after {RECOMPILE_LIMIT} graphs of this function (last: {found[3][:200]})"
        notes[counting.place(reason, file=found[1], line=int(found[2]))] = None
    elif found := re.search(r"WON'T CONVERT (?!call_)\S+ (.+) line (\d+)", message):
        notes[counting.place("TorchDynamo fails on this function", file=found[1], line=int(found[2]))] = None
    return False


warnings.filterwarnings("ignore", "Dynamo (detected a call to a `functools.lru_cache`|does not know how to trace)")
for _name in ("convert_frame", "variables.tensor"):
    logging.getLogger(f"torch._dynamo.{_name}").addFilter(_keep_for_report)

"""Calls a module under TorchDynamo, which guards what it captures, and hands each graph to a backend."""

import itertools
import logging
import re
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import torch
import torch._dynamo
from torch import Tensor, fx, nn
from torch._dynamo.variables import ConstantVariable
from torch._dynamo.variables.builder import VariableBuilder
from torch._subclasses import FakeTensor

from workbench.engine.compiler.flops import place
from workbench.engine.compiler.layers import Layers, own_copy
from workbench.engine.compiler.logits import NotComputed, without_token_logits
from workbench.engine.compiler.passes.flatten import flatten
from workbench.engine.compiler.rewrite import Rewrite
from workbench.engine.compiler.unread_padding import Grids, grids_in
from workbench.engine.garbage import only_young_collections
from workbench.engine.overlays import set_to
from workbench.engine.parity.periodic import is_checking
from workbench.experiment.observations import InPyTorch

RECOMPILE_LIMIT = 64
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
    # or a layer that sets any variable, as most of transformers' do, cannot be captured with checkpointing on.
    # So what a checkpointed block does to Python variables happens once, and not again in backward.
    "skip_fwd_side_effects_in_bwd_under_checkpoint": True,
    "ignore_logging_functions": _unlogged,
}
if not hasattr(torch._dynamo.config, "ignore_logging_functions"):
    _DYNAMO["ignore_logger_methods"] = _unlogged
# `patch` is too slow for every step. Older releases lack some of the settings.
_configure_dynamo = torch._dynamo.config._make_closure_patcher(
    **{name: value for name, value in _DYNAMO.items() if hasattr(torch._dynamo.config, name)}
)
_active: ContextVar["Capture | None"] = ContextVar("workbench_capture", default=None)
_feeds_a_loss = ContextVar("workbench_feeds_a_loss", default=False)
_serial = itertools.count()
_numbers: dict[object, int] = {}


def feeding_a_loss() -> AbstractContextManager[None]:
    """Within this block, the outputs go only into a loss. So a model is like a graph that ends before its loss."""
    return set_to(_feeds_a_loss, True)


class Capture(ABC):
    """Call this in place of the module. A backend says how each graph is `run`."""

    def __init__(self, module: nn.Module, switches: Mapping[str, Any], dynamic: bool = True) -> None:
        """With `dynamic`, the first graphs already serve batches of any size and length."""
        self.module, self.switches, self._dynamic = module, switches, dynamic
        self.was_whole = False
        """Whether one graph held all of the last call."""
        self.notes: dict[InPyTorch, None] = {}
        """Why Dynamo gave up on a function."""
        self.returns_no_tokens = False
        """Whether the last training step returned no row for each token, whose padding anyone could read."""
        self.rewrites: dict[tuple[int, bool], Rewrite] = {}
        self._latest: list[Rewrite] = []
        self._trains, self._grids = False, Grids()
        _unlogged.update(
            filter(None, (getattr(logging.Logger, f"{level}_once", None) for level in ("warning", "info")))
        )
        tag = str(next(_serial))
        self._layers = Layers(module, tag)
        self._compiled = torch.compile(own_copy(_call, f"call_{tag}"), backend=_backend)

    @abstractmethod
    def run(self, captured: "Captured", args: Sequence[Any]) -> Any:
        """Return the graph's outputs for these inputs."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy captures the model afresh."""
        return type(self), (self.module, self.switches)

    def trains(self) -> bool:
        return self.module.training and torch.is_grad_enabled()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._dynamic:
            self._expect_changes((*args, *kwargs.values()))
        self._trains, self._grids = self.trains(), dict(grids_in((args, kwargs)))
        self._latest = [] if self._trains else self._latest
        if feeds_a_loss := _feeds_a_loss.get():
            self.returns_no_tokens = not is_checking.get()
        drop_logits = self._trains and self.switches["loss_as_submodule"]
        with self._layers.capturable(alone_too=not self.was_whole), only_young_collections():
            token, restore_dynamo, self.was_whole = _active.set(self), _configure_dynamo(), False
            try:
                output, dropped = self._compiled(self.module, args, kwargs, drop_logits)
            finally:
                restore_dynamo()
                _active.reset(token)
        if dropped and self.switches["recipe"] == "fast":
            vars(output)["logits"] = NotComputed()
        if self._trains and not self.was_whole and not feeds_a_loss:
            is_hidden = any(rewrite.reads_without_gradient for rewrite in self._latest[1:])
            self.returns_no_tokens = not (is_hidden or _has_tokens(output))
        return output

    def rewrite(self, captured: "Captured", args: Sequence[Any]) -> Rewrite:
        """The graph after the passes that the switches ask for. Those are for training steps only."""
        if (key := (captured.number(), self._trains)) not in self.rewrites:
            graph = flatten(captured.graph, captured.module_names)
            is_whole = captured.is_whole and not _feeds_a_loss.get()
            rewrite = Rewrite(graph, self.switches if self._trains else {}, is_whole)
            rewrite.check(args)
            self.rewrites[key] = rewrite
        self._latest += [self.rewrites[key]] * self._trains
        self.rewrites[key].note_arguments(self._grids)
        return self.rewrites[key]

    def summary(self) -> dict[str, Any]:
        """The report's fields about the passes, in the latest training step."""
        whole, done = (sum(rewrite.flops()[side] for rewrite in self._latest) for side in (0, 1))
        return {
            "skipped_share": max(0.0, 1 - done / whole) if whole else 0.0,
            "rewrite_faults": tuple(dict.fromkeys(each.fault for each in self.rewrites.values() if each.fault)),
            "rewrites": tuple(dict.fromkeys(name for rewrite in self._latest for name in rewrite.applied)),
        }

    def varies(self, tensor: Tensor) -> list[int]:
        """The axes that are dynamic before they change: the batch, and the length of token sequences."""
        return [0, 1] if tensor.dim() == 2 and not tensor.is_floating_point() else [0][: tensor.dim()]

    def _expect_changes(self, inputs: Iterable[Any]) -> None:
        for item in inputs:
            if type(item) is Tensor and (axes := self.varies(item)):
                torch._dynamo.maybe_mark_dynamic(item, axes)
            elif isinstance(item, tuple | list | Mapping):
                self._expect_changes(item.values() if isinstance(item, Mapping) else item)


def _has_tokens(output: Any) -> bool:
    """An object of an unknown class may hold anything."""
    if isinstance(output, tuple | list | Mapping):
        return any(map(_has_tokens, output.values() if isinstance(output, Mapping) else output))
    return output.dim() > 2 if isinstance(output, Tensor) else not isinstance(output, int | float | str | None)


def _call(module: nn.Module, args: Any, kwargs: Any, drop_logits: bool) -> Any:
    output = module(*args, **kwargs)
    kept = without_token_logits(output) if drop_logits else output
    return kept, kept is not output and "logits" in output and "logits" not in kept


def _backend(graph: fx.GraphModule, example_inputs: Sequence[Any]) -> "Captured":
    """One backend for all modules, as Dynamo keeps a graph for good and reuses it wherever its guards hold."""
    capture = _active.get()
    assert capture is not None
    return Captured(graph, capture.module, example_inputs)


class Captured:
    """One graph from Dynamo. It holds no weight, and layers of one class may share it."""

    def __init__(self, graph: Any, module: nn.Module, example_inputs: Sequence[Any]) -> None:
        self.graph: fx.GraphModule = graph
        names = {id(weight): name for name, weight in module.named_parameters()}
        self.weight_names = tuple(names.get(id(item)) for item in example_inputs)
        """For each input, its name if it was one of the module's weights."""
        self.module_names = {id(part): name for name, part in module.named_modules()}
        self.ended_by = _ended_by(graph.compile_subgraph_reason)
        start = graph.compile_subgraph_reason.user_stack[:1]
        self.is_whole = not self.ended_by and any(f.filename == __file__ and f.name.startswith("call_") for f in start)
        self._number: int | None = None

    def number(self) -> int:
        """The same for graphs that do the same. Until the first run, a size may still turn out to be fixed."""
        if self._number is None:
            self._number = _numbers.setdefault(_signature(self.graph), len(_numbers))
        return self._number

    def __call__(self, *args: Any) -> Any:
        capture = _active.get()
        assert capture is not None
        capture.was_whole = self.is_whole
        return capture.run(self, args)


def _signature(captured: fx.GraphModule) -> object:
    """Equal for graphs that do the same, as when Dynamo captures one again because some list has grown."""
    inputs = [node.meta.get("example_value") for node in captured.graph.find_nodes(op="placeholder")]
    if captured.graph.find_nodes(op="get_attr") or not all(isinstance(x, FakeTensor | torch.SymInt) for x in inputs):
        return object()
    storages = [
        example.untyped_storage()._cdata
        for example in inputs
        if isinstance(example, FakeTensor) and torch._C._has_storage(example)
    ]
    described = [
        (x.dtype, x.device, x.requires_grad, x.shape, x.stride()) if isinstance(x, FakeTensor) else x for x in inputs
    ]
    autocast = [torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) for device in ("cpu", "cuda")]
    state = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype(), *autocast
    calls = tuple((node.target, repr((node.args, node.kwargs))) for node in captured.graph.nodes)
    return calls, repr(described), tuple(map(storages.index, storages)), state


def renamed(modules: set[str], then: Sequence[str | None], now: Sequence[str | None]) -> dict[str, str]:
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
    return place(text, file=frames[-1].filename, line=frames[-1].lineno) if frames else place(text)


def _keep_for_report(record: logging.LogRecord) -> bool:
    """Dynamo's warnings advise on settings that are not the user's here. What they mean goes into the report."""
    active = _active.get()
    if active is None or record.levelno != logging.WARNING:
        return True
    message, notes = record.getMessage(), active.notes
    if found := re.search(r"function: '.*' \((.+):(\d+)\)\s+last reason: (?:\d+/\d+: )?(.*)", message):
        reason = f"TorchDynamo gave up after {RECOMPILE_LIMIT} graphs of this function (last: {found[3][:200]})"
        notes[place(reason, file=found[1], line=int(found[2]))] = None
    elif found := re.search(r"WON'T CONVERT (?!call_)\S+ (.+) line (\d+)", message):
        notes[place("TorchDynamo fails on this function", file=found[1], line=int(found[2]))] = None
    return False


def _wrap_listlike(builder: Any, value: Any, stock: Any = VariableBuilder.wrap_listlike) -> Any:
    """Upstream fault: Dynamo forgets a deque's `maxlen`, so a mean over the last few losses takes in one more."""
    variable = stock(builder, value)
    if type(value) is deque and _active.get():
        variable.maxlen = ConstantVariable.create(value.maxlen)
    return variable


VariableBuilder.wrap_listlike = _wrap_listlike  # type: ignore[method-assign, assignment]
VariableBuilder._type_dispatch_impl.cache_clear()  # It holds the method, if anything has been compiled already.
if torch.__version__.startswith("2.13."):  # It leans on Dynamo's internals. Other versions trace every layer.
    from workbench.engine.compiler import equal_layers

    equal_layers.install(lambda: _active.get() is not None)
warnings.filterwarnings("ignore", "Dynamo (detected a call to a `functools.lru_cache`|does not know how to trace)")
for _name in ("convert_frame", "variables.tensor"):
    logging.getLogger(f"torch._dynamo.{_name}").addFilter(_keep_for_report)

"""Finds where a traced forward stops a gradient. The graph has no way to say so, and lets it through."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from workbench.engine.bridge.patching import replaced

_CUTS_GRADIENT = ("aten::detach", "aten::zeros_like", "aten::ones_like", "aten::full_like", "aten::empty_like")
_TAKES_ONLY_THE_TYPE = ("aten::type_as", "aten::expand_as", "aten::view_as", "aten::reshape_as")


@dataclass
class _Block:
    file: str
    line: int
    first_node: int


@contextmanager
def lost_gradient_stops(module: torch.nn.Module, machinery: tuple[str, ...]) -> Iterator[list[tuple[str, str, int]]]:
    """Yield a list that gains the kind, file and line of each stop that matters, outside the `machinery` folders.

    The whole trace runs with gradients off, so the mode itself tells nothing; the calls that set it are watched.
    """
    lost: list[tuple[str, str, int]] = []
    open_blocks: dict[int, _Block] = {}
    flow = _GradientFlow(module)

    def watch(manager: type) -> None:
        enter, leave = manager.__enter__, manager.__exit__  # type: ignore[attr-defined]

        def watched_enter(self: Any) -> Any:
            turns_off = isinstance(self, torch.no_grad) or self.mode == isinstance(self, torch.inference_mode)
            if turns_off and torch.jit.is_tracing() and (place := _users_line(sys._getframe(1), machinery)):
                open_blocks[id(self)] = _Block(*place, flow.catch_up())
            return enter(self)

        def watched_leave(self: Any, *exception: Any) -> Any:
            block = open_blocks.pop(id(self), None)
            if block and torch.jit.is_tracing() and flow.reaches_nodes_from(block.first_node):
                lost.append(("no_grad", block.file, block.line))
            return leave(self, *exception)

        stack.enter_context(replaced(manager, "__enter__", watched_enter))
        stack.enter_context(replaced(manager, "__exit__", watched_leave))

    construct = torch.set_grad_enabled.__init__

    def watched_construct(self: Any, mode: bool) -> None:
        """`torch.set_grad_enabled(False)` also works as a plain call, whose end cannot be told."""
        if not mode and torch.jit.is_tracing() and (place := _users_line(sys._getframe(1), machinery)):
            lost.append(("no_grad", *place))
        construct(self, mode)

    def watched(kind: str, stop: Any) -> Any:
        def call(tensor: torch.Tensor) -> torch.Tensor:
            place = torch.jit.is_tracing() and _users_line(sys._getframe(1), machinery)
            if place and not open_blocks and flow.reaches(tensor):
                lost.append((kind, *place))
            return stop(tensor)

        return call

    data: Any = torch._C.TensorBase.data

    with ExitStack() as stack:
        for manager in (torch.no_grad, torch.set_grad_enabled, torch.inference_mode):
            watch(manager)
        stack.enter_context(replaced(torch.set_grad_enabled, "__init__", watched_construct))
        for owner, name in ((torch.Tensor, "detach"), (torch.Tensor, "detach_"), (torch, "detach")):
            stack.enter_context(replaced(owner, name, watched("detach", getattr(owner, name))))
        stack.enter_context(replaced(torch.Tensor, "data", property(watched("data", data.__get__), data.__set__)))
        yield lost


def _users_line(frame: FrameType, machinery: tuple[str, ...]) -> tuple[str, int] | None:
    file, line = frame.f_code.co_filename, frame.f_lineno
    if frame.f_globals.get("__name__") == "torch.utils._contextlib":  # @torch.no_grad() on a function
        code = getattr(inspect.unwrap(frame.f_locals.get("func", print)), "__code__", frame.f_code)
        file, line = code.co_filename, code.co_firstlineno
    return None if file.startswith(machinery) else (file, line)


class _GradientFlow:
    """Follows, in the trace so far, which values depend on a trained weight."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._weights = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self._values: set[int] | None = None
        self._count = 0
        self._last_reached = -1

    def catch_up(self) -> int:
        """Take in the nodes traced since the last call, and return how many there are in all."""
        if self._values is None:
            self._values = {_traced_id(weight) for weight in self._weights}
        nodes = list(_nodes(torch._C._get_tracing_state().graph()))
        for index, node in enumerate(nodes[self._count :], self._count):
            inputs = list(node.inputs())[: 1 if node.kind() in _TAKES_ONLY_THE_TYPE else None]
            if node.kind() not in _CUTS_GRADIENT and any(value.unique() in self._values for value in inputs):
                for value in filter(_may_have_gradient, node.outputs()):
                    self._values.add(value.unique())
                    self._last_reached = index
        self._count = len(nodes)
        return self._count

    def reaches(self, tensor: torch.Tensor) -> bool:
        """Whether a gradient would flow through this tensor."""
        if not tensor.is_floating_point():
            return False
        self.catch_up()
        return _traced_id(tensor) in (self._values or ())

    def reaches_nodes_from(self, first_node: int) -> bool:
        """Whether a gradient would flow through any node from this one on."""
        self.catch_up()
        return self._last_reached >= first_node


def _traced_id(tensor: torch.Tensor) -> int:
    return torch._C._get_value_trace(tensor).unique()  # type: ignore[attr-defined]


def _nodes(block: Any) -> Iterator[Any]:
    """While it is being traced, each module's call is a block of its own."""
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _may_have_gradient(value: Any) -> bool:
    kind = value.type()
    if kind.kind() == "ListType":
        return kind.getElementType().kind() == "TensorType"
    return kind.kind() == "TupleType" or (
        kind.kind() == "TensorType" and (kind.dtype() is None or kind.dtype().is_floating_point)
    )

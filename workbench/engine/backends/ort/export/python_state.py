"""Records the Python state that a traced forward reads and writes. None of it is in the graph."""

import random
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.counters import Counters
from workbench.engine.backends.ort.export.origins import Origins
from workbench.engine.backends.ort.export.source import MACHINERY, is_users, uses
from workbench.engine.backends.ort.export.trace_notes import add_note, note, note_at_definition
from workbench.engine.overlays import replaced

_BOOKKEEPING = ({*vars(torch.nn.Module), *vars(torch.nn.Module())} - {"forward"}) | {"__class__"}
_FOLLOWED_BY_NAME = (torch.nn.Module, torch.Tensor, type, ModuleType, FunctionType, dict)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_DRAWS = re.compile("random|rand(int|range|n)|choices?|shuffle|uniform|gauss")
_DRAWN = "forward draws random numbers in Python or NumPy; the graph keeps the first draw"


@contextmanager
def noting_python_state(setup: Setup) -> Iterator[None]:
    """Within the trace. A subgraph has no Python state: Dynamo has followed that."""
    if setup.input_axes is not None:
        yield
        return
    names = {id(module): name for name, module in setup.module.named_modules()}
    written: set[tuple[str, str]] = set()
    followed: set[type] = set()
    members: set[str] = set()
    functions: dict[CodeType, dict[str, Any]] = {}
    counters = Counters(setup)
    origins, get, put = Origins(), object.__getattribute__, torch.nn.Module.__setattr__

    def read(module: torch.nn.Module, attribute: str) -> Any:
        if attribute not in _BOOKKEEPING and id(module) in names and torch._C._is_tracing():
            frame, key = sys._getframe(1), (names[id(module)], attribute)
            functions[frame.f_code] = frame.f_globals
            if key not in written and key not in setup.attributes_read:
                setup.attributes_read[key] = place = frame.f_code.co_filename, frame.f_lineno
                if isinstance(vars(module).get(attribute), _GENERATORS):
                    add_note(setup, note("value", _DRAWN, *place))
                if is_users(place[0]):
                    counters.watch(".".join(key).lstrip("."), vars(module).get(attribute), place)
            return follow(get(module, attribute))
        return get(module, attribute)

    def follow(value: Any) -> Any:
        """Have an object such as a configuration record its reads too. Most of its attributes are never read."""
        kind = type(value)
        has_attributes = kind.__dictoffset__ or hasattr(kind, "__slots__")
        if has_attributes and kind not in followed and not isinstance(value, _FOLLOWED_BY_NAME):
            followed.add(kind)
            own: Any = kind.__getattribute__

            def read_member(owner: object, attribute: str) -> Any:
                members.add(f"{type(owner).__qualname__}.{attribute}")
                return follow(own(owner, attribute)) if torch._C._is_tracing() else own(owner, attribute)

            with suppress(TypeError):  # a built-in class
                stack.enter_context(replaced(kind, "__getattribute__", read_member))
                members.add(f"{kind.__qualname__}.")
        return value

    def write(module: torch.nn.Module, attribute: str, value: Any) -> None:
        if id(module) in names and torch._C._is_tracing():
            frame, key = sys._getframe(1), (names[id(module)], attribute)
            file = frame.f_code.co_filename
            # A library may store a tensor only for the rest of this pass, as weight_norm does.
            if is_users(file) or (key in setup.attributes_read and not file.startswith(MACHINERY)):
                tensors = [leaf for leaf in tree_leaves(value) if type(leaf) is torch.Tensor]
                old = vars(module).get(attribute) if key in setup.attributes_read else None
                counts = isinstance(old, torch.Tensor) and not old.dim() and old is not value
                if any(counts or origins.of_values(tensor) is None for tensor in tensors):
                    text = f"forward stores a tensor in {'.'.join(key).lstrip('.')}, which the graph never does"
                    add_note(setup, note("value", text, file, frame.f_lineno))
            written.add(key)
        put(module, attribute, value)

    def enter(frame: FrameType, outer_values: list[Any]) -> None:
        functions[frame.f_code] = frame.f_globals
        for value in outer_values:
            follow(value)

    before = _generator_states()
    with ExitStack() as stack:
        stack.enter_context(replaced(torch.nn.Module, "__getattribute__", read))
        stack.enter_context(replaced(torch.nn.Module, "__setattr__", write))
        stack.enter_context(counters.watching(enter))
        yield
    functions = {code: scope for code, scope in functions.items() if not code.co_filename.startswith(MACHINERY)}
    setup.names_used = {name for code in functions for name in (*code.co_names, *code.co_consts) if type(name) is str}
    setup.names_used |= members
    if _generator_states() != before:
        unplaced = note_at_definition("value", _DRAWN, type(setup.module).forward)
        add_note(setup, next((note("value", _DRAWN, *place) for place in _draws(functions)), unplaced))


def _generator_states() -> object:
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:]


def _draws(functions: dict[CodeType, dict[str, Any]]) -> Iterator[tuple[str, int]]:
    """Yield the lines that seem to draw, in these functions and in those that they call by name."""
    called = [scope.get(name) for code, scope in functions.items() for name in code.co_names]
    for code in (*functions, *(function.__code__ for function in called if isinstance(function, FunctionType))):
        yield from ((code.co_filename, line) for name, line in uses(code) if _DRAWS.fullmatch(name))

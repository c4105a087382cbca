"""Takes over `apply` for every autograd Function, also where the model has kept a reference to it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import BuiltinMethodType
from typing import Any

import torch
from torch.autograd.function import Function, FunctionMeta, _SingleLevelFunction

from workbench.engine.backends.ort.patching import replaced


def plain_apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    return super(_SingleLevelFunction, function).apply(*args, **kwargs)


@contextmanager
def applying_with(apply: Callable[..., Any], model: torch.nn.Module) -> Iterator[None]:
    """Within a block, `SomeFunction.apply(...)` calls `apply(SomeFunction, ...)`."""
    with ExitStack() as stack:
        if not isinstance(Function.apply, BuiltinMethodType):  # It is Python, and looks up its base's on each call.
            stack.enter_context(replaced(_SingleLevelFunction, "apply", classmethod(apply)))
        else:  # It is compiled, so a reference such as `swish = Swish.apply` has to be replaced too.
            kept = list(_kept_references(model))
            stack.enter_context(replaced(Function, "apply", classmethod(apply)))
            for owner, name, function in kept:
                stack.enter_context(replaced(owner, name, function.apply))
        yield


def _kept_references(model: torch.nn.Module) -> Iterator[tuple[object, str, Any]]:
    """Each global, and each attribute of the model's modules and their classes, that is some Function's `apply`."""
    classes = {base for module in model.modules() for base in type(module).__mro__}
    for owner in [*sys.modules.values(), *model.modules(), *classes]:
        with suppress(AttributeError):  # sys.modules may hold any object.
            # Not vars(), which would make a lazy module load.
            names = vars(owner) if isinstance(owner, type) else object.__getattribute__(owner, "__dict__")
            for name, value in list(names.items()):
                is_apply = type(value) is BuiltinMethodType and value.__name__ == "apply"
                if is_apply and isinstance(value.__self__, FunctionMeta):
                    yield owner, name, value.__self__

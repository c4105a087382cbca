"""Notices where a program starts to train, and where it is about to overwrite a file."""

import ast
import linecache
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from importlib.machinery import PathFinder
from types import FrameType, ModuleType
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from workbench.engine.sources import is_the_users
from workbench.errors import InputError

_LOOPS = {
    "transformers.trainer": "train",
    "lightning.pytorch.trainer.trainer": "fit",
    "pytorch_lightning.trainer.trainer": "fit",
}
"""The method of each module's `Trainer` that trains."""
_BACKWARDS_OF_A_LOOP = 3
"""Fewer may be a smoke test. A loop that updates its weights by hand shows in no other way."""


class Patches(ExitStack):
    """Undone when the block ends."""

    def around(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the original, and then its arguments."""
        original = getattr(owner, name)
        setattr(owner, name, wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))
        self.callback(setattr, owner, name, original)

    def on_import(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        """Importing it here would cost seconds, and come before the variables that the program sets for it."""
        if name in sys.modules:
            patch(sys.modules[name])
        else:
            sys.meta_path.insert(0, finder := _AfterImport(name, patch))
            self.callback(sys.meta_path.remove, finder)

    def on_trainers(self, start: Callable[..., NoReturn]) -> None:
        """`start` takes the place of each framework's loop, with the Trainer as its first argument."""

        def patch(module: ModuleType) -> None:
            self.around(module.Trainer, _LOOPS[module.__name__], lambda _, *args, **kwargs: start(*args, **kwargs))

        for name in _LOOPS:
            self.on_import(name, patch)

    def before_writes(self, notice: Callable[[], None]) -> None:
        """Calls `notice` before this thread writes, replaces or deletes a file. Logs and temporary files pass."""
        watching, temporary = [(os.getpid(), threading.get_ident())], set()

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event not in ("open", "os.rename", "os.remove", "shutil.rmtree") or isinstance(arguments[0], int):
                return
            path, flags = os.fsdecode(arguments[0]), arguments[2] if event == "open" else os.O_WRONLY
            if flags & os.O_EXCL:
                temporary.add(path)
            is_harmless = "__pycache__" in path or path.startswith("/dev/") or flags & os.O_APPEND
            is_harmless = is_harmless or (path in temporary and event != "os.rename")
            if flags & os.O_ACCMODE and not is_harmless and (os.getpid(), threading.get_ident()) in watching:
                notice()

        def saving(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            """These write from compiled code, of which the audit hook hears nothing."""
            if (os.getpid(), threading.get_ident()) in watching:
                notice()
            return original(*args, **kwargs)

        sys.addaudithook(audit)
        self.callback(watching.clear)
        self.around(torch.serialization, "_open_zipfile_writer", saving)
        self.on_import("safetensors.torch", lambda module: self.around(module, "serialize_file", saving))


def after_the_loop(notice: Callable[[], None]) -> None:
    """Calls `notice` when the outermost loop that the user's code is now in has run to its end."""
    own = [(frame, line) for frame, line in traceback.walk_stack(None) if is_the_users(frame.f_code.co_filename)]
    for frame, line in reversed(own):
        nodes = ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename))))
        loops = (range(n.lineno, (n.end_lineno or 0) + 1) for n in nodes if isinstance(n, ast.For | ast.While))
        if lines := next((each for each in loops if line in each and each[0] >= frame.f_code.co_firstlineno), None):
            frame.f_trace = _Leaving(lines, notice)
            sys.settrace(lambda *_: None)  # Without it, no frame is traced.
            return


class _Leaving:
    def __init__(self, lines: range, notice: Callable[[], None]) -> None:
        self._lines, self._notice, self._is_failing = lines, notice, False

    def __call__(self, frame: FrameType, event: str, argument: Any) -> "_Leaving":
        if event == "exception":
            self._is_failing = not issubclass(argument[0], StopIteration)
        elif event == "line" and frame.f_lineno in self._lines:
            self._is_failing = False
        elif not self._is_failing:
            self._notice()
        return self


class _AfterImport:
    def __init__(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        self._name, self._patch = name, patch

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == self._name else None
        if spec:
            spec.loader.exec_module = partial(self._execute, spec.loader.exec_module)
        return spec

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        self._patch(module)


class _StartsTraining(BaseException):
    """No `except Exception` in the user's code catches it."""


@contextmanager
def refusing_to_train(path: object) -> Iterator[None]:
    """For the import of a file, which may be a whole script with no `__main__` guard."""
    backwards: list[int] = []
    reached: list[str] = []

    def stop(what: str = "") -> NoReturn:
        if not reached:
            reached.append(what)
            patches.before_writes(stop)  # A `finally` may save the untrained model over a checkpoint.
        raise _StartsTraining

    def backward(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        backwards.append(1)
        return original(*args, **kwargs) if len(backwards) < _BACKWARDS_OF_A_LOOP else stop("a loop of backward passes")

    with Patches() as patches:
        patches.on_trainers(lambda trainer, *_, **__: stop(f"its {type(trainer).__name__}'s loop"))
        patches.around(torch.autograd, "backward", backward)
        patches.callback(register_optimizer_step_pre_hook(lambda *_: stop("an optimizer's step")).remove)
        try:
            yield
        except BaseException:
            if not reached:
                raise
    if reached:
        raise InputError(
            f"Importing {path} starts training, so it was stopped at {reached[0]}. Compare it unchanged as "
            f'script:{path}, or put its training under `if __name__ == "__main__":`.'
        )

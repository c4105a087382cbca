"""The user's own model: `FILE.py:FUNCTION`, or a function passed from Python."""

import argparse
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from workbench.engine.workloads.batch import Batch, describe_value
from workbench.engine.workloads.script.interception import refusing_to_train
from workbench.engine.workloads.stream import endless
from workbench.engine.workloads.workload import Workload
from workbench.errors import InputError, did_you_mean
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.catalog.model_file import check_arguments, parameters_of
from workbench.inputs.catalog.names import split_file_model

_EXPECTED = "(module, batches) or (module, batches, loss_fn)"


def begin_from_file(spec: WorkloadSpec) -> Callable[[], Workload]:
    path, name = split_file_model(spec.model)
    with _running(path) as module:
        function = getattr(module, name, None)
        if not callable(function):
            hint = did_you_mean(name, (other for other in dir(module) if other != name))
            raise InputError(f"{path} has no function '{name}'.{hint}")
        return begin_from_function(function, name, spec)


def begin_from_function(function: Callable[..., Any], name: str, spec: WorkloadSpec) -> Callable[[], Workload]:
    result = function(**check_arguments(f"{name}()", parameters_of(function), spec))
    if not isinstance(result, tuple | list) or len(result) not in (2, 3):
        raise InputError(f"{name}() must return {_EXPECTED}, but its result is {describe_value(result)}.")
    module, batches, loss_fn = result[0], result[1], result[2] if len(result) == 3 else None
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{name}() must return {_EXPECTED}, but its module is {describe_value(module)}, not an nn.Module."
        )
    if isinstance(batches, Tensor | Mapping | str) or not (
        isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
    ):
        raise InputError(
            f"{name}() must return its batches as a list, a DataLoader or a generator, but they are "
            f"{describe_value(batches)}. Put a single batch in a list, and call a generator function."
        )
    if loss_fn is not None and (not callable(loss_fn) or isinstance(loss_fn, type)):
        raise InputError(
            f"{name}() must return a loss_fn to call as loss_fn(output, target), such as nn.CrossEntropyLoss() "
            f"with its brackets, but it is {describe_value(loss_fn)}."
        )
    stream = batches_for(module, batches, loss_fn is not None)
    return partial(Workload, module, stream, loss_fn=loss_fn, description=f"{type(module).__name__}, from {name}()")


def batches_for(module: nn.Module, batches: Iterable[Any], has_target: bool) -> Iterator[Batch]:
    """The endless stream. An input such as a tokenizer's, whose keys name the arguments of `forward`, is spread."""
    parameters = inspect.signature(module.forward).parameters
    first = next(iter(parameters), None) if has_target and len(parameters) > 1 else None

    def spread(batch: Batch) -> Batch:
        if first and len(batch.args) == 1 and isinstance(named := batch.args[0], Mapping) and first in named:
            return replace(batch, args=(), kwargs=dict(named))
        return batch

    return map(spread, endless(batches, has_target=has_target))


@contextmanager
def _running(path: Path) -> Iterator[ModuleType]:
    """Run the file so that it can import the files beside it, and those of its package if it is in one."""
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    folders = list(dict.fromkeys([str(path.parent), str(root)]))
    top = root / parts[0] / "__init__.py" if len(parts) > 1 else path
    importable = _is_free(parts[0], top)

    # The user's folders come first, as in `python FILE.py`, unless the file would hide the very library that it is
    # named after. Afterwards they come last, so that they hide nothing that training imports later.
    others, argv = [entry for entry in sys.path if entry not in folders], sys.argv
    sys.path[:] = folders + others if _is_free(path.stem, path) else others + folders
    sys.argv = [str(path)]
    try:
        module = ModuleType(".".join(parts) if importable else f"_user_{path.stem.replace('.', '_')}")
        module.__file__ = str(path)
        module.__package__ = ".".join(parts[:-1]) if importable else ""
        if module.__package__:
            import_module(module.__package__)
        sys.modules[module.__name__] = module  # Dataclasses and pickle look it up by name.
        # Compiled from source, because Python's bytecode cache misses an edit made within the same second.
        with refusing_to_train(path):
            exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
        yield module
    except SystemExit as error:
        raise InputError(_why_it_exited(path, error)) from error
    finally:
        sys.argv = argv
        sys.path[:] = [entry for entry in sys.path if entry not in folders] + folders


def _why_it_exited(path: Path, error: SystemExit) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    parser = next((place for place, frame in enumerate(frames) if frame.filename == argparse.__file__), 0)
    frame = frames[parser - 1]
    if not parser:
        return f"{path} ended the program, with exit({error.code!r}) at {frame.filename}:{frame.lineno}."
    return (
        f"{frame.filename}:{frame.lineno} reads the command line, and the workbench runs it with no arguments. Give "
        'the arguments defaults, parse them under `if __name__ == "__main__":`, or compare script:FILE.py.'
    )


def _is_free(name: str, path: Path) -> bool:
    """Whether `import name` finds nothing, or else this very file."""
    if not name.isidentifier():
        return False
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) == str(path)
    found = find_spec(name)
    return found is None or found.origin in (None, str(path))

"""Checks `FILE.py:FUNCTION` and `script:FILE.py` by reading the file, never by running it."""

import ast
import inspect
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from workbench.errors import InputError, did_you_mean
from workbench.experiment.workload import SIZE_FIELDS, WorkloadSpec
from workbench.inputs.catalog.names import split_file_model, split_script_model, with_arguments

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_DYNAMIC_CALLS = {"globals", "locals", "vars", "exec", "setattr"}


def check_script(model: str) -> str:
    """Return the model with its path made absolute, or refuse it."""
    given, arguments = split_script_model(model)
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not os.path.isfile(path):
        raise InputError(f"There is no file {path}. Give the script as script:FILE.py, and its arguments after `--`.")
    _parse(path)
    return with_arguments(f"script:{path}", arguments)


def check_model_file(spec: WorkloadSpec) -> str:
    """Return the model with its path made absolute, or refuse it."""
    given, function = split_file_model(spec.model)
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not os.path.isfile(path):
        raise InputError(f"There is no file {path}. Give the model as FILE.py:FUNCTION.")
    tree = _parse(path)
    functions = {node.name: node for node in _top_level(tree) if isinstance(node, ast.FunctionDef)}
    public = ", ".join(name for name in functions if not name.startswith("_"))
    listing = f" It defines: {public}." if public else ""
    if not function:
        raise InputError(
            f"Name the function that builds the model, as in {given}:FUNCTION.{listing} "
            f"For a whole training script, give script:{given}."
        )

    bindings = [node for node in _top_level(tree) if function in _names_bound_by(node)]
    if not function.isidentifier() or not (bindings or _may_bind_unseen(tree, function)):
        raise InputError(f"{path} has no function '{function}'.{did_you_mean(function, functions) or listing}")
    if len(bindings) == 1 and function in functions and not functions[function].decorator_list:  # Else a worker checks.
        check_arguments(f"{function}() in {path}", _parameters(functions[function]), spec)
    return f"{path}:{function}"


def check_arguments(function: str, parameters: Mapping[str, bool], spec: WorkloadSpec) -> dict[str, int]:
    """The arguments to call a user's function with. `parameters` says of each of its own whether it is required."""
    given = {name: getattr(spec, name) for name in SIZE_FIELDS if getattr(spec, name) is not None}
    for name in (name for name in given if name not in parameters):
        raise InputError(
            f"{_flag(name)} does not apply to {function}, which has no parameter {name}. Add one, or leave it out."
        )
    if needed := [name for name, required in parameters.items() if required and name not in given]:
        cure = "Give them defaults, or add a function that passes them."
        if all(name in SIZE_FIELDS for name in needed):
            cure = f"Give {' and '.join(map(_flag, needed))}."
        raise InputError(f"{function} needs arguments ({', '.join(needed)}). {cure}")
    return given


def parameters_of(function: Callable[..., object]) -> dict[str, bool]:
    """For `check_arguments`. None is required behind a decorator, which may supply it."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have no signature.
        return {}
    return {
        name: each.default is each.empty and not hasattr(function, "__wrapped__")
        for name, each in parameters.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _parse(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise InputError(f"{path}{line} is not valid Python: {error.msg}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid Python: {error}.") from error


def _top_level(tree: ast.Module) -> Iterator[ast.AST]:
    """Every node that runs in the module's own scope, those under `if` and `try` included."""
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _SCOPES):
            pending.extend(reversed(list(ast.iter_child_nodes(node))))


def _names_bound_by(node: ast.AST) -> tuple[str, ...]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return (name,)
        case ast.Name(id=name, ctx=ast.Store()):
            return (name,)
        case ast.alias(name=name, asname=alias):
            return (alias or name,)
    return ()


def _may_bind_unseen(tree: ast.Module, function: str) -> bool:
    """Whether the file makes names in a way that only running it would show."""
    for node in ast.walk(tree):
        match node:
            case ast.alias(name="*"):
                return True
            case ast.Global(names=names) if function in names:
                return True
            case ast.Call(func=ast.Name(id=called)) if called in _DYNAMIC_CALLS:
                return True
    return any("__getattr__" in _names_bound_by(node) for node in _top_level(tree))


def _parameters(function: ast.FunctionDef) -> dict[str, bool]:
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    required = len(positional) - len(arguments.defaults)
    named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return {each.arg: place < required for place, each in enumerate(positional)} | {
        each.arg: default is None for each, default in named
    }

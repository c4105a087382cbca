"""Checks `FILE.py:FUNCTION` by reading the file, never by running it."""

import ast
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from workbench.errors import InputError, did_you_mean
from workbench.inputs.catalog.names import split_file_model

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_DYNAMIC_CALLS = {"globals", "locals", "vars", "exec", "setattr"}


def check_model_file(model: str) -> str:
    """Return the model with its path made absolute, or refuse it."""
    given, function = split_file_model(model)
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not os.path.isfile(path):
        raise InputError(f"There is no file {path}. Give the model as FILE.py:FUNCTION.")
    tree = _parse(path)
    functions = {node.name: node for node in _top_level(tree) if isinstance(node, ast.FunctionDef)}
    public = ", ".join(name for name in functions if not name.startswith("_"))
    listing = f" It defines: {public}." if public else ""
    if not function:
        raise InputError(f"Name the function that builds the model, as in {given}:FUNCTION.{listing}")

    bindings = [node for node in _top_level(tree) if function in _names_bound_by(node)]
    if not function.isidentifier() or not (bindings or _may_bind_unseen(tree, function)):
        raise InputError(f"{path} has no function '{function}'.{did_you_mean(function, functions) or listing}")
    if len(bindings) == 1 and function in functions and (needed := _required_arguments(functions[function])):
        raise InputError(
            f"{function}() in {path} needs arguments ({', '.join(needed)}), but is called with none. "
            "Give them defaults, or add a function that passes them."
        )
    return f"{path}:{function}"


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


def _required_arguments(function: ast.FunctionDef) -> list[str]:
    if function.decorator_list:  # A decorator may supply them.
        return []
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    needed = positional[: len(positional) - len(arguments.defaults)]
    needed += [name for name, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if not default]
    return [argument.arg for argument in needed]

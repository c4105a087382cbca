"""Whose code a line is, and what it does."""

import ast
import dis
import linecache
import sys
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType

import onnxruntime
import torch

from workbench.engine.backends import ort

_ENGINE = Path(ort.__file__).parents[2]
_OURS = _ENGINE / "backends", _ENGINE / "parity", _ENGINE / "worker", _ENGINE / "frameworks"
_FOLDERS = Path(torch.__file__).parent, Path(onnxruntime.__file__).parent, *_OURS
MACHINERY = tuple(f"{folder}/" for folder in _FOLDERS)
"""The folders of the code that runs a model, and is no part of it."""
_PYTHON = (f"{sysconfig.get_path('stdlib')}/", "<frozen")
_ONLY_REPORTS = {"print", "warn", "warning", "warning_once", "info", "debug", "error", "_check", "_assert"}


def in_library(file: str) -> bool:
    """Whether the file belongs to an installed package."""
    return "/site-packages/" in file or "/dist-packages/" in file


def is_users(file: str) -> bool:
    """Whether the file is one that the user can be expected to edit."""
    return not (in_library(file) or file.startswith(MACHINERY + _PYTHON))


def is_users_class(kind: type) -> bool:
    """Whether the class is defined in such a file."""
    methods = (value for value in vars(kind).values() if isinstance(value, FunctionType))
    files = {method.__code__.co_filename for method in methods} - {"<string>"}
    if own := [file for file in files if not file.startswith(_PYTHON)]:
        return any(map(is_users, own))
    module = sys.modules.get(kind.__module__)  # A dataclass may have no method of its own.
    return kind.__module__ == "__main__" or is_users(getattr(module, "__file__", None) or "<frozen")


def uses(code: CodeType, *opnames: str) -> Iterator[tuple[str, int]]:
    """Yield each name in the code and in what is nested in it, with its line; with `opnames`, only those so used."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from uses(instruction.argval, *opnames)
        elif isinstance(instruction.argval, str) and instruction.opname in (opnames or dis.opname):
            yield instruction.argval, (instruction.positions and instruction.positions.lineno) or code.co_firstlineno


def only_validates(file: str, line: int) -> bool:
    """Whether all that this line decides is an error or a message, which leaves the training as it is."""
    return line in _validating_lines("".join(linecache.getlines(file)))


@lru_cache(maxsize=16)
def _validating_lines(text: str) -> frozenset[int]:
    try:
        statements = ast.walk(ast.parse(text))
    except SyntaxError:  # a notebook's cell, or a file that was edited meanwhile
        return frozenset()
    checks: list[ast.stmt | ast.expr] = []
    for node in statements:
        if isinstance(node, ast.If) and (_raises(node.body) or _raises(node.orelse) or _reports(node)):
            checks.append(node.test)
        elif isinstance(node, ast.Assert | ast.Expr) and _reports(node):
            checks.append(node)
    return frozenset(line for node in checks for line in range(node.lineno, (node.end_lineno or node.lineno) + 1))


def _raises(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Raise)


def _reports(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(body=body, orelse=orelse):
            return all(map(_reports, body + orelse))
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name in _ONLY_REPORTS
    return isinstance(statement, ast.Raise | ast.Assert | ast.Pass)

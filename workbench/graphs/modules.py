"""Which PyTorch module a node came from."""

import re
from collections.abc import Iterable
from itertools import groupby

from workbench.graphs.model import Graph

_WRAPPERS = re.compile(r"^(?:(?:_flattened_module|_original_module)(?:\.|$))+")


def module_of(node_name: str) -> str:
    """The dotted module name in an exported node's name; empty if it holds none."""
    parts = node_name.split("/")[1:]
    cut = next((i for i, part in enumerate(parts) if "_Grad" in part), len(parts) - 1)
    path: list[str] = []
    for part in parts[:cut]:
        if path and part.startswith(f"{path[-1]}."):
            path.pop()
        path.append(part)
    return _WRAPPERS.sub("", ".".join(path))


def assign_modules(graph: Graph) -> None:
    for vertex in graph.nodes:
        vertex.module = module_of(vertex.name)


def layer_pattern(module: str) -> str:
    """The name with `*` for each layer number, and so equal for the same part of every layer."""
    return ".".join("*" if part.isdecimal() else part for part in module.split("."))


def fold_layers(modules: Iterable[str]) -> str:
    """One name for modules that share a `layer_pattern`: `encoder.layer.{0–3,5}.output`."""
    columns = [set(parts) for parts in zip(*(module.split(".") for module in modules), strict=True)]
    return ".".join(parts.pop() if len(parts) == 1 else _ranges(sorted(map(int, parts))) for parts in columns)


def _ranges(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda item: item[1] - item[0])]
    shown = [str(run[0]) if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in runs]
    return "{" + ",".join(shown if len(shown) <= 6 else [*shown[:3], "…", shown[-1]]) + "}"

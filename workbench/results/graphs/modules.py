"""Which PyTorch module a node came from."""

import re
from collections.abc import Iterable
from itertools import groupby

from workbench.results.graphs.model import Graph, Vertex

_WRAPPERS = re.compile(r"^(?:(?:_flattened_module|_original_module|_orig_mod)(?:\.|$))+")
# ORT names a new node after the one that it replaces or differentiates, and appends to that name.
_ORT_SUFFIX = re.compile(r"_Grad/|/[A-Z]\w*/(?=/|$|_Grad|_recompute|_token)")
_REPEATED_CALL = re.compile(r"_\d+$")


def module_of(node_name: str) -> str:
    """The module that a node's name points to, dotted as in the user's model; empty if there is none.

    `/_original_module/encoder/layer.0/dense/MatMul_Grad/Gemm_5` gives `encoder.layer.0.dense`.
    """
    return _scope(node_name) or ""


def _scope(name: str) -> str | None:
    """`None` for a name with no scope, as opposed to one in the model's outermost `forward`."""
    parts = _ORT_SUFFIX.split(name, maxsplit=1)[0].split("/")
    if len(parts) == 1:
        return None
    path: list[str] = []
    for part in filter(None, parts[1:-1]):
        # The exporter repeats a container's name in its children's: `layers/layers.0`.
        if path and part.startswith(f"{path[-1]}."):
            path.pop()
        path.append(part)
    return _WRAPPERS.sub("", ".".join(path))


def _owner(weight: Vertex) -> str | None:
    owner, dot, _ = weight.name.rpartition(".")
    is_parameter = weight.kind != "node" and dot and "/" not in owner and not weight.name.rpartition(".")[2].isdigit()
    return _WRAPPERS.sub("", owner) if is_parameter else None


def assign_modules(graph: Graph) -> None:
    """Give every node a module: from its name, else its output's name, its weights' names, or its neighbours."""
    vertices = graph.vertices
    by_name: dict[str, str | None] = {}
    found: list[str | None] = []
    for vertex in vertices:
        module = None
        if vertex.kind == "node":
            origin, gradient, _ = vertex.name.partition("_Grad/")
            clues = (
                vertex.module or None,
                "" if vertex.op == "YieldOp" else _scope(vertex.name),
                # A gradient's output is named after an earlier node's, so only the forward node tells.
                by_name.get(origin) if gradient else _scope(vertex.result),
                *(_owner(vertices[edge.source]) for edge in vertex.inputs),
            )
            module = by_name[vertex.name] = next((clue for clue in clues if clue is not None), None)
        found.append(module)
    nodes = [index for index, vertex in enumerate(vertices) if vertex.kind == "node"]
    for order, downstream in ((nodes[::-1], True), (nodes, False)):
        for index in order:
            if found[index] is None:
                edges = graph.consumers[index] if downstream else vertices[index].inputs
                found[index] = next((found[e.source] for e in edges if found[e.source] is not None), None)

    real = _with_parents(filter(None, map(_owner, vertices)))
    seen = _with_parents(filter(None, found))
    names = {module: _first_call(module, seen, real) for module in seen}
    for index in nodes:
        vertices[index].module = names.get(found[index] or "", "")


def _with_parents(modules: Iterable[str]) -> set[str]:
    paths = [module.split(".") for module in set(modules)]
    return {".".join(path[:length]) for path in paths for length in range(1, len(path) + 1)}


def _first_call(module: str, seen: set[str], real: set[str]) -> str:
    """The exporter calls a module's second call `relu_1`. A module that owns weights under that name really has it."""
    parent, _, name = module.rpartition(".")
    first = _REPEATED_CALL.sub("", module)
    if module not in real and first in seen:
        name = first.rpartition(".")[2]
    return f"{_first_call(parent, seen, real)}.{name}" if parent else name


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

"""Which PyTorch module a node came from."""

import re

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

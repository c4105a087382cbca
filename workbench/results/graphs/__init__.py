"""Loads, summarises and compares ONNX graphs, and reads what ONNX Runtime reports about them."""

import os

from workbench.results.graphs.families import operator_family
from workbench.results.graphs.graph_diff import GraphDiff, diff
from workbench.results.graphs.model import Graph
from workbench.results.graphs.modules import module_of
from workbench.results.graphs.ort_profile import read_ort_profile
from workbench.results.graphs.plan_table import recompute_plans
from workbench.results.graphs.summary import summarize

__all__ = [
    "Graph",
    "GraphDiff",
    "diff",
    "load",
    "module_of",
    "operator_family",
    "read_ort_profile",
    "recompute_plans",
    "summarize",
]


def load(path: str | os.PathLike[str]) -> Graph:
    """Read the graph of an `.onnx` file. Raises `InputError` if it is missing, not ONNX, or cut short."""
    from workbench.results.graphs import onnx_file  # A comparison without `ort` runs without onnx.

    return onnx_file.load(path)

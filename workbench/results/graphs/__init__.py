"""Loads, summarises and compares ONNX graphs, and reads what ONNX Runtime reports about them."""

from workbench.results.graphs.families import operator_family
from workbench.results.graphs.graph_diff import GraphDiff, diff
from workbench.results.graphs.model import Graph
from workbench.results.graphs.modules import module_of
from workbench.results.graphs.onnx_file import load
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

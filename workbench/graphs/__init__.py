"""Loads, summarises and compares ONNX graphs, and reads what ONNX Runtime reports about them."""

from workbench.graphs.comparing import GraphDiff, diff
from workbench.graphs.families import operator_family
from workbench.graphs.loading import load
from workbench.graphs.model import Graph
from workbench.graphs.modules import module_of
from workbench.graphs.ort_profile import read_ort_profile
from workbench.graphs.recompute import recompute_plans
from workbench.graphs.summary import summarize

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

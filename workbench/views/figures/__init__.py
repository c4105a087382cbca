"""Plotly figures. Each gives `None` when there is nothing to draw.

Their backgrounds are transparent and their text a middle grey, so they suit any page. Inside an element of class
`ow-plot`, the stylesheet of `sections` gives the text the page's own colour.
"""

from workbench.views.figures.loss import live_loss, loss_by_step, loss_by_time
from workbench.views.figures.memory import memory_peaks, memory_timeline, speed_against_memory
from workbench.views.figures.search import frontier, sweep_curve
from workbench.views.figures.speed import live_throughput, operator_families, step_split, step_times, throughput

__all__ = [
    "frontier",
    "live_loss",
    "live_throughput",
    "loss_by_step",
    "loss_by_time",
    "memory_peaks",
    "memory_timeline",
    "operator_families",
    "speed_against_memory",
    "step_split",
    "step_times",
    "sweep_curve",
    "throughput",
]

"""Plotly figures. Each gives `None` when there is nothing to draw.

Their backgrounds are transparent and their text a middle grey, so they suit any page. Inside an element of class
`ow-plot`, the stylesheet of `sections` gives the text the page's own colour.
"""

from workbench.ui.views.plots.loss import live_loss, loss_by_step, loss_by_time
from workbench.ui.views.plots.memory import memory_peaks, memory_timeline, speed_against_memory
from workbench.ui.views.plots.search import frontier, sweep_curve
from workbench.ui.views.plots.speed import live_throughput, operator_families, step_split, step_times, throughput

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

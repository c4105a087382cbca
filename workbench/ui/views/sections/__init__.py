"""The parts of a result as HTML fragments that need no script. Each is empty when it has nothing to say.

A page includes `CSS` once.
"""

from workbench.ui.views.markup import CSS
from workbench.ui.views.sections.circumstances import environment, logs, method, reproduce, workload
from workbench.ui.views.sections.details import candidates, left_to_pytorch, memory, parity
from workbench.ui.views.sections.graph_tables import graph_diff, graphs, recompute_plans
from workbench.ui.views.sections.profiles import operators
from workbench.ui.views.sections.searches import ranked_switches, swept
from workbench.ui.views.sections.verdict import (
    advice,
    findings,
    grounds,
    header,
    notice,
    pairs,
    progress,
    recommendation,
    summary,
)

__all__ = [
    "CSS",
    "advice",
    "candidates",
    "environment",
    "findings",
    "graph_diff",
    "graphs",
    "grounds",
    "header",
    "left_to_pytorch",
    "logs",
    "memory",
    "method",
    "notice",
    "operators",
    "pairs",
    "parity",
    "progress",
    "ranked_switches",
    "recommendation",
    "recompute_plans",
    "reproduce",
    "summary",
    "swept",
    "workload",
]

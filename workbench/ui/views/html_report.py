"""A comparison as one HTML file that opens offline, and as a notebook's output."""

import base64
import hashlib
import json

from plotly.offline import get_plotlyjs

from workbench.results.analysis import Analysis
from workbench.ui.views import facts, sections
from workbench.ui.views.chapters import EVIDENCE
from workbench.ui.views.graph_choices import telling_pairs
from workbench.ui.views.markup import asset, render
from workbench.ui.views.palette import badges

_DRAWN_REGIONS = 36
"""For all the diffs of a report together."""


def page(analysis: Analysis) -> str:
    chapters = [
        (chapter.title, [json.loads(figure.to_json()) for figure in chapter.draw(analysis)], chapter.write(analysis))
        for chapter in EVIDENCE
    ]
    texts = {
        "Graphs": sections.graphs(analysis),
        "Graph diff": _diffs(analysis),
        "Recompute": sections.recompute_plans(analysis),
        "Workload": sections.workload(analysis),
        "Method": sections.method(analysis),
        "Environment": sections.environment(analysis),
        "Reproduce": sections.reproduce(analysis),
        "Logs": sections.logs(analysis),
    }
    chapters += [(title, [], text) for title, text in texts.items()]
    chapters = [chapter for chapter in chapters if any(chapter[1:])]
    scripts = [get_plotlyjs()] if any(plots for _, plots, _ in chapters) else []
    scripts += [asset("report.js"), asset("copy.js")]
    advice = sections.advice(analysis, analysis.recommendation.for_others(), badges(analysis))
    return render(
        "report.html",
        title=analysis.label or facts.title(analysis.record),
        css=asset("report.css") + sections.CSS,
        header=sections.header(analysis),
        verdict=advice + sections.grounds(analysis),
        chapters=chapters,
        scripts=scripts,
        digests=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    )


def notebook_html(analysis: Analysis) -> str:
    """The verdict and the table, with the evidence folded away. It holds no script, so it shows wherever HTML does."""
    folded = {
        "Search": sections.ranked_switches(analysis) + sections.candidates(analysis),
        "Parity": sections.parity(analysis),
        "Memory": sections.memory(analysis),
        "Operators": sections.left_to_pytorch(analysis) + sections.operators(analysis),
        "Graphs": sections.graphs(analysis),
        "Workload and environment": sections.workload(analysis) + sections.environment(analysis),
        "Reproduce": sections.reproduce(analysis),
    }
    verdict = sections.header(analysis) + sections.recommendation(analysis, in_python=True) + sections.grounds(analysis)
    return render("notebook.html", css=sections.CSS, verdict=verdict, folded=folded)


def _diffs(analysis: Analysis) -> str:
    pairs = telling_pairs(analysis)
    regions = min(12, _DRAWN_REGIONS // max(len(pairs), 1))
    diffs = [
        (before.label, after.label, sections.graph_diff(before.path, after.path, before.label, after.label, regions))
        for before, after in pairs
    ]
    return render("diffs.html", diffs=diffs).strip()

"""What a reader sees first: what ran, what came out, or how far it has got."""

from collections.abc import Sequence

from workbench.results.analysis import Analysis, repair
from workbench.results.analysis.schema import Finding, Recommendation
from workbench.runner import Progress
from workbench.ui.views import facts, pairs_table
from workbench.ui.views.markup import fragment
from workbench.ui.views.palette import Badge, badges
from workbench.ui.views.so_far import so_far
from workbench.ui.views.summary_table import summary_table
from workbench.ui.views.tables import Tone

_KINDS: dict[str, tuple[str, Tone]] = {
    "problem": ("Problem", "bad"),
    "result": ("Results", ""),
    "warning": ("Caution", "warn"),
    "insight": ("Why", ""),
    "next": ("Try next", ""),
}


def header(analysis: Analysis) -> str:
    what = facts.title(analysis.record)
    return fragment(
        "header", analysis.label or what, analysis.label and what, facts.chips(analysis.record), facts.stamp(analysis)
    )


def grounds(analysis: Analysis) -> str:
    """What follows the recommendation: any problems, the figures, and then what they mean."""
    problems = [finding for finding in analysis.findings if finding.kind == "problem"]
    others = analysis.findings[len(problems) :]
    return _listed(analysis, problems) + summary(analysis) + _listed(analysis, others) + pairs(analysis)


def recommendation(analysis: Analysis) -> str:
    return advice(analysis, analysis.recommendation, badges(analysis))


def advice(analysis: Analysis, found: Recommendation, named: Sequence[Badge]) -> str:
    """A recommendation that rests on this comparison. The variants that it names take their colours from `named`."""
    tone: Tone = "bad" if any(map(repair.has_fault, analysis.variants)) else ""
    if found.variant and not analysis.record.experiment.variants[analysis.index(found.variant)].is_plain:
        tone = "good"
    decision, stop, rest = found.advice.partition(". ")
    return fragment("recommendation", decision + stop.strip(), rest, found.paste, tone, named)


def summary(analysis: Analysis) -> str:
    return fragment("tables", [summary_table(analysis)], facts.reuse(analysis))


def pairs(analysis: Analysis) -> str:
    table = pairs_table.pairs_table(analysis)
    return fragment("titled", pairs_table.TITLE, pairs_table.CAPTION, table) if table else ""


def notice(text: str, tone: Tone = "bad") -> str:
    return fragment("notice", text, tone) if text else ""


def progress(progress: Progress) -> str:
    seconds = progress.seconds_left
    left = "" if seconds is None else f"up to about {_duration(seconds)} left"
    rows = [
        (Badge(index, variant.name), variant, known)
        for index, (variant, known) in enumerate(zip(progress.variants, so_far(progress), strict=True))
    ]
    return fragment(
        "progress",
        progress.activity,
        left,
        min(max(progress.fraction, 0), 1),
        rows,
        progress.analysis and facts.reuse(progress.analysis),
    )


def _listed(analysis: Analysis, findings: list[Finding]) -> str:
    listed = [(finding.text, _KINDS[finding.kind]) for finding in findings]
    return fragment("findings", listed, badges(analysis)) if listed else ""


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"

"""What a reader sees first: what ran, what came out, or how far it has got."""

from workbench.results.analysis import Analysis
from workbench.runner import Progress
from workbench.ui.views import facts
from workbench.ui.views.palette import Look, looks
from workbench.ui.views.rendering import fragment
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


def findings(analysis: Analysis) -> str:
    if not analysis.findings:
        return ""
    first, *others = analysis.findings
    tone = _KINDS[first.kind][1]
    if first.kind == "result":
        speedup = next((v.speedup for v in analysis.variants if v.name == first.variant), None)
        tone = "good" if speedup and speedup.verdict == "faster" else ""
    verdict, stop, rest = first.text.partition(". ")
    listed = [(finding.text, _KINDS[finding.kind]) for finding in others]
    return fragment("findings", verdict + stop.strip(), rest, tone, listed, looks(analysis))


def summary(analysis: Analysis) -> str:
    return fragment("tables", [summary_table(analysis)])


def notice(text: str, tone: Tone = "bad") -> str:
    return fragment("notice", text, tone) if text else ""


def progress(progress: Progress) -> str:
    seconds = progress.seconds_left
    left = "" if seconds is None else f"up to about {_duration(seconds)} left"
    rows = [(Look(index, variant.name), variant) for index, variant in enumerate(progress.variants)]
    return fragment("progress", progress.activity, left, min(max(progress.fraction, 0), 1), rows)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"

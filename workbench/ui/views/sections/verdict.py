"""What a reader sees first: what ran, what came out, or how far it has got."""

from collections.abc import Sequence

from workbench.results.analysis import Analysis, repair, speeds
from workbench.results.analysis.schema import Finding, Recommendation
from workbench.runner import Progress
from workbench.ui.views import facts, pairs_table
from workbench.ui.views.markup import fragment
from workbench.ui.views.palette import Badge, badges, live_badges
from workbench.ui.views.so_far import so_far, time_left
from workbench.ui.views.summary_table import DETAILS, details_table, summary_table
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
    """What follows the recommendation: any problems, the figures and what they mean. All else is folded."""
    shown = [finding for finding in analysis.findings if not finding.folded]
    folded = [finding for finding in analysis.findings if finding.folded]
    problems = [finding for finding in shown if finding.kind == "problem"]
    named = badges(analysis)
    rest = {
        facts.more_findings(folded): findings(folded, named),
        DETAILS: fragment("tables", [details_table(analysis)], facts.reuse(analysis)),
        pairs_table.TITLE: pairs(analysis),
    }
    beside = fragment("beside", summary(analysis), len(named), findings(shown[len(problems) :], named))
    return findings(problems, named) + beside + fragment("folded", rest)


def recommendation(analysis: Analysis, in_python: bool = False) -> str:
    found = analysis.recommendation
    return advice(analysis, found.in_python() if in_python else found, badges(analysis))


def advice(analysis: Analysis, found: Recommendation, named: Sequence[Badge]) -> str:
    """A recommendation that rests on this comparison. The variants that it names take their colours from `named`."""
    tone: Tone = "bad" if any(variant.status in repair.OUTCOMES for variant in analysis.variants) else ""
    if found.variant and not analysis.record.experiment.variants[analysis.index(found.variant)].is_plain:
        tone = "warn" if speeds.is_unchecked(analysis.variants[analysis.index(found.variant)]) else "good"
    return _lead(found.warning, "", "bad", named) + _lead(found.advice, found.paste, tone, named)


def _lead(text: str, paste: str, tone: Tone, named: Sequence[Badge]) -> str:
    first, stop, rest = text.partition(". ")
    return fragment("lead", first + stop.strip(), rest, paste, tone, named) if text else ""


def findings(found: Sequence[Finding], named: Sequence[Badge]) -> str:
    return fragment("findings", [(finding.text, _KINDS[finding.kind]) for finding in found], named) if found else ""


def summary(analysis: Analysis) -> str:
    return fragment("tables", [summary_table(analysis)])


def pairs(analysis: Analysis) -> str:
    table = pairs_table.pairs_table(analysis)
    return fragment("tables", [table], pairs_table.CAPTION) if table else ""


def notice(text: str, tone: Tone = "bad") -> str:
    return fragment("notice", text, tone) if text else ""


def progress(progress: Progress) -> str:
    rows = list(zip(live_badges(progress), progress.variants, so_far(progress), strict=True))
    return fragment(
        "progress",
        progress.activity,
        time_left(progress),
        min(max(progress.fraction, 0), 1),
        rows,
        progress.analysis and facts.reuse(progress.analysis),
    )

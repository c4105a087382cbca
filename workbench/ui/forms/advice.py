"""What the scoreboard recommends. Its rows come from several runs, and the newest need not hold the best of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from workbench.results.analysis import Analysis, gains, speeds
from workbench.results.analysis.recommendation import recommend, use_over, with_warning
from workbench.results.analysis.schema import Recommendation, Speedup
from workbench.ui.forms.draft import DraftVariant
from workbench.ui.forms.follow_ups import FollowUp, follow_ups
from workbench.ui.views import sections
from workbench.ui.views.palette import Badge
from workbench.ui.views.scores import Measured


@dataclass(frozen=True)
class Advice:
    analysis: Analysis
    """The run that the follow-ups go on from."""
    recommendation: Recommendation
    html: str
    follow_ups: list[FollowUp]

    @classmethod
    def of(cls, analysis: Analysis) -> "Advice":
        """For one comparison alone."""
        return cls(analysis, analysis.recommendation, sections.recommendation(analysis), follow_ups(analysis))


class _Rival(NamedTuple):
    own: Measured
    baseline: Measured
    speedup: Speedup


def advise(latest: Analysis, rows: Sequence[tuple[Badge, Measured]], baseline: DraftVariant) -> Advice:
    """`rows` has the measurement that each row shows, of the runs that have ended."""
    earlier = [own for _, own in rows if own.analysis is not latest]
    tried = [own.asked for own in earlier if own.result.step_ms or own.has_fault]
    found, source = recommend(latest.record, latest.variants, latest.pairs, tried), latest
    chosen = Measured(latest, latest.index(found.variant)) if found.variant else None
    if chosen and (better := _better_than(chosen, earlier, baseline)):
        found, source = _use_instead(better, chosen), better.own.analysis
    badges = [replace(badge, name=own.result.name) for badge, own in rows]
    # The rows hold the figures, but neither whose gain they are nor what disturbed them.
    notes = list(gains.findings(latest.record, latest.variants, latest.pairs))
    notes = [finding for finding in notes if finding.kind == "result"]
    notes += [finding for finding in latest.findings if finding.text in latest.record.notes]
    html = sections.advice(source, found, badges) + sections.findings(notes, badges)
    return Advice(latest, found, html, follow_ups(latest, found))


def _better_than(chosen: Measured, earlier: Sequence[Measured], baseline: DraftVariant) -> _Rival | None:
    search = chosen.analysis.record.search
    if search and (search.goal == "memory" or search.memory_cap_bytes):  # Speed alone was not the question.
        return None
    to_beat = _against(chosen, baseline)
    ratio_to_beat = 1 if baseline.runs_like(chosen.asked) else to_beat.speedup.ratio if to_beat else None

    def beats(rival: _Rival) -> bool:
        if direct := _against(rival.own, _like(chosen)):
            return direct.speedup.verdict == "faster" or _won_its_run(rival)
        return rival.speedup.verdict == "faster" and ratio_to_beat is not None and rival.speedup.ratio > ratio_to_beat

    rivals = (_against(own, baseline) for own in earlier if not speeds.is_unchecked(own.result))
    better = [rival for rival in rivals if rival and not _like(chosen).runs_like(rival.own.asked) and beats(rival)]
    if (fastest := max(better, key=lambda rival: rival.speedup.ratio, default=None)) is None:
        return None
    # Among its own variants, a run has also weighed memory and the number of switches.
    return next((r for r in better if r.own.analysis is fastest.own.analysis and _won_its_run(r)), fastest)


def _use_instead(rival: _Rival, chosen: Measured) -> Recommendation:
    found = use_over(rival.own.analysis.record, rival.own.result, rival.baseline.result, rival.speedup)
    source = "That is from an earlier run."
    if not rival.own.beside(_like(chosen).runs_like):
        source += f" It has not been timed beside {chosen.result.name}, the best of the newest run."
    return with_warning(found.model_copy(update={"advice": f"{found.advice} {source}"}), chosen.analysis.variants)


def _against(own: Measured, variant: DraftVariant) -> _Rival | None:
    """Nothing unless the two were timed together, and trained the same model."""
    other = own.beside(variant.runs_like)
    speedup = other and speeds.between(own.analysis.pairs, other.result, own.result)
    return _Rival(own, other, speedup) if other and speedup else None


def _won_its_run(rival: _Rival) -> bool:
    return rival.own.analysis.recommendation.variant == rival.own.result.name


def _like(measured: Measured) -> DraftVariant:
    return DraftVariant(measured.asked.backend, measured.asked.switches)

"""What the scoreboard recommends. Its rows come from several runs, and the newest need not hold the best of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from workbench.results.analysis import Analysis, gains, speeds
from workbench.results.analysis.recommendation import recommend, use_over, with_warning
from workbench.results.analysis.schema import Finding, Pair, Recommendation, Speedup
from workbench.ui.forms.draft import DraftVariant
from workbench.ui.forms.follow_ups import FollowUp, follow_ups
from workbench.ui.forms.measurements import Measurements
from workbench.ui.views import palette, sections
from workbench.ui.views.palette import Badge
from workbench.ui.views.scores import Measured


@dataclass(frozen=True)
class Advice:
    analysis: Analysis
    """The run that the follow-ups go on from."""
    recommendation: Recommendation
    follow_ups: list[FollowUp]
    source: Analysis
    """The run that the recommendation rests on."""
    badges: Sequence[Badge]
    notes: Sequence[Finding] = ()

    @classmethod
    def of(cls, analysis: Analysis) -> "Advice":
        """For one comparison alone."""
        return cls(analysis, analysis.recommendation, follow_ups(analysis), analysis, palette.badges(analysis))

    def html(self, in_python: bool = False) -> str:
        found = self.recommendation.in_python() if in_python else self.recommendation
        return sections.advice(self.source, found, self.badges) + sections.findings(self.notes, self.badges)


class _Rival(NamedTuple):
    own: Measured
    baseline: Measured
    speedup: Speedup


def advise(latest: Analysis, known: Measurements, rows: Sequence[tuple[Badge, DraftVariant]]) -> Advice:
    """That of the newest result, on the best evidence for its variants, unless a row that it lacks is better."""
    baseline, asked = rows[0][1], latest.record.experiment.variants
    measured = [(badge, variant, own) for badge, variant in rows if (own := known.standing(variant))]
    earlier = [own for _, variant, own in measured if not any(map(variant.runs_like, asked))]
    tried = [own.asked for own in earlier if own.result.step_ms or own.has_fault]
    pooled = _with_best_evidence(latest, known)
    found, source = recommend(latest.record, pooled.variants, pooled.pairs, tried), pooled
    # Where the newest result decides nothing, a row has only the baseline to beat.
    fallback = next((place for place, variant in enumerate(asked) if baseline.runs_like(variant)), None)
    place = latest.index(found.variant) if found.variant else fallback
    if place is not None and (better := _better_than(Measured(pooled, place), earlier, baseline, known)):
        found, source = _use_instead(better, Measured(pooled, place), known), better.own.analysis
    badges = [replace(badge, name=own.result.name) for badge, _, own in measured]
    # The rows hold the figures, but neither whose gain they are nor what disturbed them.
    notes = [each for each in gains.findings(latest.record, pooled.variants, pooled.pairs) if each.kind == "result"]
    notes += [finding for finding in latest.findings if finding.text in latest.record.notes]
    return Advice(latest, found, follow_ups(pooled, found), source, badges, notes)


def _with_best_evidence(latest: Analysis, known: Measurements) -> Analysis:
    """The same comparison, with each verdict and each ratio taken from the run that the rows take it from."""
    own = [Measured(latest, index) for index in range(len(latest.variants))]
    pooled = Analysis(latest.record, latest.folder, latest.label)
    pooled.findings, pooled.pairs = latest.findings, []
    pooled.variants = [
        (known.standing(_like(each)) or each).result.model_copy(update={"name": each.result.name}) for each in own
    ]
    sound = [each for each in own if not Measured(pooled, each.index).has_fault]
    for first, second in combinations(sound, 2):
        if best := _against(second, _like(first), known):
            figures = best.speedup.model_dump(include=set(Speedup.model_fields))
            pooled.pairs.append(Pair(baseline=first.result.name, variant=second.result.name, **figures))
    return pooled


def _better_than(
    chosen: Measured, earlier: Sequence[Measured], baseline: DraftVariant, known: Measurements
) -> _Rival | None:
    search = chosen.analysis.record.search
    if search and (search.goal == "memory" or search.memory_cap_bytes):  # Speed alone was not the question.
        return None
    to_beat = _against(chosen, baseline, known)
    ratio_to_beat = 1 if baseline.runs_like(chosen.asked) else to_beat.speedup.ratio if to_beat else None

    def beats(rival: _Rival) -> bool:
        if direct := _against(rival.own, _like(chosen), known):
            return direct.speedup.verdict == "faster" or _won_its_run(rival)
        return rival.speedup.verdict == "faster" and ratio_to_beat is not None and rival.speedup.ratio > ratio_to_beat

    sound = (own for own in earlier if not (own.has_fault or speeds.is_unchecked(own.result)))
    better = [rival for own in sound if (rival := _against(own, baseline, known)) and beats(rival)]
    if (fastest := max(better, key=lambda rival: rival.speedup.ratio, default=None)) is None:
        return None
    # Among its own variants, a run has also weighed memory and the number of switches.
    return next((r for r in better if r.own.analysis is fastest.own.analysis and _won_its_run(r)), fastest)


def _use_instead(rival: _Rival, chosen: Measured, known: Measurements) -> Recommendation:
    found = use_over(rival.own.analysis.record, rival.own.result, rival.baseline.result, rival.speedup)
    source = "That is from an earlier run."
    if not known.together(_like(rival.own), _like(chosen)):
        source += f" It has not been timed beside {chosen.result.name}, the best of the newest run."
    found = found.model_copy(update={"advice": f"{found.advice} {source}"})
    return with_warning(found, chosen.analysis.record, chosen.analysis.variants)


def _against(own: Measured, variant: DraftVariant, known: Measurements) -> _Rival | None:
    """Nothing unless the two were timed together, and trained the same model."""
    if (pair := known.together(_like(own), variant)) is None:
        return None
    speedup = speeds.between(pair[0].analysis.pairs, pair[1].result, pair[0].result)
    return _Rival(*pair, speedup) if speedup else None


def _won_its_run(rival: _Rival) -> bool:
    return rival.own.analysis.recommendation.variant == rival.own.result.name


def _like(measured: Measured) -> DraftVariant:
    return DraftVariant(measured.asked.backend, measured.asked.switches)

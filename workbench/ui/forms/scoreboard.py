"""Toggle and see: what the runs so far say of each variant in a draft, and what a flipped switch leads to."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

from workbench.experiment.spec import Experiment
from workbench.experiment.switches import value_text
from workbench.results.analysis import Analysis
from workbench.runner import Progress
from workbench.runner.background import BackgroundRun
from workbench.ui.forms.advice import Advice, advise
from workbench.ui.forms.draft import MAX_DRAFT_VARIANTS, Draft, DraftVariant
from workbench.ui.forms.relevance import idle_switches
from workbench.ui.views import scores
from workbench.ui.views.palette import Badge
from workbench.ui.views.scores import Measured, Score
from workbench.ui.views.tables import Cell


@dataclass(frozen=True)
class Run:
    """A run as it stands at one moment."""

    workload: str
    """`Draft.workload` of the draft that started it."""
    experiment: Experiment
    analysis: Analysis | None
    progress: Progress | None = None
    """Until it has ended."""

    @classmethod
    def of(cls, workload: str, run: BackgroundRun, ended: bool | None = None) -> "Run":
        """`ended` overrules the run's own word, for a caller that has yet to deal with its end."""
        progress = None if (run.done if ended is None else ended) else run.progress
        analysis = progress.analysis if progress else run.result
        return cls(workload, analysis.record.experiment if analysis else run.experiment, analysis, progress)

    def places(self, variant: DraftVariant) -> list[int]:
        return [place for place, asked in enumerate(self.experiment.variants) if variant.runs_like(asked)]


@dataclass(frozen=True)
class Change:
    """The selected variant, while it has not been measured against the one that it came from."""

    text: str
    """What differs: `allow_spinning=false`."""
    origin: str
    """The name of the variant that it came from."""
    to_run: Draft
    """Just the baseline, that origin and the variant."""
    draft: Draft
    """The whole draft, in which the origin has a row if there is room."""


class Scoreboard:
    def __init__(self, draft: Draft, runs: Iterable[Run] = (), shown: Analysis | None = None) -> None:
        """`runs` come oldest first. Those of another workload are passed over. `shown` stands on the same page."""
        self._shown = shown
        self.draft, workload = draft, draft.workload
        self._runs = [run for run in runs if run.workload == workload][::-1]

    @cached_property
    def rows(self) -> list[Score]:
        return [self._row(index) for index in range(len(self.draft.variants))]

    @cached_property
    def badges(self) -> list[Badge]:
        """A variant has the letter and the colour that it has in the run in view. The others get the next free ones."""
        going = (run.experiment for run in self._runs if run.progress and run.progress.id)
        result = self._shown or self.latest
        in_view = next(going, result.record.experiment if result else None)
        asked = in_view.variants if in_view else ()
        free, badges = count(len(asked)), []
        for index, (variant, name) in enumerate(zip(self.draft.variants, self.draft.names, strict=True)):
            places = [at for at, other in enumerate(asked) if variant.runs_like(other)][self._equals_before(index) :]
            badges.append(Badge(places[0] if places else next(free), name))
        return badges

    @property
    def latest(self) -> Analysis | None:
        """The newest result."""
        return next((run.analysis for run in self._runs if run.analysis and not run.progress), None)

    @cached_property
    def advice(self) -> Advice | None:
        """That of the newest result, unless a row from an earlier run is better."""
        if self.latest is None:
            return None
        ended = Scoreboard(self.draft, [run for run in reversed(self._runs) if not run.progress])
        rows = [(badge, own) for index, badge in enumerate(self.badges) if (own := ended._in_row(index))]
        return advise(self.latest, rows, self.draft.variants[0])

    @cached_property
    def idle(self) -> dict[str, str]:
        """A sentence for each switch that cannot matter."""
        return idle_switches(self.draft, [run.analysis.record for run in self._runs if run.analysis])

    def flip(self, name: str, value: Any) -> Draft:
        return self.edit(lambda draft: draft.set_switch(name, value))

    def edit(self, change: Callable[[Draft], Draft]) -> Draft:
        """Change the selected variant's switches. If it has been run, it keeps its row and the change gets another."""
        draft = self.draft
        edited = change(draft)
        if edited == draft:
            return draft
        alike = [place for place, other in enumerate(draft.variants) if other.runs_like(edited.current)]
        if self._was_run(draft.current) and self._equals_before(draft.selected) == 0:
            if alike:
                return draft.select(alike[0])
            return change(draft.duplicate()) if len(draft.variants) < MAX_DRAFT_VARIANTS else edited
        if alike and self._was_run(edited.current) and not draft.current.label and draft.selected:
            return draft.select(alike[0]).remove(draft.selected)  # Flipped back before it was run.
        return edited

    @cached_property
    def change(self) -> Change | None:
        draft, variant = self.draft, self.draft.current
        origin = draft.origin_of(draft.selected)
        if origin is None or variant.problem(draft.device) or origin.problem(draft.device):
            return None
        if any(self._holds(run, variant) and self._holds(run, origin) for run in self._runs):
            return None
        if origin not in draft.variants and len(draft.variants) < MAX_DRAFT_VARIANTS:
            variants, place = list(draft.variants), draft.selected
            draft = replace(draft, variants=(*variants[:place], origin, *variants[place:]), selected=place + 1)
        baseline = [] if draft.variants[0] in (origin, variant) else [draft.variants[0]]
        states = draft.switch_states
        differing = [name for name in states if variant.switches.get(name) != origin.switches.get(name)]
        text = ", ".join(f"{name}={value_text(states[name].value) or 'none'}" for name in differing)
        to_run = replace(draft, variants=(*baseline, origin, variant), selected=0)
        return Change(text, origin.label or origin.text, to_run, draft)

    def _row(self, index: int) -> Score:
        draft, variant = self.draft, self.draft.variants[index]
        origin = draft.origin_of(index)
        score = Score(self.badges[index], stage=self._stage(variant))
        if origin:
            place = draft.variants.index(origin) if origin in draft.variants else None
            score = replace(score, origin=origin.text if place is None else self.badges[place])
        found = list(self._measurements(index))
        if (own := self._in_row(index)) is None:
            return score

        def speed(other: DraftVariant) -> Cell:
            """Only variants that were timed together are compared."""
            cells = (scores.speed(own, beside) for own in found if (beside := own.beside(other.runs_like)))
            return next(filter(None, cells), Cell(note="" if score.stage else "not timed together"))

        with_graph = next((own for own in found if own.graph and origin and own.beside(origin.runs_like)), own)
        before = with_graph.beside(origin.runs_like) if origin else None
        return replace(
            score,
            has_fault=own.has_fault,
            training=scores.training(own),
            speed=scores.baseline(own) if index == 0 else Cell() if own.has_fault else speed(draft.variants[0]),
            origin_speed=speed(origin) if origin and not own.has_fault else Cell(),
            memory=scores.memory(own, own.beside(draft.variants[0].runs_like) if index else None),
            graph=scores.graph(with_graph, before),
            graph_of=with_graph if with_graph.graph else None,
            graph_before=before if before and before.graph else None,
        )

    def _in_row(self, index: int) -> Measured | None:
        """The newest measurement that has something to show."""
        found = list(self._measurements(index))
        return next((own for own in found if own.result.step_ms or own.has_fault), found[0] if found else None)

    def _measurements(self, index: int) -> Iterator[Measured]:
        """The newest first. Of two equal variants, each has its own."""
        equals = self._equals_before(index)
        for run in self._runs:
            if run.analysis and (places := run.places(self.draft.variants[index])[equals:]):
                yield Measured(run.analysis, places[0])

    def _stage(self, variant: DraftVariant) -> str:
        for run in reversed(self._runs):
            if run.progress and (places := run.places(variant)):
                stages = {known.name: known.stage for known in run.progress.variants}
                return stages.get(run.experiment.variants[places[0]].name, "starting" if run.progress.id else "queued")
        return ""

    def _equals_before(self, index: int) -> int:
        return sum(map(self.draft.variants[index].runs_like, self.draft.variants[:index]))

    def _was_run(self, variant: DraftVariant) -> bool:
        return any(self._holds(run, variant) for run in self._runs)

    @staticmethod
    def _holds(run: Run, variant: DraftVariant) -> bool:
        """Whether the run has measured the variant, or is going to."""
        ended = run.analysis.variants if run.analysis else []
        return any(run.progress or (ended and ended[place].status != "cancelled") for place in run.places(variant))

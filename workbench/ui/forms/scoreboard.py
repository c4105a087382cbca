"""Toggle and see: what the runs so far say of each variant in a draft, and what a flipped switch leads to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from workbench.errors import InputError
from workbench.experiment import letters
from workbench.experiment.record import Record
from workbench.experiment.spec import Experiment, Prepared
from workbench.experiment.switches import parse_variant, value_text
from workbench.results.analysis import Analysis
from workbench.results.store import Store
from workbench.runner import Watch
from workbench.runner.background import RunFunction
from workbench.ui.forms.advice import Advice, advise
from workbench.ui.forms.draft import FULL, MAX_DRAFT_VARIANTS, Draft, DraftVariant
from workbench.ui.forms.follow_ups import FollowUp, measure_more
from workbench.ui.forms.measurements import Measurements, Run, changes
from workbench.ui.forms.relevance import idle_switches
from workbench.ui.views import scores
from workbench.ui.views.palette import Badge
from workbench.ui.views.scores import Score
from workbench.ui.views.tables import Cell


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
    def __init__(self, draft: Draft, runs: Iterable[Run] = ()) -> None:
        """`runs` come oldest first. Those of another workload only keep their variants' letters."""
        self.draft, self._all, workload = draft, list(runs)[::-1], draft.workload
        alike = [run for run in self._all if run.workload == workload]
        judged = list(zip(alike, changes(alike), strict=True))
        self._runs = [run for run, why in judged if not why]
        self._outdated = [(run, why) for run, why in judged if why]
        self._measurements = Measurements(self._runs)
        self.out_of_date = {run.analysis.record.id: why for run, why in self._outdated if run.analysis}
        """Why, by the comparison's id."""

    @cached_property
    def rows(self) -> list[Score]:
        return [self._row(index) for index in range(len(self.draft.variants))]

    @cached_property
    def badges(self) -> list[Badge]:
        named = zip(letters.keys_of(self.draft.variants), self.draft.names, strict=True)
        return [Badge(self._letters[key], name) for key, name in named]

    def with_letters(self, experiment: Experiment, runner: RunFunction) -> tuple[Experiment, RunFunction]:
        """What to start, so that its variants have the letters of their rows wherever the result is shown."""
        given = self._letters

        def run(prepared: Prepared, store: Store, watch: Watch) -> Record:
            return runner(replace(prepared, letters=given), store, watch)

        return experiment.model_copy(update={"variants": letters.with_letters(experiment.variants, given)}), run

    @cached_property
    def results(self) -> list[Analysis]:
        """Those that are not out of date, newest first."""
        return [run.analysis for run in self._runs if run.analysis and not run.progress]

    @property
    def latest(self) -> Analysis | None:
        """The newest result. One that was cut short gives way to one that was not."""
        return max(self.results, key=lambda result: result.record.state == "complete", default=None)

    @cached_property
    def advice(self) -> Advice | None:
        if self.latest is None:
            return None
        ended = Measurements([run for run in self._runs if not run.progress])
        return advise(self.latest, ended, list(zip(self.badges, self.draft.variants, strict=True)))

    @cached_property
    def more(self) -> tuple[Analysis, FollowUp] | None:
        """More timing for the selected row, in the comparison that its speed comes from."""
        variant, nth = self.draft.current, self._equals_before(self.draft.selected)
        if (own := self._measurements.standing(variant, nth)) is None or own.has_fault:
            return None
        own, _ = self._measurements.together(variant, self.draft.variants[0], nth) or (own, None)
        offer = measure_more(own.analysis)
        return (own.analysis, offer) if offer else None

    @cached_property
    def afresh(self) -> Draft | None:
        """The selected row, if it has been run, with those that it is compared with."""
        draft = self.draft
        if not any(self.rows[draft.selected].cells) or draft.current.problem(draft.device):
            return None
        origin = draft.origin_of(draft.selected)
        wanted = [0, *([draft.variants.index(origin)] if origin in draft.variants else []), draft.selected]
        return replace(draft, variants=tuple(draft.variants[place] for place in dict.fromkeys(wanted)), selected=0)

    @property
    def ranked(self) -> Analysis | None:
        """The newest result that says which switches matter."""
        return next((each for each in self.results if each.record.search and each.record.search.base), None)

    def with_flip(self, text: str) -> Draft:
        """With a row for one of its variants, selected and ready to be run against the base."""
        search = self.ranked.record.search if self.ranked else None
        if not (search and search.base):
            return self.draft
        variant = DraftVariant(*parse_variant(text), origin=parse_variant(search.base)[1])
        alike = [place for place, row in enumerate(self.draft.variants) if row.runs_like(variant)]
        return self.draft.select(alike[0]) if alike else self.draft.add(variant)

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
            if len(draft.variants) >= MAX_DRAFT_VARIANTS:
                raise InputError(f"This change needs a row of its own. {FULL}")
            return change(draft.duplicate())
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

    @property
    def change_is_next(self) -> bool:
        """Before anything has been run, the whole comparison comes first."""
        return bool(self.change and self._runs)

    @cached_property
    def _letters(self) -> dict[str, int]:
        """A variant keeps the letter that it was run with. Those that were never run get the first free ones."""
        given: dict[str, int] = {}
        for asked in (run.experiment.variants for run in self._all):
            for key, letter in zip(letters.keys_of(asked), letters.letters_of(asked), strict=True):
                if key not in given and letter not in given.values():
                    given[key] = letter
        return letters.extended(given, self.draft.variants)

    def _row(self, index: int) -> Score:
        draft, variant, known = self.draft, self.draft.variants[index], self._measurements
        origin, nth = draft.origin_of(index), self._equals_before(index)
        score = Score(self.badges[index], stage=self._stage(variant))
        if origin:
            place = draft.variants.index(origin) if origin in draft.variants else None
            score = replace(score, origin=origin.text if place is None else self.badges[place])
        if (own := known.standing(variant, nth)) is None:
            measured = ((run, why) for run, why in self._outdated if run.analysis and self._holds(run, variant))
            why = next((why for run, why in measured if run.places(variant)[nth:]), "")
            return replace(score, is_void=True, training=scores.out_of_date(why)) if why else score

        def speed(other: DraftVariant) -> Cell:
            if (theirs := known.standing(other)) and theirs.has_fault:
                return Cell(note=f"not shown: {theirs.result.name} did not train correctly")
            pair = known.together(variant, other, nth)
            return (scores.speed(*pair) if pair else None) or Cell(note="" if score.stage else "not timed together")

        origin_speed = speed(origin) if origin and not own.has_fault else Cell()
        if origin_speed.text and origin == draft.variants[0]:
            origin_speed = Cell(note="its origin is the baseline")
        graphs = (each for each in known.of(variant, nth) if each.graph and origin and each.beside(origin.runs_like))
        with_graph = next(graphs, own)
        before = with_graph.beside(origin.runs_like) if origin else None
        return replace(
            score,
            is_void=own.has_fault,
            training=scores.training(own),
            speed=scores.baseline(own) if index == 0 else Cell() if own.has_fault else speed(draft.variants[0]),
            origin_speed=origin_speed,
            memory=scores.memory(own, own.beside(draft.variants[0].runs_like) if index else None),
            graph=scores.graph(with_graph, before),
            graph_of=with_graph if with_graph.graph else None,
            graph_before=before if before and before.graph else None,
        )

    def _stage(self, variant: DraftVariant) -> str:
        for run in (*reversed(self._runs), *(run for run, _ in self._outdated)):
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

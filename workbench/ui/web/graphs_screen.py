"""Any two stored graphs: their diff, a Netron pane for each, the files, and the recompute plans."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gradio as gr

from workbench.errors import InputError
from workbench.experiment.observations import STAGES, Stage
from workbench.experiment.record import Record
from workbench.experiment.spec import Experiment
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.ui.forms import stored_choices
from workbench.ui.forms.recompute import largest_first, saving, with_plans
from workbench.ui.views import sections
from workbench.ui.views.graph_choices import STAGE_HELP, choices, telling_pair
from workbench.ui.web import downloads
from workbench.ui.web.events import Updates, action, fragment, listen, notice, render, shown_if

_STAGES = [(f"{stage}: {STAGE_HELP[stage]}", str(stage)) for stage in STAGES]
_NOTHING = "Run a comparison with an ort variant, or open one from the history. Only ort variants have graphs."


class Place(NamedTuple):
    """Which graph one side shows."""

    id: str
    variant: int
    stage: Stage


class GraphsScreen:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._drawn_for, self._places = gr.State(), gr.State()
        self._empty = fragment()
        self._sides: list[list[gr.Dropdown]] = []
        with gr.Column(elem_classes="wb-hidden") as self._body:
            with gr.Row(elem_classes="wb-sides"):
                for title in ("Before", "After"):
                    with gr.Column(min_width=320, elem_classes="wb-card", elem_id=title.lower()):
                        fragment(f"<h2>{title}</h2>")
                        comparison = _choice("Comparison", typed=True)
                        with gr.Row(elem_classes=["wb-fields", "wb-two"]):
                            self._sides.append([comparison, _choice("Variant"), _choice("Stage", _STAGES)])
            self._panes = fragment(elem_id="netron")
            self._diff = fragment(elem_id="diff")
            self._plans = fragment(elem_id="plans")
            self._files = fragment(elem_id="graph-files")

    def wire(self, opened: Any, address: Any, run: Callable[[Experiment], Updates], run_outputs: list[Any]) -> None:
        """`address` holds the id of the comparison that the page shows."""
        pickers = [*self._sides[0], *self._sides[1]]
        drawn = [*pickers, self._places, self._panes, self._diff, self._plans, self._files]

        def open_graphs(id: str, drawn_for: str | None) -> Updates:
            listed = stored_choices(self._store)
            if id and id == drawn_for:
                return {side[0]: gr.update(choices=listed) for side in self._sides}
            places = self._first_places(id)
            updates: Updates = {self._body: shown_if(bool(places)), self._drawn_for: id if places else None}
            for side, place in zip(self._sides, places, strict=False):
                updates |= self._point(side, place) | {side[0]: gr.update(value=place.id, choices=listed)}
            return updates | {self._empty: notice("" if places else _NOTHING)} | (self._draw(places) if places else {})

        def choose(before: list[Place] | None, *values: Any) -> Updates:
            chosen = values[:3], values[3:]
            places = [self._nearest(*side) for side in chosen]
            updates = {} if places == before else self._draw(places)
            # An update closes a list that is open, so a picker that is right gets none.
            for index, place in enumerate(places):
                if not before or before[index].id != place.id or chosen[index] != tuple(map(str, place)):
                    updates |= self._point(self._sides[index], place)
            return updates

        def run_plans(event: gr.EventData) -> Updates:
            clicked = action(event)
            id, _, index = clicked["target"].partition("/")
            place = self._nearest(id, index, "execution")
            return run(with_plans(self._store.load(place.id).experiment, place.variant, clicked["value"].split()))

        slow = {"concurrency_id": "graphs", "show_progress": "minimal", "show_progress_on": self._diff}
        listen(
            opened, open_graphs, [address, self._drawn_for], [*drawn, self._body, self._empty, self._drawn_for], **slow
        )
        listen(
            [picker.input for picker in pickers],
            choose,
            [self._places, *pickers],
            drawn,
            trigger_mode="always_last",
            **slow,
        )
        listen(self._plans.click, run_plans, [], run_outputs, trigger_mode="once")

    def _first_places(self, id: str) -> list[Place]:
        try:
            record = self._store.load(id or "latest")
        except InputError:
            return []
        analysis = analyse(record, self._store)
        pair = telling_pair(analysis) or choices(analysis)[:1] * 2
        return [Place(record.id, choice.index, choice.stage) for choice in pair]

    def _nearest(self, id: str | None, variant: Any, stage: Any) -> Place:
        """Another comparison may lack the variant or the stage that was chosen."""
        record = self._store.load(str(id or ""))
        if not (indices := _with_graphs(record)):
            raise InputError(f"Comparison {record.id} has no graphs: no ort variant got as far as its export.")
        index = next((index for index in indices if str(index) == str(variant)), indices[0])
        stages = [known for known in STAGES if known in record.variants[index].graphs]
        return Place(record.id, index, stage if stage in stages else stages[-1])

    def _point(self, side: list[gr.Dropdown], place: Place) -> Updates:
        record = self._store.load(place.id)
        variants = [(record.experiment.variants[index].name, str(index)) for index in _with_graphs(record)]
        return {side[0]: place.id, side[1]: gr.update(value=str(place.variant), choices=variants), side[2]: place.stage}

    def _draw(self, places: list[Place]) -> Updates:
        records, labels = [self._store.load(place.id) for place in places], []
        for place, record in zip(places, records, strict=True):
            origin = f"{place.id} · " if places[0].id != places[1].id else ""
            labels.append(f"{origin}{record.experiment.variants[place.variant].name} · {place.stage}")
        files = [self._store.folder(place.id).graph(place.variant, place.stage) for place in places]
        picture = sections.graph_diff(files[0], files[1], labels[0], labels[1])
        plans = largest_first(records[1].variants[places[1].variant].recompute_plans)
        unique = {record.id: record for record in records}.values()
        return {
            self._places: places,
            self._panes: render("netron", panes=zip(labels, (downloads.pane(*p) for p in places), strict=True)),
            self._diff: f'<section class="wb-card"><h2>What changed</h2>{picture}</section>',
            self._plans: render("plans", record=records[1], index=places[1].variant, plans=plans, saving=saving),
            self._files: render("graph_files", records=unique, stages=STAGES, store=self._store, url=downloads.url),
        }


def _choice(label: str, offered: list[tuple[str, str]] | None = None, typed: bool = False) -> gr.Dropdown:
    return gr.Dropdown(
        offered, label=label, interactive=True, allow_custom_value=typed, filterable=typed, min_width=120
    )


def _with_graphs(record: Record) -> list[int]:
    return [index for index, variant in enumerate(record.variants) if variant.graphs]

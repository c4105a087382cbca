"""Any two stored graphs: what changed, a Netron pane for each, the recompute plans and the files.

All that the screen shows follows from its address, so graphs.js fetches it whole, and the server keeps nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gradio as gr
from fastapi import APIRouter

from workbench.errors import InputError
from workbench.experiment.observations import STAGES
from workbench.experiment.spec import Experiment
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.ui.forms import stored_choices
from workbench.ui.forms.recompute import largest_first, saving, with_plans
from workbench.ui.netron.files import own_file
from workbench.ui.views.graph_changes import GraphChanges
from workbench.ui.views.graph_choices import STAGE_HELP, GraphChoice, choices, first_pair, questions, switch_question
from workbench.ui.web import downloads, lookup
from workbench.ui.web.events import Updates, action, listen, notice, render
from workbench.ui.web.jobs import Jobs

_NOTHING = "Run a comparison with an ort variant to see its graphs here."


class GraphsScreen:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._screen = gr.HTML(
            render("graphs", css=own_file("explorer.css")),
            js_on_load="workbench.graphs(element); workbench.listen(element, trigger)",
            apply_default_css=False,
        )

    def wire(self, run: Callable[[Experiment], Updates], run_outputs: list[Any]) -> None:
        def run_plans(event: gr.EventData) -> Updates:
            clicked = action(event)
            side = _side(self._store, clicked["target"])
            if side.graph is None:
                raise InputError(side.problem)
            return run(with_plans(side.graph.analysis.record.experiment, side.graph.index, clicked["value"].split()))

        listen(self._screen.click, run_plans, [], run_outputs, trigger_mode="once")


@dataclass(frozen=True)
class Side:
    """What Before or After is set to: a graph, or a comparison that has none."""

    id: str
    graph: GraphChoice | None = None
    problem: str = ""

    @property
    def address(self) -> str:
        return _address(self.graph) if self.graph else self.id


def router(jobs: Jobs) -> APIRouter:
    routes = APIRouter()

    @routes.get("/graphs")
    def screen(show: str = "", before: str = "", after: str = "", variant: str = "", against: str = "") -> Any:
        """`before` and `after` are `ID/VARIANT/STAGE`. Without them: the change that `variant` of `show` made."""
        if before and after:
            return _screen(jobs.store, [_side(jobs.store, before), _side(jobs.store, after)])
        run = jobs.find(show)
        name = (before or after).partition("/")[0] or (run.progress.id if run else show)
        if not (name := name or next(iter(jobs.store.ids()), "")):
            return {"pickers": notice(_NOTHING)}
        return _screen(jobs.store, _usual(jobs.store, name, _position(variant), _position(against)))

    return routes


def _position(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 4 else None


def _address(graph: GraphChoice) -> str:
    return f"{graph.analysis.record.id}/{graph.index}/{graph.stage}"


def _side(store: Store, address: str) -> Side:
    """Another comparison may lack the variant or the stage that was chosen, and then gives its nearest."""
    name, index, stage, *_ = [*address.split("/"), "", ""]
    try:
        record = lookup.load(store, name)
    except InputError as error:
        return Side(name[:100], problem=str(error))
    if not (offered := choices(analyse(record, store))):
        why = "it is still running" if record.state == "running" else "only an ort variant that was exported has them"
        return Side(record.id, problem=f"Comparison {record.id} has no graphs: {why}. Choose another.")
    position = next((graph.index for graph in offered if str(graph.index) == index), offered[0].index)
    own = [graph for graph in offered if graph.index == position]
    return Side(record.id, next((graph for graph in own if graph.stage == stage), own[-1]))


def _usual(store: Store, name: str, variant: int | None, against: int | None) -> list[Side]:
    if (side := _side(store, name)).graph is None:
        return [side, side]
    analysis = side.graph.analysis
    asked = None if variant is None else switch_question(analysis, variant, against)
    pair = (asked.before, asked.after) if asked else first_pair(analysis, variant) or first_pair(analysis) or ()
    return [Side(side.id, graph) for graph in pair]


def _screen(store: Store, sides: list[Side]) -> dict[str, Any]:
    before, after = (side.graph for side in sides)
    problems, screen = [side.problem for side in sides], {}
    if before and after:
        try:
            screen = _comparison(store, before, after)
        except InputError:
            problems.append("One of these graphs is missing from the store, or damaged. Run the comparison again.")
    listed = {id: text for text, id in stored_choices(store)}
    about = after or before
    pickers = render(
        "graph_pickers",
        sides=sides,
        listed={side.id: side.id for side in sides if side.id not in listed} | listed,
        questions=questions(about.analysis, about.index) if about else [],
        problems=dict.fromkeys(filter(None, problems)),
        choices=choices,
        address=_address,
        pane=downloads.pane,
        stage_help=STAGE_HELP,
    )
    return screen | {"pickers": pickers}


def _comparison(store: Store, before: GraphChoice, after: GraphChoice) -> dict[str, Any]:
    changes, record = GraphChanges(before, after), after.analysis.record
    plans = largest_first(after.measured.recompute_plans)
    is_variant = after.index < len(record.variants)  # And not a search's candidate.
    records = {graph.analysis.record.id: graph.analysis.record for graph in (before, after)}.values()
    return {
        "before": _address(before),
        "after": _address(after),
        "diff": changes.to_json(),
        "picture": changes.picture(),
        "plans": render("plans", record=record, index=after.index, plans=plans, saving=saving) if is_variant else "",
        "files": render("graph_files", records=records, stages=STAGES, store=store, url=downloads.url),
    }

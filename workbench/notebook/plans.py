"""The memory optimizer's plans, to be ticked and run as a new variant."""

from collections.abc import Callable

import ipywidgets as widgets

from workbench import words
from workbench.experiment.graph import RecomputePlan
from workbench.experiment.spec import Experiment
from workbench.notebook import controls
from workbench.results.analysis import Analysis
from workbench.ui.forms.recompute import largest_first, saving, with_plans


class PlanPicker(widgets.VBox):
    """Without `run` it only spells out the variant, for `workbench.compare`."""

    def __init__(self, analysis: Analysis, run: Callable[[Experiment], None] | None) -> None:
        self._record, self._notice = analysis.record, controls.Notice()
        offered = [(v.name, i) for i, v in enumerate(analysis.variants) if self._record.variants[i].recompute_plans]
        self._variant = controls.styled(widgets.Dropdown(description="Plans of", options=offered), "field", "wide")
        self._variant.observe(lambda _: self._list_plans(), "value")
        self._ticks: dict[str, widgets.Checkbox] = {}
        self._list = controls.column(kind="plans")
        self._run = controls.button("Run as a new variant", lambda: run and run(self._experiment()), "primary", "once")
        controls.mark(self._run, "hidden", run is None)
        hint = "Tick the results that ORT should compute again in the backward pass. The savings are ORT's estimates."
        top = controls.row(self._variant, self._run, kind="fields")
        super().__init__([controls.text(hint), top, self._list, self._notice])
        controls.styled(self, "column")
        self._list_plans()

    def _list_plans(self) -> None:
        ranked = largest_first(self._record.variants[self._variant.value].recompute_plans)
        self._ticks = {
            plan.id: widgets.Checkbox(plan.active, description=plan.subgraph, indent=False) for plan in ranked
        }
        for tick in self._ticks.values():
            tick.observe(lambda _: self._redraw(), "value")
        controls.refill(
            self._list,
            [controls.row(self._ticks[plan.id], controls.text(_saving(plan)), kind="plan") for plan in ranked],
        )
        self._redraw()

    def _ticked(self) -> list[str]:
        return [name for name, tick in self._ticks.items() if tick.value]

    def _experiment(self) -> Experiment:
        return with_plans(self._record.experiment, self._variant.value, self._ticked())

    def _redraw(self) -> None:
        self._run.disabled = True
        with self._notice.catching():
            if self._ticked():
                self._notice.say(f"The new variant is `{self._experiment().variants[-1].name}`", "")
                self._run.disabled = False


def _saving(plan: RecomputePlan) -> str:
    return f"{words.count(plan.count, 'place')} · saving: {saving(plan)}"

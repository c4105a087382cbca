"""Runs that the panel starts, and what puts them out of date."""

import threading

import ipywidgets
import pytest

import workbench
from tests.notebook.widget_tree import find, scores, words
from tests.runner.helpers import MODELS
from tests.views import comparisons as made
from workbench.errors import InputError
from workbench.inputs import factories
from workbench.notebook import Panel, Runner, definitions
from workbench.results.store import Store
from workbench.ui.comparison import Comparison, analysis_of
from workbench.ui.forms import follow_ups


@pytest.fixture(autouse=True)
def without_evidence(monkeypatch):
    monkeypatch.setenv("ORT_WORKBENCH_EVIDENCE", "none")


def test_a_run_returns_at_once_and_can_be_cancelled():
    runner = Runner().start("mlp", size="tiny", steps=1_000_000)
    try:
        assert runner.running and runner.wait(0.5) is None
        with pytest.raises(InputError, match="running already"):
            runner.start("mlp")
        assert not find(Panel(), "Cancel") and not find(runner, "Cancel the earlier run")
        again = Runner().start("mlp", size="tiny", steps=1_000_000)  # As when its cell is run again.
        find(again, "Cancel the earlier run").click()
        find(again, "Cancel").click()
        result = runner.wait(60)
        again.wait(60)
    finally:
        runner.cancel()
    assert not again.running
    assert not runner.running and find(runner, "Cancel") is None
    assert "Cancelled before" in words(runner) if result is None else result.variants[0].status == "cancelled"


def test_tune_runs_from_the_panel_and_shows_its_search(monkeypatch):
    monkeypatch.setattr("workbench.runner.tuning.moves.moves", lambda *_: [])
    monkeypatch.setattr("workbench.runner.tuning.moves.FIRST", [])
    monkeypatch.setattr("workbench.runner.tuning.moves.BACKENDS", ("ort",))
    panel = Panel(f"{MODELS}:slow_under_eager", steps=5)
    find(panel, "Search time (s)").value = "6"  # Enough for an interval. Timing ends once that is clear.
    find(panel, "Tune").click()
    assert find(panel, "Run comparison").disabled
    result = panel.wait(300)
    assert result is panel.result and result.best == result.recommendation.variant == "ort"
    assert "The goal was speed" in words(panel) and not find(panel, "Run comparison").disabled


def test_a_sweep_runs_from_the_panel_and_leaves_the_rows_alone():
    panel = Panel("mlp", ["eager"], size="tiny", steps=3)
    find(panel, "Batch sizes").value = "4, two"
    find(panel, "Sweep").click()
    assert "takes whole numbers" in words(panel)
    find(panel, "Batch sizes").value = "4, 2"
    find(panel, "Sweep").click()
    panel.wait(300)
    assert "Largest batch that fits 4 the largest tried" in words(panel) and "Batch 2" in words(panel)
    assert "not run yet" in scores(panel)["eager"]
    find(panel, "Seed").value = "1"
    assert "Largest batch" not in words(panel)


def test_a_mismatch_is_repaired_with_a_click_and_measured_further_with_another(monkeypatch):
    def branching():
        import torch

        class Net(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x).square().mean() * (2 if x.sum() > 0 else 1)

        return Net(4, 4), [torch.full((2, 4), value) for value in (1.0, -1.0, 2.0, -2.0)]

    monkeypatch.setattr(follow_ups, "MOST_ADDED_S", 0)
    panel = Panel(branching, budget=0.1)
    panel.run()
    assert panel.wait(120)["ort"].parity.verdict == "mismatch" and find(panel, "Measure more") is None
    assert "mismatch" in scores(panel)["ort"]
    find(panel, "Run again with the repair").click()
    repaired = panel.wait(120)
    assert repaired["ort:recipe=safe"].parity.verdict == "match" and find(panel, "ort:recipe=safe")
    assert "mismatch" in scores(panel)["ort"] and "match" in scores(panel)["ort:recipe=safe"].split()
    find(panel, "Measure C more").click()
    refined = panel.wait(120)
    assert factories.recall(refined.id) is branching  # For the `workbench.refine` that the panel offers to paste.
    assert refined.id == repaired.id and refined["eager"].timing.steps > repaired["eager"].timing.steps
    assert find(panel, "Run again with the repair") is None and "Reused from an earlier comparison" in words(panel)


def test_the_panel_follows_a_model_that_is_defined_anew_and_repairs_no_other(comparison, monkeypatch):
    import torch

    cells = {"model": torch.nn.Linear(2, 2), "batches": [torch.ones(1, 2)]}
    monkeypatch.setattr("workbench.notebook.definitions.namespace", lambda: cells)
    panel = workbench.panel(cells["model"], ["eager", "ort"], batches=cells["batches"])
    stored = made.mismatched(analysis_of(comparison), 1)
    stored = made.with_experiment(stored, workload=panel._form.experiment().workload)
    panel._show(Comparison(stored))
    find(panel, "Run again with the repair").click()
    assert "trained another module:Linear" in words(panel) and not find(panel, "Cancel")

    panel._form.enter(panel._form.draft, stored)
    panel._form.redraw()
    assert "mismatch" in scores(panel)["ort"]
    cells["model"] = torch.nn.Linear(2, 3)
    panel._after_a_cell(None)
    assert panel._form.model.module is cells["model"] and not find(panel, "Run again with the repair")
    assert all("out of date" in row and "was defined anew" in row for row in scores(panel).values())
    cells["model"] = torch.nn.Identity()
    panel._after_a_cell(None)
    assert panel._form.model.module.out_features == 3


def test_a_function_is_out_of_date_when_what_it_reads_is_defined_anew(monkeypatch):
    cells = {"__name__": "__main__"}
    monkeypatch.setattr("workbench.notebook.definitions.namespace", lambda: cells)
    exec("rate = 0.5\nclass Net:\n  def forward(self): return rate, self.x\ndef build(): return Net()", cells)
    snapshot = definitions.Snapshot(cells["build"])
    exec("rate = float('0.5')\nx = 1", cells)
    assert not snapshot.change(cells["build"])
    exec("rate = 0.25", cells)
    assert snapshot.change(cells["build"]) == "`rate` was defined anew"


def test_an_interrupt_is_shown_in_a_line():
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stopped:
        workbench.compare(made.MODEL, ["eager"], steps=2, progress=False, on_update=interrupt)
    said = f"Interrupted. What was finished is stored as comparison {Store().ids()[0]}."
    assert stopped.value._render_traceback_() == [said]


def test_changes_run_at_once_one_after_the_other_and_make_no_widget_from_the_runs_thread(monkeypatch):
    threads = set()
    for method in ("open", "close"):
        real = getattr(ipywidgets.Widget, method)

        def spy(widget, real=real):
            if (widget.comm is None) == (real.__name__ == "open"):
                threads.add(threading.current_thread())
            real(widget)

        monkeypatch.setattr(ipywidgets.Widget, method, spy)
    first, second = "ort:allow_spinning=false", "ort:allow_spinning=false,use_static_shape=true"
    panel = Panel(made.MODEL, variants=["ort"], steps=2)
    find(panel, "Run each change at once").value = True
    with panel._form.lock:  # Keeps the first run from ending before the second flip.
        find(panel, "allow_spinning").value = False
        find(panel, "use_static_shape").value = True
        assert "It runs next" in words(panel) and "not run yet" in scores(panel)[second]
    assert [variant.name for variant in panel.wait(300).variants] == ["ort", first, second]
    assert "from A" in scores(panel)[first] and "no change" in scores(panel)[first]
    assert "from B" in scores(panel)[second] and find(panel, "Run this change") is None
    assert threads == {threading.main_thread()}, "a page that reloads at that moment loses the panel"
    find(panel, "Seed").value = "1"
    assert all("not run yet" in row for row in scores(panel).values())


def test_a_button_adds_the_evidence_that_there_was_no_time_for(comparison):
    record, panel = made.stored_without_evidence(analysis_of(comparison), Store()), Panel("mlp")
    find(panel, "Stored comparisons").value = record.id
    find(panel, "Find out why").click()
    result = panel.wait(120)
    assert result.id == record.id and result.variants[0].memory.activation_bytes and not find(panel, "Find out why")

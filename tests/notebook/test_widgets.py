"""The widgets, driven from the kernel's side."""

import ipywidgets
import pytest

import workbench
from tests.runner.helpers import MODELS
from tests.views import comparisons as made
from tests.views.reading import Page
from workbench.errors import InputError
from workbench.inputs import factories
from workbench.notebook import GraphExplorer, ModelPicker, Panel, Results, Runner, VariantEditor
from workbench.ui.comparison import Comparison, analysis_of
from workbench.ui.forms import follow_ups
from workbench.ui.forms.switches import SEARCH_HINT


def visible(widget):
    if "owp-hidden" not in widget._dom_classes:
        yield widget
        for child in getattr(widget, "children", ()):
            yield from visible(child)


def find(root, description):
    return next((widget for widget in visible(root) if getattr(widget, "description", "") == description), None)


def words(root):
    return Page(" ".join(widget.value for widget in visible(root) if isinstance(widget, ipywidgets.HTML))).text


def test_the_picker_gives_arguments_for_compare():
    picker = ModelPicker("gpt2", size="tiny")
    find(picker, "Batch size").value = " 4 "
    find(picker, "Budget (s)").value = "2.5"
    assert (picker.model, picker.settings) == ("gpt2", {"size": "tiny", "batch_size": 4, "budget": 2.5})
    find(picker, "Model").value = ""
    find(picker, "Its name").value = "hf:org/name"
    assert picker.model == "hf:org/name" and find(picker, "Size") is None and "size" not in picker.settings


def test_two_functions_of_the_same_name_stay_apart():
    first, second = lambda: 1, lambda: 2
    picker = ModelPicker(first, second, first)
    assert picker.model is first and find(picker, "Batch size") is None
    find(picker, "Model").index = 1
    assert picker.model is second


def test_the_editor_edits_the_selected_variant_only():
    editor = VariantEditor()
    find(editor, "Duplicate").click()
    find(editor, "memory_optimization_level").value = 1
    assert editor.variants == ["eager", "ort", made.RECOMPUTING] and "memory_optimization_level changed" in words(
        editor
    )
    find(editor, "ort").click()
    assert find(editor, "memory_optimization_level").value == 0
    find(editor, "enable_compute_optimizer").value = False
    assert find(editor, "enable_label_sparse_optimizer").disabled
    find(editor, "Make baseline").click()
    assert editor.variants == ["ort:enable_compute_optimizer=false", "eager", made.RECOMPUTING]
    find(editor, "eager").click()
    assert find(editor, "enable_compute_optimizer") is None and "takes no switches" in words(editor)


def test_the_editor_holds_one_to_eight_variants():
    editor = VariantEditor(["ort"])
    assert find(editor, "Remove").disabled
    for _ in range(8):
        find(editor, "Add").click()
    assert len(editor.variants) == 8 and find(editor, "Add").disabled and "up to 8 variants" in words(editor)


def test_switches_are_searchable_and_say_what_is_wrong():
    panel = Panel(device="cpu")
    assert find(panel, "conv_algo_search").disabled and "Unavailable: it needs a CUDA device" in words(panel)
    find(panel, "memory_optimization_level").value = 9
    assert "memory_optimization_level must be" in words(panel)
    next(w for w in visible(panel) if getattr(w, "placeholder", "") == SEARCH_HINT).value = "SPINNING"
    assert find(panel, "allow_spinning") and not find(panel, "conv_algo_search")


def test_bad_input_is_said_in_the_panel_and_starts_nothing(home):
    panel = workbench.panel("mlp")
    find(panel, "Batch size").value = "many"
    find(panel, "Run comparison").click()
    assert "batch_size: it should be a valid integer" in words(panel)
    find(panel, "Memory cap").value = "plenty"
    find(panel, "Tune").click()
    assert "plenty" in words(panel)
    assert not find(panel, "Run comparison").disabled and not (home / "comparisons").exists()
    with pytest.raises(InputError, match="Did you mean 'batch_size'"):
        Panel(batchsize=4)


def test_a_preset_keeps_the_users_own_model():
    panel = Panel("hf:org/name")
    find(panel, "ORT or torch.compile?").click()
    assert find(panel, "compile") and find(panel, "Model").value == "hf:org/name"


def test_a_run_returns_at_once_and_can_be_cancelled():
    runner = Runner().start("mlp", size="tiny", steps=1_000_000)
    try:
        assert runner.running and runner.wait(0.5) is None
        with pytest.raises(InputError, match="running already"):
            runner.start("mlp")
    finally:
        find(runner, "Cancel").click()
    result = runner.wait(60)
    assert not runner.running and find(runner, "Cancel") is None
    assert "Cancelled before" in words(runner) if result is None else result.variants[0].status == "cancelled"


def test_tune_runs_from_the_panel_and_shows_its_search(monkeypatch):
    monkeypatch.setattr("workbench.runner.tuning.moves.moves", lambda *_: [])
    panel = Panel(f"{MODELS}:slow_under_eager", steps=5)
    find(panel, "Search time (s)").value = 1
    find(panel, "Tune").click()
    assert find(panel, "Run comparison").disabled
    result = panel.wait(300)
    assert result is panel.result and result.best == "ort"
    assert "The goal was speed" in words(panel) and not find(panel, "Run comparison").disabled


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
    find(panel, "Run again with the repair").click()
    repaired = panel.wait(120)
    assert repaired["ort:recipe=safe"].parity.verdict == "match" and find(panel, "ort:recipe=safe")
    find(panel, "Measure more").click()
    refined = panel.wait(120)
    assert factories.recall(refined.id) is branching  # For the `workbench.refine` that the panel offers to paste.
    assert refined.id == repaired.id and refined["eager"].timing.steps > repaired["eager"].timing.steps
    assert find(panel, "Run again with the repair") is None and "Reused from an earlier comparison" in words(panel)


def test_ticked_plans_spell_out_a_variant(comparison):
    results = Results(comparison, tab="recompute")
    plan = analysis_of(comparison).record.variants[1].recompute_plans[0]
    find(results, plan.subgraph).value = True
    assert f"The new variant is ort:recompute_plans={plan.id}" in words(results)


def test_a_report_is_saved_or_refused_in_place(comparison, tmp_path):
    results = Results(comparison, tab="Report")
    for name, said in (("r.md", "Saved"), ("r.doc", "End the name in")):
        find(results, "Or save it where the kernel runs").value = str(tmp_path / name)
        find(results, "Save").click()
        assert said in words(results)
    assert [path.name for path in tmp_path.iterdir()] == ["r.md"]


def test_showing_another_comparison_frees_the_widgets_of_the_last(comparison):
    results = Results(comparison, tab="Graphs")
    before = find(results, "Before")
    results.show(Comparison(made.failed(made.failed(analysis_of(comparison), 1), 2)), tab="Parity")
    assert before.comm is None and "It broke." in words(results)


def test_the_explorer_diffs_the_graphs_that_are_named(comparison):
    explorer = GraphExplorer(comparison, "ort/execution", "ort/execution")
    assert "same structure" in words(explorer)
    find(explorer, "After").label = f"{made.RECOMPUTING} · execution"
    assert "recomputed" in words(explorer)
    with pytest.raises(InputError, match="Did you mean 'ort/exported'"):
        GraphExplorer(comparison, "ort/export")

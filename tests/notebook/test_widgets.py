"""The widgets, driven from the kernel's side."""

import threading

import ipywidgets
import pytest

import workbench
from tests.runner.helpers import MODELS
from tests.stores import shared_store
from tests.views import comparisons as made
from tests.views.reading import Page
from workbench.errors import InputError
from workbench.inputs import factories
from workbench.inputs.request import build_experiment
from workbench.notebook import GraphExplorer, ModelPicker, Panel, Results, Runner, VariantEditor, definitions
from workbench.results.store import Store
from workbench.ui.comparison import Comparison, analysis_of
from workbench.ui.forms import follow_ups
from workbench.ui.forms.switches import SEARCH_HINT


@pytest.fixture(autouse=True)
def no_warming_up(monkeypatch):
    """Most of these panels never run, and a default one would have transformers imported."""
    monkeypatch.setattr("workbench.ui.forms.warm_start.warm_up", lambda _: None)


def visible(widget):
    if "owp-hidden" not in widget._dom_classes:
        yield widget
        for child in getattr(widget, "children", ()):
            yield from visible(child)


def find(root, description):
    return next((widget for widget in visible(root) if getattr(widget, "description", "") == description), None)


def words(root):
    return Page(" ".join(widget.value for widget in visible(root) if isinstance(widget, ipywidgets.HTML))).text


def scores(panel):
    """The words of each row of the scoreboard, by its variant's name."""
    rows = (row for row in visible(panel) if "owp-score" in row._dom_classes)
    return {row.children[0].description: words(row) for row in rows}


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


def test_a_function_is_offered_the_sizes_that_it_takes():
    picker = ModelPicker("gpt2", lambda batch_size=2: None, batch_size=4, seq_len=16)
    find(picker, "Model").index = 1
    assert picker.settings == {"batch_size": 4} and find(picker, "Batch size") and not find(picker, "Sequence length")


def test_a_trainers_settings_come_and_go_with_it(tmp_path):
    import torch
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(tmp_path, per_device_train_batch_size=3, seed=7, use_cpu=True, report_to=[])
    trainer = Trainer(torch.nn.Linear(2, 2), arguments, train_dataset=[{"input": torch.ones(2)}] * 6)
    picker = ModelPicker(trainer, seed=1)
    assert (find(picker, "Batch size").value, picker.settings["seed"]) == ("3", 1)
    find(picker, "Model").value = "mlp"
    assert picker.settings == {"seed": 1}


def test_the_lora_job_can_be_set_up_in_the_form():
    panel = workbench.panel("mlp", size="tiny")
    assert find(panel, "Size").value == "tiny" and find(panel, "LoRA rank") is None
    find(panel, "Model").value = ""
    typed = {"Its name": "hf:org/name", "LoRA rank": "8", "Data": "chats.parquet", "Padding": "fixed"}
    for label, value in (typed | {"recipe": "fast"}).items():
        find(panel, label).value = value
    settings = {"lora": 8, "data": "chats.parquet", "padding": "fixed"}
    assert panel._form.experiment() == build_experiment("hf:org/name", ["eager", "ort:recipe=fast"], **settings)


def test_the_form_says_what_it_would_read_and_warns_of_made_up_labels(tmp_path):
    file = tmp_path / "reviews.csv"
    picker = ModelPicker("bert", data=str(file))

    def said():
        picker._data.reader.join(60)
        return words(picker)

    assert "“Data”: there is no file" in said()
    file.write_text("review,verdict\n" + "".join(f"a film of some kind,{stars}\n" for stars in (1, 2, 4, 5)))
    find(picker, "Seed").value = "1"
    assert "4 texts from column 'review'" in said() and "made up" in said() and "--label" not in said()
    find(picker, "Label column").value = "verdict"
    assert "in 4 classes" in said() and "made up" not in said()
    find(picker, "Model").value = "mlp"
    assert "4 texts" not in said()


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
    find(editor, "gradient_checkpointing").value = True
    assert editor.variants[1] == "eager:gradient_checkpointing=true" and not find(editor, "enable_compute_optimizer")
    find(editor, "Backend").value = "compile"
    assert find(editor, "recipe") and not find(editor, "gradient_checkpointing")


def test_the_editor_holds_one_to_sixteen_variants():
    editor = VariantEditor(["ort"])
    assert find(editor, "Remove").disabled
    for _ in range(16):
        find(editor, "Add").click()
    assert len(editor.variants) == 16 and find(editor, "Add").disabled and "up to 16 variants" in words(editor)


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
    assert "“Batch size” should be a whole number" in words(panel)
    find(panel, "Batch size").value = "4"
    assert "whole number" not in words(panel)
    find(panel, "Memory cap").value = "plenty"
    find(panel, "Tune").click()
    assert "plenty" in words(panel)
    find(panel, "Memory cap").value = "1GiB"
    assert "plenty" not in words(panel)
    assert not find(panel, "Run comparison").disabled and not (home / "comparisons").exists()
    with pytest.raises(InputError, match="Did you mean 'batch_size'"):
        Panel(batchsize=4)


def test_every_edit_can_be_undone_and_redone():
    panel = Panel("mlp", variants=["eager", made.RECOMPUTING])
    assert find(panel, "Undo").disabled
    find(panel, "Remove").click()
    find(panel, "ORT or torch.compile?").click()
    find(panel, "Undo").click()
    assert list(scores(panel)) == ["eager"] and find(panel, "Model").value == "mlp"
    find(panel, "Undo").click()
    assert list(scores(panel)) == ["eager", made.RECOMPUTING] and find(panel, "memory_optimization_level").value == 1
    find(panel, "Redo").click()
    assert list(scores(panel)) == ["eager"]


def test_a_list_of_choices_is_ticked_one_by_one():
    editor = VariantEditor(["ort"])
    find(editor, "FALLBACK_UNSUPPORTED_DATA").value = True
    assert editor.variants == ["ort:fallback_policy=FALLBACK_UNSUPPORTED_DATA"]
    assert not find(editor, "FALLBACK_DISABLE").value
    find(editor, "FALLBACK_UNSUPPORTED_DATA").value = False
    assert editor.variants == ["ort"] and find(editor, "FALLBACK_DISABLE").value


def test_switches_that_cannot_matter_for_the_model_are_marked():
    panel = Panel("mlp")
    assert "Cannot matter here: every label of this model counts" in words(panel)
    assert not find(panel, "enable_label_sparse_optimizer").disabled
    find(panel, "Model").value = "bert-mlm"
    assert "every label of this model counts" not in words(panel)


def test_a_preset_keeps_the_users_own_model():
    panel = Panel("hf:org/name")
    find(panel, "ORT or torch.compile?").click()
    assert find(panel, "compile:recipe=fast") and find(panel, "Model").value == "hf:org/name"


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
    monkeypatch.setattr("workbench.runner.tuning.moves.BACKENDS", ("ort",))
    panel = Panel(f"{MODELS}:slow_under_eager", steps=5)
    find(panel, "Search time (s)").value = "1"
    find(panel, "Tune").click()
    assert find(panel, "Run comparison").disabled
    result = panel.wait(300)
    assert result is panel.result and result.best and result["ort"].step_ms < result["eager"].step_ms
    assert "The goal was speed" in words(panel) and not find(panel, "Run comparison").disabled


def test_a_switch_that_matters_is_added_as_a_row_and_opens_its_graph(comparison):
    ranked, panel = made.with_each_switch(analysis_of(comparison), Store()), Panel()
    find(panel, "Stored comparisons").value = ranked.record.id
    find(panel, "Put it in the form").click()
    assert find(panel, "Switch").label == "enable_mem_pattern=true" and find(panel, "See its change").disabled
    find(panel, "Add as a row").click()
    assert "from B" in scores(panel)["ort:enable_mem_pattern=true"] and find(panel, "Run this change")
    find(panel, "Switch").label = "memory_optimization_level=2"
    find(panel, "See its change").click()
    assert find(panel, "After").label == "ort:memory_optimization_level=2 · execution" and "recomputed" in words(panel)


def test_a_sweep_runs_from_the_panel_and_leaves_the_rows_alone(monkeypatch):
    monkeypatch.setattr("workbench.runner.evidence.gather", lambda *_: None)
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


def test_variants_may_follow_the_model_and_nothing_else_passes_for_one():
    assert list(scores(workbench.panel("mlp", ["eager", "compile"]))) == ["eager", "compile"]
    with pytest.raises(InputError, match="A list is no model"):
        workbench.panel(["eager", "ort"], "mlp")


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


def test_a_stored_comparison_opens_by_name_and_goes_back_into_the_form(comparison, monkeypatch, tmp_path_factory):
    panel = Panel()
    assert find(panel, "Stored comparisons").label == "None yet"
    monkeypatch.setenv("ORT_WORKBENCH_HOME", str(shared_store(tmp_path_factory.getbasetemp(), "views", None)))
    assert Store().ids() == [comparison.id] and made.RECOMPUTING in words(Results("latest")).replace(" ", "")
    with pytest.raises(InputError, match="the id of a stored one"):
        Results(3)
    panel._page._handle_custom_msg("visited", [])
    find(panel, "Stored comparisons").value = comparison.id
    assert panel.result.id == comparison.id and list(scores(panel)) == ["eager", "ort"]
    find(panel, "Put it in the form").click()
    assert "match" in scores(panel)[made.RECOMPUTING]
    find(panel, "See in the graph").click()
    assert made.RECOMPUTING in find(panel, "After").label


def test_a_speed_up_prints_in_words(comparison):
    timed = Comparison(made.timed(analysis_of(comparison), 20, 10, 10))
    assert str(timed["ort"].speedup).startswith("2.00× the speed (99% interval ")
    assert str(timed.pairs[0]).startswith("ort against eager, 2.00×") and str(timed.pairs[0]).endswith(": faster")


def test_ticked_plans_spell_out_a_variant(comparison):
    results = Results(comparison, tab="recompute")
    plan = analysis_of(comparison).record.variants[1].recompute_plans[0]
    find(results, plan.subgraph).value = True
    assert f"The new variant is ort:recompute_plans={plan.id}" in words(results)


def test_a_saving_that_depends_on_the_data_is_said_in_words(comparison):
    plan = analysis_of(comparison).record.variants[1].recompute_plans[0]
    unknown = plan.model_copy(update={"saved_bytes": None, "saved_formula": "8.0*empty_dim_param0"})
    analysis = made.with_measured(analysis_of(comparison), 1, recompute_plans=(unknown,))
    said = words(Results(Comparison(analysis), tab="Recompute"))
    assert "size unknown" in said and "empty_dim" not in said


def test_a_report_is_saved_or_refused_in_place(comparison, tmp_path):
    results = Results(comparison, tab="Report")
    for name, said in (("r.md", "Saved"), ("r.doc", "End the name in")):
        find(results, "Or save it where the kernel runs").value = str(tmp_path / name)
        find(results, "Save").click()
        assert said in words(results)
    assert [path.name for path in tmp_path.iterdir()] == ["r.md"]


def test_a_report_replaces_a_file_only_when_told_to(comparison, tmp_path):
    results, file = Results(comparison, tab="Report"), tmp_path / "README.md"
    file.write_text("mine")
    find(results, "Or save it where the kernel runs").value = str(file)
    for _ in range(2):
        find(results, "Save").click()
    assert file.read_text() == "mine" and "exists already" in words(results)
    find(results, "Replace it").click()
    assert comparison.id in file.read_text() and find(results, "Replace it") is None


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
    find(explorer, "What does backward add?").click()
    assert [find(explorer, side).value.stage for side in ("Before", "After")] == ["pre_grad", "training"]
    assert "added in the backward pass" in words(explorer)
    with pytest.raises(InputError, match="Did you mean 'ort/exported'"):
        GraphExplorer(comparison, "ort/export")


def test_a_button_adds_the_evidence_that_there_was_no_time_for(comparison):
    record, panel = made.stored_without_evidence(analysis_of(comparison), Store()), Panel("mlp")
    find(panel, "Stored comparisons").value = record.id
    find(panel, "Find out why").click()
    result = panel.wait(120)
    assert result.id == record.id and result.variants[0].memory.activation_bytes and not find(panel, "Find out why")

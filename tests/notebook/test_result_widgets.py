"""The widgets that show a stored comparison, driven from the kernel's side."""

import pytest

from tests.notebook.widget_tree import find, scores, words
from tests.stores import shared_store
from tests.views import comparisons as made
from workbench.errors import InputError
from workbench.notebook import GraphExplorer, Panel, Results
from workbench.results.store import Store
from workbench.ui.comparison import Comparison, analysis_of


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

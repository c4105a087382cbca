"""The model behind the graph explorer."""

import json
import shutil

import onnx
import pytest
from onnx import TensorProto, helper

from tests.views import comparisons as made
from workbench.results.analysis import Analysis
from workbench.results.store.files import Folder
from workbench.ui.views.graph_changes import GraphChanges
from workbench.ui.views.graph_choices import choices, first_pair, questions, switch_question


@pytest.fixture
def own(analysis, tmp_path):
    """A copy whose files may be changed."""
    return Analysis(analysis.record, Folder(shutil.copytree(analysis.folder.path, tmp_path / "copy")))


def graph(analysis, index, stage):
    return next(choice for choice in choices(analysis) if (choice.index, choice.stage) == (index, stage))


def changes(analysis, before, after):
    return GraphChanges(graph(analysis, *before), graph(analysis, *after)).to_json()


def retime(analysis, index, **changed):
    """Every node takes 100 µs in each profiled step."""
    trace = json.loads(analysis.folder.trace(index).read_text())
    for event in trace["traceEvents"]:
        if "node" in event["args"]:
            event.update(dur=100, args=event["args"] | changed)
    analysis.folder.trace(index).write_text(json.dumps(trace))


def test_the_questions_are_each_switch_and_then_each_stage(analysis):
    asked = [(q.text, q.before.label, q.after.label) for q in questions(analysis, 1)]
    assert asked == [
        ("What did memory_optimization_level=1 change?", "ort · execution", f"{made.RECOMPUTING} · execution"),
        ("What did ORT fuse?", "ort · post_processed", "ort · pre_grad"),
        ("What does backward add?", "ort · pre_grad", "ort · training"),
        ("What was fused for the device?", "ort · training", "ort · execution"),
    ]
    assert switch_question(analysis, 1, against=2).text == f"How does ort differ from {made.RECOMPUTING}?"
    assert switch_question(analysis, 0) is None
    assert [choice.index for choice in first_pair(analysis)] == [1, 2]
    no_effect = made.with_measured(analysis, 2, graphs=analysis.record.variants[1].graphs)
    assert [choice.stage for choice in first_pair(no_effect)] == ["post_processed", "pre_grad"]


def test_a_change_between_executed_graphs_takes_the_time_of_its_own_nodes(own):
    retime(own, 2)
    found = changes(own, (1, "execution"), (2, "execution"))
    assert found["changes"] and len(found["sides"][1]["marks"]) == found["counts"]["added"]
    for change in found["changes"]:
        nodes = sum(len(place["sides"][1]["own"]) for place in change["places"])
        assert change["time"] == f"0 → {100 * nodes} µs"
        assert all(place["sides"][0]["around"] and not place["sides"][0]["own"] for place in change["places"])


def test_a_fusion_takes_its_modules_time_under_eager_and_under_ort(analysis):
    for index, ms in ((0, 3.0), (1, 1.0)):
        sample = analysis.record.variants[index].operators[0]
        modules = {time.module for time in analysis.record.variants[1].operators}
        times = [
            sample.model_copy(update={"module": m, "phase": p, "ms": ms})
            for m in modules
            for p in ("forward", "backward")
        ]
        analysis = made.with_measured(analysis, index, operators=tuple(times))
    fusion = changes(analysis, (1, "post_processed"), (1, "pre_grad"))["changes"][0]
    assert "BiasGelu" in fusion["text"] and fusion["time"] == "12.0 → 4.00 ms"  # A Linear and a GELU, twice.


def test_what_was_not_measured_gets_no_time(own):
    assert {change["time"] for change in changes(own, (1, "exported"), (1, "pre_grad"))["changes"]} != {""}
    without_eager = made.with_measured(own, 0, operators=())
    assert {change["time"] for change in changes(without_eager, (1, "exported"), (1, "pre_grad"))["changes"]} == {""}
    assert changes(own, (1, "training"), (1, "execution"))["changes"][0]["time"].startswith("– → ")
    retime(own, 2, node="of another graph")
    assert changes(own, (1, "execution"), (2, "execution"))["changes"][0]["time"].startswith("0 → –")
    own.folder.trace(1).write_text("{")
    assert changes(own, (1, "execution"), (2, "execution"))["timeNote"].startswith("No times")


def test_an_edit_inside_a_branch_marks_the_node_that_holds_it(own):
    def value(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1])

    def branch(operator, name):
        return helper.make_graph([helper.make_node(operator, ["x"], [name])], name, [], [value(name)])

    for stage, operator in (("exported", "Relu"), ("post_processed", "Tanh")):
        node = helper.make_node("If", ["c"], ["y"], then_branch=branch(operator, "a"), else_branch=branch("Neg", "b"))
        body = helper.make_graph([node], "g", [value("x"), value("c")], [value("y")])
        onnx.save(helper.make_model(body), own.folder.graph(1, stage))
    found = changes(own, (1, "exported"), (1, "post_processed"))
    assert [side["marks"] for side in found["sides"]] == [{"y": "changed"}] * 2
    assert [side["own"] for side in found["changes"][0]["places"][0]["sides"]] == [["y"], ["y"]]

import pytest

from tests.analysis.outcomes import printed
from tests.analysis.records import record
from tests.runner.helpers import MODELS, said
from tests.views.comparisons import timed
from workbench import InputError
from workbench.experiment.switches import switches_of
from workbench.inputs.request import build_experiment, name_variants, parse_bytes
from workbench.results.analysis.switch_ranking import ranking
from workbench.results.store import Store
from workbench.runner import Cancel, Watch
from workbench.runner.tuning import moves, rerun, run_sweep, sweeps, try_each_switch, tuner
from workbench.ui.sweep import Sweep
from workbench.ui.views.export import report_text
from workbench.ui.views.graph_choices import choices

pytestmark = pytest.mark.usefixtures("without_profiles")


def with_moves(monkeypatch, *tried, first=(), backends=("ort",)):
    monkeypatch.setattr("workbench.runner.tuning.moves.BACKENDS", backends)
    monkeypatch.setattr("workbench.runner.tuning.moves.FIRST", list(first))
    monkeypatch.setattr("workbench.runner.tuning.moves.moves", lambda *_: list(tried))
    monkeypatch.setattr("workbench.runner.tuning.tune.DEFAULT_BUDGET_S", 0.05)


def outcomes(result):
    return {candidate.name: candidate.outcome for candidate in result.record.search.candidates}


def test_a_search_skips_duplicates_and_finds_a_planted_winner(compare, monkeypatch):
    with_moves(monkeypatch, {"enable_label_sparse_optimizer": False}, {"allow_spinning": False})
    monkeypatch.setattr("workbench.runner.tuning.tune.DEFAULT_BUDGET_S", 1.5)
    result = compare(":slow_unless_it_stops_spinning", runner=tuner(), budget=300)
    assert outcomes(result) == {
        "ort": "measured",
        "ort:enable_label_sparse_optimizer=false": "duplicate",
        "ort:allow_spinning=false": "measured",
    }
    assert [variant.name for variant in result.variants] == ["eager", "ort", "ort:allow_spinning=false"]
    assert result.ok
    assert result.variants[2].step_ms < result.variants[0].step_ms
    # On a busy machine, so few series may leave even this gain inconclusive.
    assert timed(result, 60, 60, 10).to_dict()["best"] == "ort:allow_spinning=false"
    assert Store().ids() == [result.record.id]


def test_the_search_starts_from_the_fast_recipe_which_also_repairs(compare, monkeypatch):
    with_moves(monkeypatch, {"allow_spinning": False}, first=moves.FIRST)
    result = compare(":branches_on_third_batch", runner=tuner(), budget=300)
    assert outcomes(result) == {"ort:recipe=fast": "measured"}
    assert [variant.parity.verdict for variant in result.variants] == ["match", "mismatch", "match"]


def test_a_candidate_that_trains_something_else_is_dropped(compare, monkeypatch):
    with_moves(monkeypatch, {"enable_custom_autograd_function": False})
    result = compare(":reverses_gradients", runner=tuner(), budget=300)
    assert outcomes(result)["ort:enable_custom_autograd_function=false"] == "mismatch"
    assert [variant.name for variant in result.variants] == ["eager", "ort"]
    assert result.ok


def test_every_backend_is_tried_and_the_best_of_pytorch_meets_the_best_runtime(compare, monkeypatch):
    with_moves(monkeypatch, {"use_static_shape": True}, first=moves.FIRST, backends=moves.BACKENDS)
    monkeypatch.setenv("CXX", "false")  # A machine without a compiler loses only that backend.
    result = compare(":ordinary", runner=tuner(), budget=0.05)
    assert list(outcomes(result)) == ["eager:recipe=fast", "ort:recipe=fast", "compile:recipe=fast"]
    assert [variant.name for variant in result.variants] == ["eager", "ort", "eager:recipe=fast", "ort:recipe=fast"]
    assert result.ok and result.record.search.untried_changes == ("use_static_shape=true",)
    assert timed(result, 60, 60, 10, 20).recommendation.variant == "eager:recipe=fast"


def test_the_budget_ends_the_search_and_a_cap_is_reported(compare, monkeypatch):
    monkeypatch.setattr("workbench.runner.tuning.moves.BACKENDS", ("ort",))
    result = compare(":ordinary", runner=tuner("memory", "2MiB"), budget=0.05)
    assert outcomes(result) == {"ort:recipe=fast": "over_cap"}
    assert result.record.search.untried > 5
    assert "Nothing fits in 2.00 MiB" in said(result)


def test_each_switch_is_settled_by_its_graph_or_ranked_by_its_effect(compare, monkeypatch):
    with_moves(monkeypatch)
    flips = [{"enable_label_sparse_optimizer": False}, {"use_static_shape": True}, {"allow_spinning": False}]
    monkeypatch.setattr(moves, "flips", lambda *_: (flips, {"enable_triton": "it needs a CUDA device"}))
    result = compare(":slow_unless_it_stops_spinning", runner=try_each_switch, budget=300)
    assert list(outcomes(result).values()) == ["measured", "duplicate", "measured", "measured"]
    first, second = ranking(result.record.search)
    assert (first.change, first.graph_index) == ("allow_spinning=false", None) and first.speed > 1
    assert second.graph_change and second.graph_index in [choice.index for choice in choices(result)]
    assert [variant.name for variant in result.variants] == ["eager", "ort", "ort:allow_spinning=false"]
    assert [pair.ratio for pair in result.pairs if pair.baseline == "ort"] in ([], [pytest.approx(first.speed)])
    assert "not timed: enable_label_sparse_optimizer=false." in printed(result)
    assert all("changed alone in ort" in report_text(result, name) for name in ("r.md", "r.html"))
    again, runner = rerun(result.record)
    assert (again.variants[-1].name, again.budget_s, runner) == ("ort", 300, try_each_switch)


@pytest.mark.parametrize("text", ["ort", "ort:recipe=fast", "eager:recipe=fast", "compile"])
def test_every_switch_is_either_tried_or_left_out_for_a_reason(text):
    (base,) = name_variants([text])
    flips, left_out = moves.flips(record((1, 1, 1)), base)
    tried = {name for move in flips for name in move}
    assert tried | left_out.keys() == switches_of(base.backend).keys() and not tried & left_out.keys()
    assert {"chunked_loss": "fast" not in text} in flips and not tried & {"log_level", "enable_triton"}


def test_a_move_is_spelled_by_how_it_differs_from_the_recipe():
    fast = {"recipe": "fast"}
    assert moves.apply("ort", fast, {"allow_spinning": True}, "cpu") == fast | {"allow_spinning": True}
    assert moves.apply("ort", fast, {"allow_spinning": True, "aten_sdpa_fallback": True}, "cuda") == fast
    assert moves.apply("ort", {}, {"capture": "trace"}, "cpu") == {}


def test_a_sweep_finds_the_largest_batch_that_fits():
    experiment = build_experiment("bert-mlm", ["eager"], size="tiny", device="cpu", budget=0.01)
    sweep = Sweep("batch_size", run_sweep(experiment, "batch_size", ["1048576", "4", "2"], Store(), Watch())[0])
    points = sweep.to_dict()["points"]
    assert [
        (p["value"], p["comparison"] and p["comparison"]["experiment"]["workload"]["batch_size"]) for p in points
    ] == [
        (2, 2),
        (4, 4),
        (1048576, None),
    ]
    assert sweep.largest_that_fits == {"eager": 4}
    assert sweep.figure().data


def test_a_sweep_sets_a_switch_under_every_backend_but_not_in_a_plain_baseline():
    experiment = build_experiment("mlp", ["eager", "eager:recipe=fast", "ort"], device="cpu")
    ((_, prepared),) = sweeps._plan(experiment, "chunked_loss", ["off"], None)
    assert ["chunked_loss" in variant.switches for variant in prepared.experiment.variants] == [False, True, True]


def test_a_sweep_over_a_switch_needs_an_ort_variant():
    with pytest.raises(InputError, match="Add such a variant"):
        run_sweep(build_experiment(f"{MODELS}:ordinary", ["eager"]), "allow_spinning", ["on", "off"], Store(), Watch())


def test_memory_caps_are_read_as_people_type_them():
    assert [parse_bytes(text) for text in ("1.5GiB", "800 MB", "2g", 1 << 30)] == [
        3 << 29,
        8 * 10**8,
        2 * 10**9,
        1 << 30,
    ]


def test_a_sweep_that_is_cut_short_keeps_its_points_and_is_not_ok():
    cancel = Cancel()
    watch = Watch(cancel, lambda progress: progress.activity.startswith("Finding out") and cancel.request())
    experiment = build_experiment("mlp", ["eager"], size="tiny", device="cpu", budget=0.01)
    points, cut_short = run_sweep(experiment, "batch_size", [2, 4], Store(), watch)
    assert [(value, analysis.variants[0].status) for value, analysis in points] == [(2, "ok")]
    assert not Sweep("batch_size", points, None, cut_short).ok

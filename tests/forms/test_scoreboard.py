from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

import pytest

from tests.analysis.outcomes import CALM, FAST, NO_KERNEL, broke, ran
from workbench import InputError
from workbench.experiment.graph import GraphSummary
from workbench.experiment.samples import Curve
from workbench.experiment.workload import WorkloadInfo
from workbench.results.analysis import Analysis
from workbench.runner import Progress, fingerprint, run_experiment
from workbench.ui.comparison import Comparison
from workbench.ui.forms import MAX_DRAFT_VARIANTS, Draft, Editing, Run, Scoreboard
from workbench.ui.forms.follow_ups import follow_ups
from workbench.ui.views import scores
from workbench.ui.views.palette import badges

DRAFT, PLAIN = Draft.of("mlp"), "eager:recipe=fast"


@pytest.fixture
def run(compared):
    days = count(1)

    def make(variants, draft=DRAFT, **fields):
        day = next(days)
        analysis = compared(variants, id=f"run {day}", created=datetime(2026, 1, day, tzinfo=UTC), **fields)
        assert analysis.variants and analysis.pairs is not None  # Derived now, while `compared` judges this one.
        return Run(draft.workload, analysis.record.experiment, analysis)

    return make


def graph(**operators):
    counts = dict.fromkeys(("forward", "backward", "fused", "callbacks", "recomputed"), 0)
    summary = GraphSummary(nodes=sum(operators.values()), operators=operators, fingerprint=str(operators), **counts)
    return {"execution": summary}


def test_a_flip_keeps_the_measured_row_and_offers_just_that_change(run):
    runs = [run({"eager": ran(100), "ort": ran(80), "compile": ran(90)})]
    draft = Scoreboard(Draft.of("mlp", ["eager", "compile", "ort"]), runs).flip("allow_spinning", False)
    board = Scoreboard(draft, runs)
    assert draft.names == ["eager", "compile", "ort", CALM]
    assert (board.change.text, board.change.to_run.names) == ("allow_spinning=false", ["eager", "ort", CALM])
    assert board.flip("use_static_shape", True).names[3:] == [f"{CALM},use_static_shape=true"]
    back = board.flip("allow_spinning", True)
    assert (back.names, back.selected) == (["eager", "compile", "ort"], 2)


def test_a_change_before_any_run_is_run_beside_what_it_changed():
    change = Scoreboard(Scoreboard(DRAFT).flip("allow_spinning", False)).change
    assert change.to_run.names == change.draft.names == ["eager", "ort", CALM]
    assert not Scoreboard(change.draft).change_is_next, "the first run is of the whole form"
    queued = Run(DRAFT.workload, change.to_run.to_experiment(), None, Progress("Waiting"))
    board = Scoreboard(change.draft, [queued])
    assert board.change is None and {row.stage for row in board.rows} == {"queued"}


def test_rows_come_from_several_runs_and_a_ratio_from_one(run):
    runs = [
        run({"eager": ran(300), "compile": ran(100)}),
        run({"eager": ran(100), "ort": ran(80, graphs=graph(A=5, B=2)), CALM: ran(40, 400, graphs=graph(A=3, C=1))}),
    ]
    draft = Draft.of("mlp", ["eager", "compile", "ort", CALM])
    rows = Scoreboard(draft, runs).rows
    assert [row.speed.text for row in rows] == ["the baseline", "3.00×", "1.25×", "2.50×"]
    calm = rows[3]
    assert (calm.origin, calm.origin_speed.text, calm.training.tag) == (rows[2].badge, "2.00×", "match")
    assert (str(calm.memory), str(calm.graph)) == ("400 MiB (20% less)", "+1 \N{MINUS SIGN}4 nodes (from 7 to 4)")
    assert "2.50×" in scores.table(rows)
    assert Scoreboard(draft.select(1).make_baseline(), runs).rows[2].speed.note == "not timed together"


def test_a_variant_keeps_its_letter_in_every_run_and_in_its_results(run):
    draft = Draft.of("mlp", ["eager", "compile", "ort", CALM])
    runs = [run({"eager": ran(100), "compile": ran(90), "ort": ran(80)})]
    board = Scoreboard(draft, runs)
    experiment, _ = board.with_letters(board.change.to_run.to_experiment(), run_experiment)
    second = run({"eager": ran(100), "ort": ran(80), CALM: ran(70)}).analysis
    second = Analysis(second.record.model_copy(update={"experiment": experiment}), second.folder)
    runs.append(Run(draft.workload, experiment, second))

    def letters(draft):
        return "".join(row.badge.letter for row in Scoreboard(draft, runs).rows)

    assert "".join(badge.letter for badge in badges(second)) == "ACD"
    assert (letters(draft), letters(draft.make_baseline()), letters(draft.remove(1).add())) == ("ABCD", "DABC", "ACDE")
    assert letters(draft.with_settings(batch_size=3).remove(1)) == "ACD"


def test_rows_are_out_of_date_once_a_file_is_edited_and_are_not_recommended(run, tmp_path):
    (file := tmp_path / "model.py").write_text("before")
    runs = [run({"eager": ran(100), "ort": ran(50)}, sources=fingerprint.hash_files([str(file)]))]
    assert Scoreboard(DRAFT, runs).advice.recommendation.variant == "ort"
    file.write_text("after it")
    board = Scoreboard(DRAFT, runs)
    assert str(board.rows[1].training).startswith("out of date (model.py has changed") and not board.rows[1].speed
    assert board.advice is None and board.more is None and board.afresh.names == ["eager", "ort"]
    file.write_text("before")
    assert Scoreboard(DRAFT, runs).rows[1].speed.text == "2.00×"


def test_rows_are_out_of_date_once_a_run_finds_another_workload(run):
    runs = [run({"eager": ran(100), FAST: ran(50)})]
    runs.append(run({"eager": ran(100), "ort": ran(50)}, verdicts={"ort": "mismatch"}, fingerprint="edited"))
    for order in (runs, runs[::-1]):  # The older one may have been opened later.
        board = Scoreboard(Draft.of("mlp", ["eager", "ort", FAST]), order)
        assert [row.training.tag for row in board.rows[1:]] == ["mismatch", "out of date"]
        assert board.advice.recommendation.variant is None


@pytest.mark.parametrize("state", ["complete", "cancelled"])
def test_a_weaker_run_replaces_no_settled_verdict(run, state):
    status = "ok" if state == "complete" else state
    noisy = {"eager": ran(100, status=status), "ort": ran((60, 100, 150), status=status)}
    runs = [run({"eager": ran(100), "ort": ran(80)}), run(noisy, state=state)]
    assert runs[1].analysis.pairs[0].verdict == "inconclusive"
    board = Scoreboard(DRAFT, runs)
    assert (board.rows[1].speed.text, board.rows[1].speed.tag) == ("1.25×", "faster")
    assert board.advice.recommendation.advice.startswith("Use ort. It is 1.25×")
    assert board.more[0] is runs[0].analysis


def test_an_open_question_of_the_newest_run_hides_no_settled_row(run):
    runs = [run({"eager": ran(100), FAST: ran(50)}), run({"eager": ran(100), "ort": ran((60, 100, 150))})]
    advice = Scoreboard(Draft.of("mlp", ["eager", "ort", FAST]), runs).advice
    assert advice.recommendation.variant == FAST
    assert [(offer.key, offer.advised) for offer in advice.follow_ups] == [("refine", False)], "or it hides the line"


def test_a_row_that_was_cancelled_before_it_began_is_not_out_of_date(run):
    never = {name: broke("Cancelled.", "cancelled") for name in ("eager", "ort")}
    runs = [run(never, state="cancelled", fingerprint=""), run({"eager": ran(100), FAST: ran(50)})]
    assert not any(Scoreboard(DRAFT, runs).rows[1].cells)


def test_a_fault_stands_until_the_row_is_measured_afresh(run):
    def trained(steps):
        return Curve(losses=(1.0,) * steps, step_ms=(1.0,) * steps)

    short = {"eager": ran(100), "ort": ran(50, curve=trained(3))}
    runs = [run(short, verdicts={"ort": "mismatch"}), run(short)]
    board = Scoreboard(DRAFT, runs)
    assert board.rows[1].training.tag == "mismatch" and board.more is None
    assert board.advice.recommendation.variant is None and board.advice.follow_ups[0].key == "repair"
    assert Scoreboard(DRAFT, [runs[0], replace(runs[1], renews="ort")]).rows[1].speed.text == "2.00×"
    for steps, tag in ((30, "failed"), (2, "match")):
        runs = [run({"eager": ran(100), "ort": broke(NO_KERNEL, curve=trained(steps))}), run(short)]
        assert Scoreboard(DRAFT, runs).rows[1].training.tag == tag


def test_a_full_scoreboard_refuses_what_would_need_a_row(run):
    threads = [f"ort:intra_op_num_threads={number}" for number in range(1, MAX_DRAFT_VARIANTS - 1)]
    draft = Draft.of("mlp", ["eager", *threads, "ort"])
    with pytest.raises(InputError, match="needs a row of its own"):
        Scoreboard(draft, [run({"eager": ran(100), "ort": ran(80)})]).flip("allow_spinning", False)
    with pytest.raises(InputError, match=f"no row for {FAST}"):
        draft.including(Draft.of("mlp", [FAST]).to_experiment().variants)


def test_a_typed_value_owes_nothing_to_the_digits_on_its_way(run):
    one, name = "ort:intra_op_num_threads=1", "intra_op_num_threads"
    runs = [run({"eager": ran(100), "ort": ran(80), one: ran(90)})]
    editing = Editing(Draft.of("mlp", ["eager", "ort", one]).select(1))
    for text in ("1", "12"):
        editing = editing.to(Scoreboard(editing.before(name), runs).flip(name, text), name)
    change = Scoreboard(editing.draft, runs).change
    assert (change.text, change.origin, len(editing.draft.variants)) == (f"{name}=12", "ort", 4)


def test_no_advice_names_ort_where_it_cannot_run(compared, monkeypatch):
    monkeypatch.setattr("workbench.results.analysis.speeds._ort_obstacle", lambda device: "It has no provider.")
    for variants in ({"eager": ran(100)}, {"eager": ran(100), "compile": ran(200)}, {"eager": ran(99), PLAIN: ran(50)}):
        analysis = compared(variants)
        assert "ort:" not in " ".join([analysis.recommendation.text, *(each.text for each in analysis.findings)])


def test_a_notebook_gets_its_advice_in_python(compared, run):
    shown = Comparison(compared({"eager": ran(100), "ort": ran(200)}))
    assert shown.recommendation.paste.startswith("ort-workbench compare")
    board = Scoreboard(DRAFT, [run({"eager": ran(100), "ort": ran(200)})])
    for text in (repr(shown), shown._repr_html_().partition("<details")[0], board.advice.html(in_python=True)):
        assert "workbench.compare(" in text and "ort-workbench" not in text


@pytest.mark.parametrize(
    ("first", "calm_ms", "verdict", "variant", "words"),
    [
        (ran(50), 80, "match", FAST, "2.00× as fast as eager"),
        (ran(50), 60, "match", FAST, f"earlier run. It has not been timed beside {CALM}"),
        (ran(50), 40, "match", CALM, "2.50× as fast as eager"),
        (ran(80, 200), 80, "match", FAST, "60% less memory"),
        (ran(80), 80, "match", "ort", "1.25× as fast as eager"),
        (ran(50), 80, "mismatch", "ort", "1.25× as fast as eager"),
        (ran(50), 80, "unchecked", "ort", "1.25× as fast as eager"),
    ],
)
def test_the_recommendation_weighs_the_rows_of_earlier_runs(run, first, calm_ms, verdict, variant, words):
    runs = [
        run({"eager": ran(100), "ort": ran(80), FAST: first}, verdicts={FAST: verdict}),
        run({"eager": ran(100), "ort": ran(80), CALM: ran(calm_ms)}),
    ]
    draft = Draft.of("mlp", ["eager", "ort", FAST, CALM])
    found = Scoreboard(draft, runs).advice.recommendation
    assert found.variant == variant and words in found.advice
    assert ("fast" in found.paste) == (variant == FAST)
    assert Scoreboard(draft.remove(2), runs).advice.recommendation == runs[1].analysis.recommendation


@pytest.mark.parametrize(("fast_ms", "variant", "advised"), [(50, FAST, []), (150, "eager", ["run"])])
def test_a_recipe_that_has_a_row_is_not_advised_as_the_next_thing_to_try(run, fast_ms, variant, advised):
    runs = [run({"eager": ran(100), FAST: ran(fast_ms)}), run({"eager": ran(100), "ort": ran(200)})]
    assert follow_ups(runs[1].analysis)[0].label == "Try the fast recipe"
    advice = Scoreboard(Draft.of("mlp", ["eager", "ort", FAST]), runs).advice
    assert advice.recommendation.variant == variant
    assert [offer.key for offer in advice.follow_ups if offer.advised] == advised
    assert f"{FAST} may do better" not in advice.recommendation.advice


def test_figures_show_only_for_the_workload_that_they_were_measured_on(run):
    runs = [run({"eager": ran(100), "ort": ran(80)})]
    for same in ({"budget": 3}, {"batch_size": 256.0}, {"device": DRAFT.device}, {"seq_len": 9}):
        assert Scoreboard(DRAFT.with_settings(**same), runs).rows[1].speed.text == "1.25×"
    for other in ({"batch_size": 3}, {"size": "tiny"}, {"precision": "bf16"}, {"lr": 0.1}):
        assert not any(Scoreboard(DRAFT.with_settings(**other), runs).rows[1].cells)


def test_a_variant_that_trains_something_else_gets_no_speed(run):
    variants = {"eager": ran(100), "ort": ran(10), CALM: ran(50), "compile": broke(NO_KERNEL)}
    rows = Scoreboard(Draft.of("mlp", variants), [run(variants, verdicts={"ort": "mismatch"})]).rows
    assert [row.training.tag for row in rows[1:]] == ["mismatch", "match", "failed"]
    assert not rows[1].speed and not rows[2].origin_speed.text and rows[2].speed.text == "2.00×"


def test_switches_that_cannot_matter_are_marked_before_and_after_a_run(run):
    assert "every label" in Scoreboard(DRAFT).idle["loss_as_submodule"]
    assert "enable_grad_acc_optimization" not in Scoreboard(DRAFT.with_settings(grad_accum=2)).idle
    gpt2 = Draft.of("gpt2")
    assert "loss_as_submodule" not in Scoreboard(gpt2).idle
    dense = WorkloadInfo(description="", parameters=1, trainable_parameters=1, label_density=0.99)
    assert "99%" in Scoreboard(gpt2, [run({"ort": ran(1)}, gpt2, workload=dense)]).idle["loss_as_submodule"]


def test_the_advised_run_is_a_follow_up(compared):
    advised = follow_ups(compared({"ort": ran(100)}))[0]
    assert advised.label == "Run it beside eager" and [v.name for v in advised.experiment.variants] == ["eager", "ort"]


def test_undo_takes_back_an_edit_or_a_typed_word_but_not_a_selection():
    editing = Editing(DRAFT).to(DRAFT.add())
    for text in ("m", "my"):
        editing = editing.to(editing.draft.rename(text), "name")
    editing = editing.to(editing.draft.select(0))
    assert editing.undo().draft.names == ["eager", "ort", "ort#2"]
    assert editing.undo().undo().undo().draft == DRAFT
    assert editing.undo().redo().draft == editing.draft
    assert not editing.undo().to(DRAFT).future

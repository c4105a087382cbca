"""The recommendation and the findings, on made-up comparisons whose right answers are known."""

import html
import re
from pathlib import Path

import pytest
from rich.console import Console
from typer.testing import CliRunner

from tests.analysis.records import record, series
from workbench import runner
from workbench.experiment.check import Check, Freezes
from workbench.experiment.graph import GraphSummary
from workbench.experiment.observations import InPyTorch, OperatorTime, OrtReport, TraceNote
from workbench.experiment.record import VariantRecord
from workbench.experiment.samples import Arithmetic, Curve, Evaluation, MemoryPoint, Peaks
from workbench.experiment.search import Search
from workbench.experiment.workload import WorkloadInfo
from workbench.inputs.request import build_experiment
from workbench.results.analysis import Analysis, parity
from workbench.results.analysis.schema import Parity
from workbench.results.store import Folder
from workbench.runner import Progress, VariantProgress
from workbench.ui.cli import app
from workbench.ui.comparison import Comparison
from workbench.ui.forms.follow_ups import follow_ups
from workbench.ui.views import plots, scores, sections, terminal
from workbench.ui.views.export import report_text
from workbench.ui.views.terminal_progress import live_progress

MIB = 1 << 20
SAFE, CALM = "ort:recipe=safe", "ort:allow_spinning=false"
FAST, PLAIN_FAST = "ort:recipe=fast", "eager:recipe=fast"
ENABLE = "import workbench; workbench.enable(model, backend="
NO_KERNEL = "ORT has no kernel for Foo in module 'head' on this device with these types."


def ran(step_ms, mib=500, setup_mib=0, held_mib=None, **fields):
    peaks = Peaks(idle_bytes=1, setup_bytes=setup_mib * MIB, steady_bytes=mib * MIB, host_bytes=1)
    if held_mib:
        sizes = dict.fromkeys(("weights_bytes", "gradients_bytes", "optimizer_bytes"), 0)
        fields["timeline"] = (MemoryPoint(phase="forward", activations_bytes=held_mib * MIB, **sizes),)
    steps = [(ms,) * 5 for ms in step_ms] if isinstance(step_ms, tuple) else [(step_ms,) * 5] * 3
    usual = {"status": "ok", "message": "", "first_step_s": 1.0, "series": tuple(map(series, steps)), "peaks": (peaks,)}
    return VariantRecord(**usual | fields)


def broke(message, status="failed", **fields):
    return VariantRecord(status=status, message=message, **fields)


@pytest.fixture
def compared(monkeypatch):
    """Variants by name. Each one that ran matches PyTorch, unless `verdicts` says otherwise."""

    def make(variants, verdicts=None, model="mlp", **fields):
        def judge(_, index):
            name, measured = list(variants.items())[index]
            verdict = (verdicts or {}).get(name, "match" if measured.series else "unchecked")
            return verdict if isinstance(verdict, Parity) else Parity(verdict=verdict, reason="A reason.")

        monkeypatch.setattr(parity, "judge", judge)
        fields |= {"experiment": build_experiment(model, variants, device="cpu"), "variants": tuple(variants.values())}
        return Analysis(record((1, 1, 1)).model_copy(update={"fingerprint": "f"} | fields), Folder(Path("nowhere")))

    return make


def said(analysis):
    return " ".join(finding.text for finding in analysis.findings)


def printed(analysis, everything=False):
    console = Console(width=100, record=True)
    console.print(terminal.comparison(analysis, everything), crop=False)
    return console.export_text()


def every_form(analysis):
    comparison = Comparison(analysis)
    reports = [report_text(analysis, name) for name in ("r.md", "r.json")]
    page = report_text(analysis, "r.html").partition("<main>")[2].partition("</main>")[0]
    return [printed(analysis), repr(comparison), comparison._repr_html_().partition("</style>")[2], page, *reports]


def test_the_fastest_sound_variant_is_recommended_with_its_line(compared):
    variants = {"eager": ran(100, 877), "ort": ran(80), CALM: ran(50, 778), "ort:use_static_shape=true": ran(10)}
    analysis = compared(variants, {"ort:use_static_shape=true": "mismatch"})
    advised, line = analysis.to_dict()["recommendation"], f"{ENABLE}'ort', recipe='stock', allow_spinning=False)"
    assert "Do not use ort:use_static_shape=true" in advised["text"]
    assert advised["variant"] == CALM and advised["text"].endswith(f"`{line}`")
    assert "2.00× as fast as eager" in advised["text"] and "11% less memory (778 against 877 MiB)" in advised["text"]
    for text in map(html.unescape, every_form(analysis)[:-1]):
        assert text.index("Do not use") < text.index(line)


@pytest.mark.parametrize(
    ("variants", "chosen", "paste"),
    [
        ({"eager": ran(100), CALM: ran(50), "ort": ran(51)}, "ort", f"{ENABLE}'ort', recipe='stock')"),
        ({"eager": ran(100), "ort": ran(50), CALM: ran(51, 300)}, CALM, f"{ENABLE}'ort', recipe='stock', allow"),
        ({"eager": ran(100), "ort": ran(101, 300)}, "ort", f"{ENABLE}'ort', recipe='stock')"),
        ({"eager": ran(100), "compile": ran(50), "ort": ran(80)}, "compile", f"{ENABLE}'compile')"),
        ({"ort": ran(130), "eager": ran(100)}, "eager", f"ort-workbench compare mlp -v ort -v eager -v {PLAIN_FAST} "),
        (
            {"ort": ran(130), "eager": ran(100), FAST: ran(120), PLAIN_FAST: ran(101)},
            "eager",
            "ort-workbench tune mlp --device cpu",
        ),
        ({"ort": ran(100), CALM: ran(130)}, "ort", f"{ENABLE}'ort', recipe='stock')"),
        ({"eager": ran(100), "ort": ran((70, 95, 130))}, None, "ort-workbench refine 20260101-120000-00aa --budget"),
        ({"eager": ran(100)}, None, f"ort-workbench compare mlp -v eager -v {PLAIN_FAST} -v {FAST} "),
        ({CALM: ran(100)}, None, f"ort-workbench compare mlp -v eager -v {CALM} "),
        ({"eager": broke("KeyError: 'x'"), "ort": broke("KeyError: 'x'")}, None, ""),
        ({"ort": broke("No answer.", "timed_out")}, None, "ort-workbench compare mlp -v ort --device cpu --timeout"),
        (
            {"eager": ran(100), "ort": broke("The worker crashed with SIGABRT (Aborted).")},
            "eager",
            f"ort-workbench compare mlp -v eager -v ort -v {PLAIN_FAST} --",
        ),
        ({"eager": ran(100), FAST: ran(70), PLAIN_FAST: ran(50)}, PLAIN_FAST, f"{ENABLE}'eager', recipe='fast')"),
        ({"eager": ran(100), FAST: ran(50, first_step_s=9.0), PLAIN_FAST: ran(51)}, PLAIN_FAST, ENABLE),
    ],
)
def test_every_outcome_ends_in_a_decision(compared, variants, chosen, paste):
    advised = compared(variants).recommendation
    assert advised.variant == chosen and advised.paste.startswith(paste) and bool(advised.paste) == bool(paste)


def test_a_trainer_gets_a_line_for_a_trainer(compared):
    paste = compared({"eager": ran(100), FAST: ran(50)}, model="trainer:Net").recommendation.paste
    assert paste == "import workbench; workbench.enable(trainer, backend='ort', recipe='fast')"


def test_a_speed_up_beside_unchecked_carries_that_word_and_is_not_recommended(compared):
    done = Check(complete=True)
    variants = {"eager": ran(100), "ort": ran(50, check=done), CALM: ran(25, check=done)}
    analysis = compared(variants, {"ort": "unchecked", CALM: "unchecked"})
    assert analysis.recommendation.variant is None and "Do not switch" in analysis.recommendation.text
    labels = [note.text for note in plots.throughput(analysis).layout.annotations]
    for text in (*every_form(analysis)[:-1], analysis.headline, " ".join(labels)):
        flat = " ".join(re.sub(r"<[^>]+>", " ", text).split())
        after = re.findall(r"(?<!–)[24]\.00×(?=(.{0,160}))", flat)
        assert after and all("unchecked" in rest for rest in after), after


def test_measuring_more_is_offered_in_the_form_that_can_work(compared):
    undecided = {"eager": ran(100), "ort": ran((70, 95, 130))}
    (offered,) = follow_ups(compared(undecided))
    assert (offered.label, offered.advised, offered.experiment.budget_s) == ("Measure more", True, 120)
    assert compared(undecided, model="callable:f").recommendation.paste.startswith("workbench.refine('2026")
    released = compared(undecided, fingerprint="")
    assert released.recommendation.paste.startswith("ort-workbench compare mlp") and not follow_ups(released)


def test_drifting_buffers_never_read_as_the_same_model(compared):
    analysis = compared({"eager": ran(100), "ort": ran(50)}, {"ort": Parity(verdict="match", buffers=("bn.mean",))})
    assert all("same model" not in text and "drifted" in text for text in every_form(analysis))


def test_a_match_keeps_its_caveat_and_the_evaluation_is_shown(compared):
    eager, ort = (
        ran(ms, evaluation=Evaluation(loss=loss, batches=8, unseen=True)) for ms, loss in ((9, 0.31), (5, 0.32))
    )
    analysis = compared({"eager": eager, "ort": ort}, {"ort": Parity(verdict="match", caveat="trace froze m.py:12")})
    assert "trace froze m.py:12" in analysis.recommendation.text and "trace froze m.py:12" in sections.summary(analysis)
    assert "on 8 unseen batches, the final loss is 0.31 for eager and 0.32 for ort." in said(analysis)


def test_every_ratio_is_a_speed(compared):
    analysis = compared({"eager": ran(100), "ort": ran(130), CALM: ran(169)})
    assert analysis.headline == f"ort 0.77×, slower; {CALM} 0.59×, slower"
    assert "ort is only 0.77× as fast as eager" in said(analysis)
    for text in (*every_form(analysis)[:-1], printed(analysis, everything=True)):
        assert "0.77×" in text and "1.30×" not in text and "1.69×" not in text


@pytest.mark.parametrize(
    ("measured", "verdict", "cure"),
    [
        (ran(50), "mismatch", "`recipe=safe` should cure it"),
        (broke(NO_KERNEL), "unchecked", "`torch_fallback=true` has PyTorch run that operator, and `recipe=safe`"),
        (broke("RuntimeError: no trace (at m.py:3)"), "unchecked", "(at m.py:3). `recipe=safe` should cure it"),
    ],
)
def test_what_the_repair_would_cure_says_so_and_is_run_next(compared, measured, verdict, cure):
    analysis = compared({"eager": ran(100), CALM: measured}, {CALM: verdict})
    assert cure in analysis.findings[0].text and analysis.recommendation.variant is None
    assert analysis.recommendation.paste == f"ort-workbench compare mlp -v eager -v {CALM},recipe=safe --device cpu"
    offered = follow_ups(analysis)[0]
    assert offered.advised and offered.experiment.variants[1].switches == {"allow_spinning": False, "recipe": "safe"}


def test_the_repair_of_a_function_is_a_python_call(compared):
    analysis = compared({"ort": broke(NO_KERNEL)}, model="callable:build")
    assert analysis.recommendation.paste == f"workbench.compare(build, variants=['{SAFE}'], device='cpu')"


@pytest.mark.parametrize(
    ("variants", "cure"),
    [
        ({"ort": broke(NO_KERNEL), SAFE: ran(50)}, f"`recipe=safe` cures it: {SAFE} trains correctly."),
        ({"ort": broke(NO_KERNEL), f"{CALM},recipe=safe": ran(50)}, f"{CALM},recipe=safe trains correctly."),
        ({"ort": broke(NO_KERNEL), SAFE: broke(NO_KERNEL)}, "these types."),
        ({"ort": broke(NO_KERNEL), FAST: broke(NO_KERNEL)}, "these types."),
        ({"ort": broke(NO_KERNEL), FAST: ran(150)}, f"`recipe=fast` cures it: {FAST} trains correctly."),
        ({CALM: broke(NO_KERNEL), "ort": ran(50)}, "Leave out `allow_spinning=false`: ort trains correctly."),
        ({"ort": broke("Use DistributedDataParallel.")}, "Use DistributedDataParallel."),
        ({"ort": broke("Too large.", "out_of_memory")}, "Too large."),
    ],
)
def test_the_repair_is_not_offered_where_it_was_tried_or_cannot_help(compared, variants, cure):
    analysis = compared({"eager": ran(100)} | variants)
    assert analysis.variants[1].message.endswith(cure)
    assert "repair" not in [offered.key for offered in follow_ups(analysis)]


def test_a_failure_on_a_later_batch_names_the_line_that_the_trace_froze(compared):
    frozen = TraceNote(kind="value", text="len() is kept", file="m.py", line=7, source="n = len(x)")
    failed = broke("ORT failed to run Reshape: bad shape", ort=OrtReport(trace_notes=(frozen,)))
    message = compared({"ort": failed}).variants[0].message
    assert "m.py:7 (`n = len(x)`), len() is kept. `recipe=safe`" in message


def test_a_small_saving_never_hides_a_larger_cost(compared):
    text = said(compared({"eager": ran(100, 400, held_mib=2), "ort": ran(50, 460, held_mib=1)}))
    assert "uses 15% more memory (460 against 400 MiB). Its activations take 50% less (1.00" in text
    assert "so the difference in the peak lies elsewhere" in text
    analysis = compared({"eager": ran(100, 400), "ort": ran(50, 300, setup_mib=900)})
    assert "25% less memory (300 against 400 MiB), but 900 MiB during set-up" in analysis.recommendation.text


def test_dropped_checkpointing_is_said_where_nothing_is_recomputed(compared):
    variants = {
        name: ran(50).model_copy(
            update={"graphs": {"execution": GraphSummary.model_construct(recomputed=nodes, operators={})}}
        )
        for name, nodes in (("ort", 0), ("ort:memory_optimization_level=1", 4))
    }
    for repeated, times in ((1e6, 1), (0, 0)):
        counted = Arithmetic(step_flops=3e6, recomputed_flops=repeated, flops_per_s=1e9)
        assert said(compared(variants, arithmetic=counted)).count("checkpointing was dropped under ort:") == times


def profile(**ms):
    return tuple(OperatorTime(operator=name, module="", phase="forward", ms=ms[name], calls=1) for name in ms)


@pytest.mark.parametrize(
    ("step_ms", "operators", "why"),
    [
        (50, profile(MatMul=20, Gelu=20), "saves time in matrix products (20.0 against 60.0 ms) and the optimizer"),
        (150, profile(MatMul=60, GeluGrad=60), "loses time in GELU (60.0 against 20.0 ms, above all in GeluGrad)"),
        (150, profile(MatMul=60, Gelu=20), "loses time in backward (75.0 against 50.0 ms) and forward"),
        (100, profile(MatMul=40, Gelu=40), "saves time in matrix products (40.0 against 60.0 ms), but loses time in G"),
        (100, profile(MatMul=60, Gelu=20), "spend their time alike, with 60% of it in matrix products."),
        ((90, 300, 900), profile(MatMul=60, Gelu=20), "Little of that is inside the operators"),
        ((70, 95, 130), (), "within the noise of 15 timed steps"),
    ],
)
def test_every_speed_verdict_has_a_reason(compared, step_ms, operators, why):
    eager = ran(100, operators=profile(mm=60, gelu=20))
    assert why in said(compared({"eager": eager, "ort": ran(step_ms, operators=operators)}))


def test_the_limit_is_the_arithmetic_at_the_machines_rate(compared):
    counted = Arithmetic(step_flops=4e9, recomputed_flops=0, flops_per_s=1e11)
    text = said(compared({"eager": ran(100), "ort": ran(80)}, arithmetic=counted))
    assert "(100 GFLOP/s)" in text and "take 40.0 ms, 40% of eager's step" in text and "over 2.50× as fast" in text


def test_a_switch_is_judged_against_the_variant_that_lacks_it(compared):
    analysis = compared({"eager": ran(100), CALM: ran(40), "ort": ran(50), f"{CALM},use_static_shape=true": ran(44)})
    assert "With `allow_spinning=false`, ort is 1.25× as fast as without it" in said(analysis)
    assert f"With `use_static_shape=true`, {CALM} is only 0.91× as fast as without it" in said(analysis)
    assert sections.pairs(analysis).count("99% interval") == len(analysis.pairs) == 6
    assert "the effect of use_static_shape=true" in sections.pairs(analysis)


def test_what_stayed_in_pytorch_and_what_was_reused_are_said(compared):
    left = InPyTorch(reason="it draws noise", operator="randn", module="vae", file="m.py", line=9, share=0.2)
    guarded = ran(50, ort=OrtReport(ort_share=0.8, in_pytorch=(left,), graph_count=2), reused=("parity", "memory"))
    for text in every_form(compared({"eager": ran(100), SAFE: guarded}))[:-1]:
        flat = " ".join(text.split())
        assert "ORT ran 80%" in flat and "randn in vae at m.py:9 (it draws noise)" in flat
        assert f"parity and memory of {SAFE}. All timings are new." in flat


def test_the_loss_curve_starts_after_the_set_up_that_the_table_gives(compared):
    analysis = compared({"ort": ran(100, first_step_s=3.1, curve=Curve(losses=(2, 1), step_ms=(400, 100)))})
    assert analysis.variants[0].setup_s == pytest.approx(3)
    assert plots.loss_by_time(analysis).data[0].x == (3.1, 3.2)


def test_a_running_comparison_shows_each_figure_as_it_lands(compared, capsys):
    def so_far(steps, verdict):
        timed = {name: ran(ms, status="cancelled") for name, ms in (("eager", 100), ("ort", 50))}
        if steps:
            timed = {
                n: v.model_copy(update={"series": (series([v.series[0].turns[0].step_ms[0]]),)})
                for n, v in timed.items()
            }
        analysis = compared(timed, {"eager": "unchecked", "ort": verdict}, state="running")
        return Progress("Timing", (VariantProgress("eager"), VariantProgress("ort")), analysis=analysis)

    expected = [
        (True, "unchecked", "about 2.0× the speed, provisional, unchecked (a few steps, no interval yet)"),
        (False, "match", "2.00×, faster (99% interval"),
        (False, "mismatch", "mismatch (A reason.)"),
    ]
    with live_progress() as show:
        for few, verdict, line in expected:
            show(progress := so_far(few, verdict))
            assert f"ort: {line}" in capsys.readouterr().err
            page = sections.progress(progress)
            assert ("99%" in page, "provisional" in page, "mismatch" in page) == (
                verdict == "match",
                few,
                verdict == "mismatch",
            )


@pytest.mark.parametrize(
    ("verdict", "flags", "status"), [("unchecked", [], 0), ("unchecked", ["--strict"], 1), ("match", ["--strict"], 0)]
)
def test_strict_takes_unchecked_for_a_failure(compared, monkeypatch, verdict, flags, status):
    made = compared({"eager": ran(100), "ort": ran(50)}, {"ort": verdict}).record
    monkeypatch.setattr(runner, "run_experiment", lambda *_: made)
    assert CliRunner().invoke(app, ["compare", "mlp", *flags], catch_exceptions=False).exit_code == status


def test_checkpointing_is_a_rival_of_plain_pytorch_and_not_the_reference(compared):
    saver = "eager:gradient_checkpointing=true"
    slower = compared({saver: ran(130, mib=300), "eager": ran(100), "ort": ran(120)}, model="bert").recommendation
    assert slower.variant == "eager" and f"If memory is short, {saver} uses 40% less" in slower.advice
    free = compared({saver: ran(100, mib=300), "eager": ran(100)}, model="bert").recommendation
    assert free.variant == saver and free.paste == f"{ENABLE}'eager', gradient_checkpointing=True)"
    assert compared({saver: ran(100)}, model="bert").recommendation.advice.startswith("Run it beside eager")


BRANCH = Parity(verdict="mismatch", reason="The loss differed.", causes=("/my code/m.py:12 (`if x.sum():`): a branch",))


def test_a_mismatch_leads_with_its_line_even_where_more_timing_is_advised(compared):
    analysis = compared({"eager": ran(100), SAFE: ran((70, 95, 130)), "ort": ran(50)}, {"ort": BRANCH})
    assert analysis.recommendation.next_step == "refine" and analysis.headline.startswith("ort mismatch at m.py:12;")
    assert analysis.recommendation.text.startswith("Do not use ort: it does not train the same model as PyTorch. /my")
    for text in every_form(analysis):
        assert text.index("m.py:12") < text.index("measure more")
    assert "m.py:12" in sections.summary(analysis) and "m.py:12" in scores.training(scores.Measured(analysis, 2)).note


def test_a_report_names_no_command_that_needs_this_store(compared):
    analysis = compared({"eager": ran(100), "ort": ran((70, 95, 130))})
    assert "ort-workbench refine" in printed(analysis)
    for name in ("r.md", "r.html"):
        assert "Not settled yet" in (text := report_text(analysis, name)) and "workbench refine" not in text


def test_five_findings_are_shown_with_the_reason_among_them_and_the_rest_is_folded(compared):
    skipping = ran(40, ort=OrtReport(skipped_share=0.45))
    variants = {"eager": ran(100), "ort": ran(80, 900), CALM: ran(70), FAST: skipping}
    analysis = compared(variants, notes=tuple(f"Note {number}." for number in range(7)))
    shown = [finding.text for finding in analysis.findings if not finding.folded]
    assert len(shown) == 5 and any(f"{FAST} saves time in" in text and "skips 45%" in text for text in shown)
    assert not [text for text in shown if "a step." in text or "trained the same" in text]
    before, _, folded = sections.grounds(analysis).partition("<details>")
    assert before.count("<li") == 5 and "Note 6." in folded and "torch_fallback" not in before
    assert "Note 6." not in printed(analysis) and "Note 6." in printed(analysis, everything=True)
    assert len(printed(analysis).splitlines()) < 35


def test_a_variant_that_was_tried_is_never_suggested(compared):
    info = WorkloadInfo(description="d", parameters=100, trainable_parameters=1, label_density=0.15)
    graphs = {"execution": GraphSummary.model_construct(recomputed=0, operators={})}
    stock = {"eager": ran(100), "ort": ran(80).model_copy(update={"graphs": graphs})}
    assert f"Try {FAST}" in said(compared(stock, workload=info))
    spoilt = compared(stock | {FAST: ran(40)}, {FAST: "mismatch"}, workload=info)
    assert f"Do not use {FAST}" in spoilt.recommendation.text
    assert not [finding for finding in spoilt.findings if finding.kind == "next" and FAST in finding.suggests]


@pytest.mark.parametrize(
    ("ort", "bound", "line"),
    [(ran(50), True, True), (ran(34), False, False), (ran(34, ort=OrtReport(skipped_share=0.5)), False, True)],
)
def test_no_limit_is_shown_that_a_measured_step_beats(compared, ort, bound, line):
    counted = Arithmetic(step_flops=4e9, recomputed_flops=0, flops_per_s=1e11)
    analysis = compared({"eager": ran(100), "ort": ort}, arithmetic=counted)
    assert ("No backend" in said(analysis), "40.0 ms, 40%" in said(analysis)) == (bound, line)
    assert bool(plots.step_split(analysis).layout.shapes) == line


def test_drift_that_cancels_in_the_ratio_is_not_shown_beside_it(compared):
    analysis = compared({"eager": ran((1000, 2000, 3000)), "ort": ran((500, 1000, 1500))})
    timing = analysis.variants[1].timing
    assert analysis.variants[1].speedup.verdict == "faster" and timing.step_high_ms > 10 * timing.step_low_ms
    assert sections.summary(analysis).count("interval") == 1
    assert max(bar.error_x.array[0] / bar.x[0] for bar in plots.throughput(analysis).data) < 0.05


def test_a_search_does_not_decide_for_pytorch_on_an_open_gain(compared):
    variants = {"eager": ran(100), "ort": ran(130), FAST: ran((50, 76, 110))}
    analysis = compared(variants, search=Search(goal="speed"))
    assert analysis.recommendation.next_step == "refine" and f"{FAST} is 1.34×" in analysis.recommendation.text
    assert not [text for text in every_form(analysis) if "Plain PyTorch is best" in text or "s choice" in text]


@pytest.mark.parametrize("check", [None, Check(failure="The reference ran out of memory.")])
def test_a_check_that_broke_is_no_reason_to_stay_with_pytorch(compared, check):
    verdicts = {FAST: "unchecked"}
    advised = compared({"eager": ran(100), FAST: ran(50, check=check)}, verdicts).recommendation
    assert advised.variant == FAST and "check_every=100" in advised.paste and "unchecked" in advised.text
    undecided = compared({"eager": ran(100), FAST: ran((70, 95, 130), check=check)}, verdicts).recommendation
    assert "measure more" in undecided.text
    beside = compared({"eager": ran(100), "ort": ran(80), FAST: ran(40, check=check)}, verdicts).recommendation
    assert beside.variant == "ort" and f"{FAST} may do better: it is 2.00× as fast as ort" in beside.text


@pytest.mark.parametrize(
    ("status", "advice"), [("timed_out", "Run again with a longer"), ("cancelled", "Run it again")]
)
def test_a_variant_that_ran_out_of_time_has_not_lost(compared, status, advice):
    analysis = compared({"eager": ran(100), "ort": ran(130), FAST: broke("No answer.", status)}, state="cancelled")
    assert analysis.recommendation.text.startswith(advice)


def test_a_terminal_that_cannot_redraw_still_gives_the_stage_and_the_time_left(capsys):
    with live_progress() as show:
        show(Progress("Timing", seconds_left=130))
    assert capsys.readouterr().err == "Timing (up to about 2 min left)\n"


@pytest.mark.parametrize(("step_ms", "advice"), [(50, "Run again with the repair"), (130, "Stay with plain PyTorch")])
def test_a_frozen_line_that_can_go_the_other_way_is_repaired_if_that_can_pay(compared, step_ms, advice):
    check = Check(complete=True, freezes=Freezes(undecided=(TraceNote(kind="branch", text="t", file="m.py", line=3),)))
    analysis = compared({"eager": ran(100), "ort": ran(step_ms, check=check)}, {"ort": "unchecked"})
    assert analysis.recommendation.text.startswith(advice)

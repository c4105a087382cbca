"""The sentences that follow the recommendation."""

import pytest

from tests.analysis.outcomes import CALM, FAST, SAFE, every_form, ran, said
from workbench.experiment.graph import GraphSummary
from workbench.experiment.observations import InPyTorch, OperatorTime, OrtReport
from workbench.experiment.samples import Arithmetic, Evaluation
from workbench.experiment.workload import WorkloadInfo
from workbench.results.analysis.schema import Parity
from workbench.ui.views import plots, sections


def profile(**ms):
    return tuple(OperatorTime(operator=name, module="", phase="forward", ms=ms[name], calls=1) for name in ms)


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
        for name, nodes in (("ort", 0), ("ort:memory_optimization_level=1", 4), ("ort:recipe=safe", 0))
    }
    guarded = {"ort": OrtReport(session={"capture": "guarded"})}
    variants["ort:recipe=safe"] = variants["ort:recipe=safe"].model_copy(update=guarded)
    for repeated, times in ((1e6, 1), (0, 0)):
        counted = Arithmetic(step_flops=3e6, recomputed_flops=repeated, flops_per_s=1e9)
        assert said(compared(variants, arithmetic=counted)).count("checkpointing was dropped under ort:") == times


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

"""The rewrite under every backend: its gain beside the runtime's, and the line that trains with it."""

import pytest

from tests.analysis.outcomes import FAST, PLAIN_FAST, broke, printed, ran, said
from workbench import InputError
from workbench.experiment.observations import OrtReport
from workbench.experiment.switches import parse_variant
from workbench.results.analysis.enable_line import enable_line, read_enable_line
from workbench.ui.forms import Draft, Scoreboard
from workbench.ui.forms.follow_ups import follow_ups
from workbench.ui.forms.switch_exchange import exported, imported

SKIPPING = OrtReport(skipped_share=0.4, rewrites=("skip_unused_tokens",))


@pytest.mark.parametrize(
    ("ort_ms", "added"),
    [(40, "ORT adds 1.25× to that"), (50, "ORT adds nothing to that"), (100, "under ORT, that runs 0.50× as fast")],
)
def test_the_two_gains_are_told_apart(compared, ort_ms, added):
    analysis = compared({"eager": ran(80), FAST: ran(ort_ms, ort=SKIPPING), PLAIN_FAST: ran(50, ort=SKIPPING)})
    text = " ".join(printed(analysis).split())
    assert "Skipping tokens gives 1.60× in plain PyTorch" in text and added in text
    assert not [finding for finding in analysis.findings if finding.suggests]


def test_only_the_same_rewrite_tells_what_a_runtime_adds(compared):
    analysis = compared({"eager": ran(80), f"{FAST},chunked_loss=false": ran(40), PLAIN_FAST: ran(50)})
    assert "ORT adds" not in said(analysis) and f"Add {PLAIN_FAST},chunked_loss=false," in said(analysis)


@pytest.mark.parametrize(
    ("alone", "missing"),
    [(f"{FAST},allow_spinning=true", PLAIN_FAST), (PLAIN_FAST, FAST), ("compile:recipe=fast", PLAIN_FAST)],
)
def test_the_missing_variant_is_offered_unless_it_has_failed(compared, alone, missing):
    variants = {"eager": ran(80), alone: ran(50)}
    offered = follow_ups(compared(variants))[0]
    assert [variant.name for variant in offered.experiment.variants] == ["eager", alone, missing]
    assert "Add " not in said(compared(variants | {missing: broke("The worker crashed with SIGABRT.")}))


def test_a_switch_of_eager_has_an_effect_too(compared):
    both = "eager:skip_unused_tokens=true,chunked_loss=true"
    analysis = compared({PLAIN_FAST: ran(50, ort=SKIPPING), "eager:recipe=safe": ran(80), both: ran(50, ort=SKIPPING)})
    effects = [found.effect for variant in analysis.variants for found in variant.switches.values()]
    assert effects == ["applied", "no_effect", "applied", "no_effect"]


def test_a_gain_that_holds_quicker_kernels_is_not_put_down_to_skipping(compared):
    report = SKIPPING.model_copy(update={"rewrites": ("skip_unused_tokens", "onednn_linear")})
    assert "The rewrite gives" in said(compared({"eager": ran(80), FAST: ran(40), PLAIN_FAST: ran(50, ort=report)}))


def test_the_editor_shows_what_the_recipe_sets_under_this_backend():
    draft = Draft.of("mlp", [PLAIN_FAST], device="cpu")
    assert draft.switch_states["fast_dropout"].value and not draft.switch_states["torch_kernels"].value
    assert draft.set_switch("fast_dropout", False).names == [f"{PLAIN_FAST},fast_dropout=false"]


@pytest.mark.parametrize(
    "text", ["ort", FAST, "ort:recipe=safe,torch_kernels=dropout+bias", "compile", "eager:skip_unused_tokens=true"]
)
def test_the_line_reads_back_as_its_variant(text):
    variant = parse_variant(text)
    assert read_enable_line(enable_line(*variant, check_every=100)) == variant


def test_a_pasted_line_becomes_a_variant_with_the_defaults_of_training():
    board = Scoreboard(Draft.of("mlp", ["eager"]))
    assert imported(board, "model = workbench.wrap(model)", lambda _: "")[0].names == ["eager", "ort:recipe=safe"]
    (line,) = exported(Draft.of("mlp", [PLAIN_FAST])).values()
    assert imported(board, line.text, lambda _: "")[0].names == ["eager", PLAIN_FAST]
    with pytest.raises(InputError, match="written out"):
        imported(board, "workbench.enable(model, recipe=args.recipe)", lambda _: "")


def test_another_backend_keeps_the_switches_that_it_takes():
    draft = Draft.of("mlp", [f"{FAST},allow_spinning=true"]).set_backend("eager")
    assert draft.names == [PLAIN_FAST] and draft.set_backend("ort").names == [f"{FAST},allow_spinning=true"]


def test_the_line_runs_as_it_is_pasted():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    exec(enable_line(*parse_variant(PLAIN_FAST), check_every=100), {"model": model})
    assert model._compiled_call_impl is not None

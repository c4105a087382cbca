import pytest

from tests.runner.helpers import place_of, said


@pytest.mark.parametrize("model", ["ordinary", "shuffled_loader"])
def test_an_ordinary_model_matches_within_a_tight_tolerance(compare, model):
    result = compare(f":{model}")
    parity = result.variants[1].parity
    assert (result.ok, parity.verdict, parity.first_step, parity.parameters) == (True, "match", None, ())
    assert parity.steps >= 4
    assert 0 < parity.gradients[0].error <= parity.gradients[0].tolerance < 1e-3
    assert result.record.reference.rounding_method == "float64"


def test_dropout_is_off_in_every_form_for_the_check_alone(compare):
    result = compare(":every_dropout")
    assert result.variants[1].parity.verdict == "match"
    assert result.variants[1].parity.dropout_off
    assert "Dropout was off for this check only" in said(result)
    assert result.record.variants[1].graphs["exported"].operators["Dropout"] == 4
    assert result.variants[0].losses[0] != pytest.approx(result.record.reference.steps[0].loss)


def test_batch_norm_keeps_its_statistics_and_noise_is_no_mismatch(compare):
    result = compare(":normalised")
    parity = result.variants[1].parity
    assert (parity.verdict, parity.buffers) == ("match", ())
    assert not parity.dropout_off
    assert "running variance" in said(result)


def test_a_model_that_cannot_run_in_float64_is_still_checked(compare):
    result = compare(":stays_in_float32")
    assert result.record.reference.rounding_method == "nudged"
    assert result.variants[1].parity.verdict == "match"


def test_no_grad_holds_and_a_finding_says_that_stock_ort_drops_it(compare):
    result = compare(":target_network")
    assert (result.variants[1].parity.verdict, result.ok) == ("match", True)
    assert "no_grad" in said(result)


def test_a_frozen_branch_is_a_mismatch_at_the_batch_that_takes_the_other(compare):
    result = compare(":branches_on_third_batch")
    assert result.variants[1].parity.first_step == 2
    assert place_of("the frozen branch") in result.findings[0].text


def test_a_branch_that_no_checked_batch_takes_is_still_pointed_out(compare):
    result = compare(":branches_on_a_late_batch", "ort")
    assert result.variants[0].parity.verdict == "match"
    assert place_of("the frozen branch") in said(result)


def test_a_frozen_counter_that_moves_gradients_by_a_hundredth_is_a_mismatch(compare):
    parity = compare(":slightly_scheduled").variants[1].parity
    assert (parity.verdict, parity.first_step) == ("mismatch", 3)
    assert parity.gradients[0].error == pytest.approx(0.01, rel=0.05)


def test_frozen_python_randomness_is_a_mismatch(compare):
    assert compare(":python_coin").variants[1].parity.verdict == "mismatch"


@pytest.mark.parametrize(
    ("model", "reason"),
    [("noisy", "random numbers"), ("unseeded_batches", "batches differ"), ("ill_conditioned", "could hide")],
)
def test_what_cannot_be_checked_is_unchecked_and_says_why(compare, model, reason):
    ort = compare(f":{model}").variants[1]
    assert (ort.status, ort.parity.verdict) == ("ok", "unchecked")
    assert reason in ort.parity.reason


def test_a_finding_says_when_stock_ortmodule_would_be_wrong(compare):
    result = compare(":broadcasts_a_branch")
    assert result.variants[1].parity.verdict == "match"
    assert "stock ortmodule" in said(result).lower()


def test_variants_that_do_not_fit_together_run_in_turn(compare, monkeypatch):
    monkeypatch.setattr("workbench.machine.available_bytes", lambda: 400 << 20)
    result = compare(":ordinary", "eager", "ort", "ort")
    assert not result.record.interleaved
    assert [variant.parity.verdict for variant in result.variants] == ["match"] * 3
    assert result.variants[2].speedup is not None
    assert "ran in turn" in said(result)


def test_a_weight_update_that_the_trace_drops_is_a_mismatch(compare):
    parity = compare(":moving_teacher", "ort").variants[0].parity
    assert (parity.verdict, parity.first_step) == ("mismatch", 1)  # At step 0 the trace itself made the update.
    assert "teacher.weight" in parity.parameters


@pytest.mark.parametrize("model", ["built_from_a_set", "adds_in_place_after_dropout"])
def test_the_check_itself_causes_no_difference(compare, model):
    assert compare(f":{model}", "ort").variants[0].parity.verdict == "match"


def test_a_half_precision_model_is_judged_by_its_own_rounding(compare):
    ort = compare(":in_half_precision", "ort", optimizer="sgd").variants[0]
    assert (ort.status, ort.parity.verdict) == ("ok", "match")


def test_a_loss_with_parameters_trains_and_an_unused_head_is_pointed_out(compare):
    result = compare(":spare_head_and_learned_loss", "ort", steps=7, optimizer="adamw", lr=0.01)
    ort = result.variants[0]
    assert (ort.parity.verdict, ort.parity.unused_parameters) == ("match", ("spare.bias", "spare.weight"))
    assert "loss_fn.offset" in result.record.reference.steps[0].gradient_norms
    assert "weight decay" in said(result)


@pytest.mark.parametrize("model", ["resnet", "t5"])
def test_built_in_models_raise_no_false_alarm(compare, model):
    assert compare(model, "ort", size="tiny").variants[0].parity.verdict == "match"

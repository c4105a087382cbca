"""The first steps of the check. `check` runs the parity pass alone; `compare` is for what needs timing too."""

import pytest

import workbench
from tests.runner.helpers import MODELS, place_of, said

PLANTED = MODELS.with_name("check_models.py")
pytestmark = pytest.mark.usefixtures("without_profiles")


def parity_of(result):
    return result.variants[-1].parity


@pytest.mark.parametrize("model", ["ordinary", "shuffled_loader"])
def test_an_ordinary_model_matches_within_the_floor_and_needs_no_further_pass(check, model):
    result = check(f":{model}")
    parity = parity_of(result)
    assert (result.ok, parity.verdict, parity.first_step, parity.parameters) == (True, "match", None, ())
    assert parity.steps >= 4
    assert 0 < parity.gradients[0].error <= parity.gradients[0].tolerance < 1e-3
    gaps = [gap for step in result.record.variants[0].check.steps for gap in step.gaps.gradients.values()]
    assert {(gap.rounding, gap.spread) for gap in gaps} == {(0, 0)}


def test_dropout_is_off_in_every_form_for_the_check_alone(compare):
    result = compare(":every_dropout", "ort")
    parity, measured = parity_of(result), result.record.variants[0]
    assert (parity.verdict, parity.dropout_off) == ("match", True)
    assert "with dropout off. With its own dropout, as it is timed, its gradients agree" in said(result)
    assert measured.graphs["exported"].operators["Dropout"] == 4
    assert measured.curve.losses[0] != pytest.approx(measured.check.steps[0].loss)


def test_batch_norm_keeps_its_statistics_and_noise_is_no_mismatch(compare):
    result = compare(":normalised", "ort")
    parity, measured = parity_of(result), result.record.variants[0].check
    assert (parity.verdict, parity.buffers, parity.dropout_off) == ("match", (), False)
    assert any(gap.rounding for gap in measured.steps[0].gaps.gradients.values())
    assert "running variance" in said(result)


def test_a_gradient_that_is_all_noise_is_no_mismatch(check):
    assert parity_of(check(f"{PLANTED}:noisy_gradient_of_a_bias")).verdict == "match"


@pytest.mark.parametrize(
    ("model", "words"), [("target_network", "no_grad"), ("broadcasts_a_branch", "stock ortmodule")]
)
def test_a_finding_says_when_stock_ortmodule_would_be_wrong(compare, model, words):
    result = compare(f":{model}", "ort")
    assert (parity_of(result).verdict, result.ok) == ("match", True)
    assert words in said(result).lower()


def test_a_frozen_branch_is_a_mismatch_at_the_batch_that_takes_the_other(check):
    result = check(":branches_on_third_batch")
    assert (parity_of(result).first_step, parity_of(result).steps) == (2, 3)
    assert [place_of("the frozen branch") in cause for cause in parity_of(result).causes] == [True]
    assert place_of("the frozen branch") in said(result)


@pytest.mark.parametrize(
    ("model", "line"),
    [
        (":branches_on_a_late_batch", place_of("the frozen branch")),
        (f"{PLANTED}:clips_by_a_value", place_of("the value with a threshold", PLANTED)),
        (f"{PLANTED}:rare_python_layer_drop", "random.random() < rate"),
        (f"{PLANTED}:rare_layer_drop_in_a_library", "modeling_opt.py:"),
    ],
)
def test_a_frozen_line_that_can_go_the_other_way_earns_no_match(check, model, line):
    parity = parity_of(check(model))
    assert parity.verdict == "unchecked"
    assert line in parity.reason


@pytest.mark.parametrize(
    ("model", "step", "line"),
    [
        ("late_penalty_with_dropout", 100, "calls += 1"),
        ("penalty_in_a_window", 49, "calls += 1"),
        ("every_thousandth_step_by_a_global", 999, "SEEN += 1"),
    ],
)
def test_a_frozen_counter_that_will_matter_is_a_mismatch_now(check, model, step, line):
    parity = parity_of(check(f"{PLANTED}:{model}"))
    assert (parity.verdict, parity.first_step) == ("mismatch", step)
    assert line in parity.causes[0]


@pytest.mark.parametrize("model", ["logs_a_value", "no_python_layer_drop", "no_layer_drop_in_a_library"])
def test_a_harmless_frozen_line_still_matches(check, model):
    parity = parity_of(check(f"{PLANTED}:{model}"))
    assert parity.verdict == "match"
    assert "random" not in parity.reason and "modeling_opt" not in parity.reason


def test_dropout_that_begins_late_is_turned_off_too(compare):
    parity = parity_of(compare(f"{PLANTED}:late_dropout", "eager:fast_dropout=true"))
    assert (parity.verdict, parity.dropout_off) == ("match", True)


def test_state_that_eager_cannot_catch_up_with_is_no_mismatch(compare, monkeypatch):
    monkeypatch.setattr("workbench.runner.survey.LEAST_STEPS", 14)
    assert (
        parity_of(compare(f"{PLANTED}:baseline_in_a_dict", "eager:skip_unused_tokens=true", lr=0.05)).verdict == "match"
    )


def test_steps_that_overflow_in_fp16_are_passed_over(check):
    parity = parity_of(check(f"{PLANTED}:overflows_at_first", "eager:skip_unused_tokens=true", precision="fp16"))
    assert (parity.verdict, 0 < parity.steps < 8) == ("match", True)


def test_a_guarded_variant_follows_a_global_counter(check):
    assert parity_of(check(f"{PLANTED}:every_thousandth_step_by_a_global", "ort:recipe=safe")).verdict == "match"


def test_the_worker_that_is_timed_is_the_one_that_is_checked(compare, monkeypatch):
    monkeypatch.setattr("workbench.runner.parity.reference.record", lambda *_: pytest.fail("a second set-up"))
    monkeypatch.setattr("workbench.runner.parity.later_steps._examine", lambda *_: None)
    parity = parity_of(compare(f"{PLANTED}:short_batch_at_step_30", "ort"))
    assert (parity.verdict, parity.first_step) == ("mismatch", 30)


def test_a_frozen_counter_that_moves_gradients_by_a_hundredth_is_a_mismatch(check):
    parity = parity_of(check(":slightly_scheduled"))
    assert (parity.verdict, parity.first_step) == ("mismatch", 3)
    assert parity.gradients[0].error == pytest.approx(0.01, rel=0.05)
    assert "forward changes calls" in parity.causes[0]


def test_frozen_python_randomness_is_a_mismatch(check):
    parity = parity_of(check(":python_coin"))
    assert parity.verdict == "mismatch"
    assert "random numbers from Python" in parity.causes[0]


def test_a_short_batch_long_after_the_first_steps_is_met(check):
    parity = parity_of(check(f"{PLANTED}:short_batch_at_step_30"))
    assert (parity.verdict, parity.first_step) == ("mismatch", 30)


def test_a_dropped_hook_is_shown_to_be_the_cause(check):
    assert place_of("the dropped hook", PLANTED) in parity_of(check(f"{PLANTED}:hook_in_backward")).causes[0]


def test_an_innocent_branch_is_not_blamed_and_the_module_is_named(check):
    result = check(f"{PLANTED}:validates_and_has_a_wrong_gradient")
    parity = parity_of(result)
    assert (parity.verdict, parity.first_step, parity.causes, parity.module) == ("mismatch", 0, (), "second")
    assert parity.parameters == ("first.weight", "first.bias", "second.weight", "second.bias")
    assert (result.variants[0].status, result.ok) == ("ok", False)
    assert "isfinite" not in said(result)


def test_a_drifting_buffer_is_a_mismatch(check):
    result = check(f"{PLANTED}:drifting_average")
    assert (parity_of(result).verdict, parity_of(result).buffers, result.ok) == ("mismatch", ("average",), False)
    assert "trained the same model" not in said(result)


def test_a_part_in_eval_mode_stays_so(check):
    result = check(f"{PLANTED}:teacher_in_eval_mode")
    steps = result.record.variants[0].check.steps
    assert (parity_of(result).verdict, parity_of(result).dropout_off) == ("match", False)
    assert steps[-1].gaps.buffers["teacher.0.num_batches_tracked"].size == 0


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("noise_that_cannot_be_shared", "random numbers"),
        ("other_batches_in_each_process", "batches differ"),
    ],
)
def test_what_cannot_be_checked_is_unchecked_and_says_why(check, model, reason):
    ort = check(f"{PLANTED}:{model}").variants[0]
    assert (ort.status, ort.parity.verdict) == ("ok", "unchecked")
    assert reason in ort.parity.reason


@pytest.mark.parametrize(
    ("model", "cause"),
    [("crashes_only_in_the_check", "SIGSEGV"), ("cannot_write_in_the_check", "set TMPDIR to another disk")],
)
def test_a_check_that_breaks_is_not_the_variants_failure(check, model, cause):
    result = check(f"{PLANTED}:{model}")
    assert (result.variants[0].status, parity_of(result).verdict) == ("ok", "unchecked")
    assert cause in parity_of(result).reason
    assert not result.record.variants[0].check.complete


def test_variants_that_do_not_fit_together_run_in_turn(compare, monkeypatch):
    monkeypatch.setattr("workbench.machine.available_bytes", lambda: 40 << 20)
    result = compare(":ordinary", "eager", "ort", "ort")
    assert not result.record.interleaved
    assert [variant.parity.verdict for variant in result.variants] == ["match"] * 3
    assert result.variants[2].speedup is not None
    assert "ran in turn" in said(result)
    assert workbench.refine(result.record.id, progress=False).ok


def test_a_weight_update_that_the_trace_drops_is_a_mismatch(check):
    parity = parity_of(check(":moving_teacher"))
    assert (parity.verdict, parity.first_step) == ("mismatch", 1)  # At step 0 the trace itself made the update.
    assert "teacher.weight" in parity.parameters
    assert "changes teacher.weight in place" in parity.causes[0]


@pytest.mark.parametrize("model", ["built_from_a_set", "adds_in_place_after_dropout"])
def test_the_check_itself_causes_no_difference(check, model):
    assert parity_of(check(f":{model}")).verdict == "match"


def test_a_half_precision_model_is_judged_by_its_own_rounding(check):
    ort = check(":in_half_precision", optimizer="sgd").variants[0]
    assert (ort.status, ort.parity.verdict) == ("ok", "match")


def test_a_loss_with_parameters_trains_and_an_unused_head_gets_no_gradient(check):
    result = check(":spare_head_and_learned_loss", optimizer="adamw", lr=0.01)
    assert (parity_of(result).verdict, parity_of(result).unused_parameters) == ("match", ())
    assert "loss_fn.offset" in result.record.variants[0].check.steps[0].gaps.gradients


def test_a_gradient_of_zeros_where_eager_gives_none_is_pointed_out(check):
    result = check(f"{PLANTED}:zeros_for_a_spare_weight")
    assert (parity_of(result).verdict, parity_of(result).unused_parameters) == ("match", ("spare",))
    assert "weight decay" in said(result)


@pytest.mark.parametrize("model", ["resnet", "t5"])
def test_built_in_models_raise_no_false_alarm(check, model):
    assert parity_of(check(model, size="tiny")).verdict == "match"


@pytest.mark.parametrize("model", ["draws_in_every_way", "noise_in_a_checkpoint_and_the_loss"])
def test_a_model_that_draws_noise_gets_the_same_on_both_sides(check, model):
    parity = parity_of(check(f"{PLANTED}:{model}"))
    assert parity.verdict == "match"
    assert "the same noise on both sides" in parity.reason


def test_noise_hides_no_fault(check):
    parity = parity_of(check(f"{PLANTED}:noise_with_a_fault"))
    assert (parity.verdict, parity.module) == ("mismatch", "first")


@pytest.mark.parametrize(
    ("model", "verdict", "words"),
    [
        ("backward_forgets_the_mask", "mismatch", "off its own forward pass"),
        ("never_drops", "mismatch", "the same loss whatever the seed"),
        ("dropout_and_a_stopped_gradient", "match", "could not be checked with its own dropout"),
    ],
)
def test_the_timed_graph_is_checked_with_its_dropout_on(check, model, verdict, words):
    parity = parity_of(check(f"{PLANTED}:{model}"))
    assert parity.verdict == verdict
    assert words in parity.reason


@pytest.mark.parametrize("variants", [("eager", "ort"), ("ort",)])
def test_a_late_change_shows_in_the_curves_and_is_confirmed(compare, variants):
    result = compare(f"{PLANTED}:reweighted_from_step_19", *variants, steps=30)
    ort = result.variants[-1]
    assert (ort.parity.verdict, ort.parity.first_step, ort.speedup, result.ok) == ("mismatch", 19, None, False)
    assert "forward changes calls" in ort.parity.causes[0]
    assert (ort.evaluation.batches, ort.evaluation.unseen) == (8, False)


def test_a_nan_that_eager_lacks_is_the_backends(compare):
    ort = compare(f"{PLANTED}:nan_only_under_ort", "ort").variants[0]
    assert (ort.status, ort.parity.verdict, ort.parity.module) == ("failed", "mismatch", "root")
    assert "the fault is the backend's" in ort.message
    assert "Check the model's inputs" not in ort.message


def test_a_nan_that_eager_has_too_is_not(compare):
    ort = compare(":turns_nan", "ort").variants[0]
    assert ort.status == "failed"
    assert "NaN at step 2. So does PyTorch's" in ort.message


def test_curves_that_part_by_rounding_are_no_mismatch(compare):
    result = compare(":ordinary", steps=70, lr=0.5)
    eager, ort = result.variants
    assert ort.losses != pytest.approx(eager.losses, rel=0.01)
    assert (ort.parity.verdict, result.ok) == ("match", True)
    assert "from the same weights later steps match too" in ort.parity.reason


def test_the_final_weights_are_evaluated_in_eval_mode_on_the_next_batches(compare):
    for variant in compare(f"{PLANTED}:loss_is_the_batch_number_in_eval_mode", steps=5).variants:
        assert (variant.evaluation.loss, variant.evaluation.unseen) == (sum(range(5, 13)) / 8, True)

import pytest

from workbench.errors import InputError
from workbench.inputs import catalog
from workbench.inputs.request import build_experiment, prepare
from workbench.ui.forms import MAX_DRAFT_VARIANTS, PRESETS, Draft, in_form_words, tune_form
from workbench.ui.forms.recompute import with_plans


@pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset.question)
def test_every_preset_can_run_as_it_is(preset):
    assert len(prepare(preset.draft.to_experiment()).experiment.variants) >= 2


def test_a_draft_gives_the_experiment_of_the_command_line():
    draft = Draft.of("bert").with_settings(size="tiny", batch_size=4.0).duplicate()
    draft = draft.set_switch("memory_optimization_level", 1.0).add()
    variants = ["eager", "ort", "ort:memory_optimization_level=1", "ort"]
    assert draft.to_experiment() == build_experiment("bert", variants, size="tiny", batch_size=4)
    assert draft.names[-1] == "ort#2"


def test_variants_are_renamed_moved_and_removed():
    draft = Draft.of("mlp").rename("  my   best ").make_baseline()
    assert (draft.names, draft.selected) == (["my best", "eager"], 0)
    assert draft.rename("").names == ["ort", "eager"]
    assert draft.rename("eager").names == ["eager", "eager#2"]
    assert draft.select(1).remove().current.label == "my best"
    with pytest.raises(InputError, match="at least one"):
        draft.remove().remove()


def test_a_variant_too_many_is_refused():
    with pytest.raises(InputError, match="up to 16"):
        Draft.of("mlp", ["ort"] * MAX_DRAFT_VARIANTS).duplicate()


def test_only_ort_keeps_switches():
    draft = Draft.of("mlp", ["ort:use_static_shape=true"]).set_backend("compile")
    assert draft.names == ["compile"]
    assert draft.set_backend("eager").set_backend("ort").names == ["ort:use_static_shape=true"]
    with pytest.raises(InputError, match="does not take use_static_shape"):
        draft.set_switch("use_static_shape", True)


def test_eager_takes_gradient_checkpointing():
    draft = Draft.of("bert", ["eager"]).set_switch("gradient_checkpointing", True)
    assert draft.to_experiment() == build_experiment("bert", ["eager:gradient_checkpointing=true"])
    assert not draft.current.problem("cpu") and draft.set_switch("gradient_checkpointing", False).names == ["eager"]


def test_a_value_that_cannot_run_is_kept_and_explained():
    draft = Draft.of("mlp").set_switch("memory_optimization_level", 7)
    assert "from 0 to 2" in draft.current.problem()
    with pytest.raises(InputError, match="from 0 to 2"):
        draft.to_experiment()
    assert draft.set_switch("memory_optimization_level", None).names == ["eager", "ort"]
    assert "CUDA" in Draft.of("mlp").set_switch("enable_tuning", True).current.problem("cpu")


@pytest.mark.parametrize("model", catalog.BUILTINS)
def test_settings_of_an_earlier_model_do_not_stop_the_next(model):
    draft = Draft.of("bert", size="tiny", seq_len=16, text_column="text", budget=5, steps=3).with_model(model)
    assert prepare(draft.to_experiment()).experiment.steps == 3


def test_a_stored_experiment_comes_back_as_it_was_edited():
    draft = Draft.of("bert", ["eager", "ort", "ort", "ort:allow_spinning=0"], size="tiny", batch_size=3, device="cpu")
    stored = prepare(draft.rename("calm").to_experiment()).experiment
    again = Draft.from_experiment(stored)
    assert [variant.label for variant in again.variants] == ["", "", "", "calm"]
    assert prepare(again.to_experiment()).experiment == stored
    larger = prepare(again.with_settings(size="small").to_experiment()).experiment.workload
    assert (larger.batch_size, larger.seq_len) == (3, 128)


def test_ticked_plans_replace_the_level_and_keep_its_way_of_finding_them():
    experiment = build_experiment("bert", ["eager", "ort", "ort:allow_spinning=0,memory_optimization_level=1"])
    baseline, source, new = with_plans(experiment, 2, ["BiasGelu", "Where.Dropout"]).variants
    assert (baseline, source) == (experiment.variants[0], experiment.variants[2])
    plans = ("BiasGelu", "Where.Dropout")
    assert new.switches == {"allow_spinning": False, "recompute_probe_config": "1:1", "recompute_plans": plans}


def test_a_preset_is_put_to_the_chosen_model():
    preset = PRESETS[2]
    for own in (Draft.of("hf:org/name", batch_size=3), Draft.of("gpt2", data="mine.txt"), Draft.of("vit")):
        asked = preset.put_to(own)
        assert (asked.model, asked.settings, asked.variants) == (own.model, own.settings, preset.draft.variants)
        assert preset.is_asked_by(asked) and not preset.is_asked_by(own)


def test_a_search_takes_a_minute_unless_told_otherwise():
    draft = Draft.of("mlp", ["compile"], steps=5)
    experiment = tune_form.search(draft, "speed", " ", None)[0].to_experiment()
    assert (experiment.budget_s, experiment.steps, len(experiment.variants)) == (60, None, 1)
    assert tune_form.BUDGET.default == 60


def test_an_empty_field_says_what_it_stands_for():
    draft = Draft.of("bert", steps=3).set_field("seq_len", "  ")
    shown = [draft.placeholder(name) for name in ("seq_len", "lr", "budget", "data")]
    assert (draft.value("seq_len"), shown) == (None, ["128", "auto", "–", "none"])


def test_other_data_forgets_the_columns_of_the_last():
    draft = Draft.of("bert", data="a.csv", text_column="review").set_field("data", "b.csv")
    assert draft.run_settings() == {"data": "b.csv"}


def test_a_message_names_fields_instead_of_flags():
    said = in_form_words("Give --text-column, --database, or run `ort-workbench compare --data`.")
    assert said == "Give “Text column”, --database, or run `ort-workbench compare --data`."
    assert in_form_words("Install it, or use --device cpu.") == "Install it, or set “Device” to cpu."
    with pytest.raises(InputError) as refusal:
        Draft.of("mlp", nproc=0).to_experiment()
    assert in_form_words(str(refusal.value)) == "“Processes” should be at least 1, not 0."


def test_a_question_keeps_the_users_own_variants():
    asked = PRESETS[3].put_to(PRESETS[1].draft.add().set_switch("allow_spinning", False))
    assert asked.names == [*PRESETS[3].draft.names, "ort:allow_spinning=false"] and PRESETS[3].is_asked_by(asked)

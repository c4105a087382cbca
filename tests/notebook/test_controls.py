"""The panel's form, driven from the kernel's side."""

import pytest

import workbench
from tests.notebook.widget_tree import find, scores, visible, words
from tests.views import comparisons as made
from workbench.errors import InputError
from workbench.inputs.request import build_experiment
from workbench.notebook import ModelPicker, Panel, VariantEditor
from workbench.ui.forms.switches import SEARCH_HINT


def test_the_picker_gives_arguments_for_compare():
    picker = ModelPicker("gpt2", size="tiny")
    find(picker, "Batch size").value = " 4 "
    find(picker, "Budget (s)").value = "2.5"
    assert (picker.model, picker.settings) == ("gpt2", {"size": "tiny", "batch_size": 4, "budget": 2.5})
    find(picker, "Model").value = ""
    find(picker, "Its name").value = "hf:org/name"
    assert picker.model == "hf:org/name" and find(picker, "Size") is None and "size" not in picker.settings


def test_two_functions_of_the_same_name_stay_apart():
    first, second = lambda: 1, lambda: 2
    picker = ModelPicker(first, second, first)
    assert picker.model is first and find(picker, "Batch size") is None
    find(picker, "Model").index = 1
    assert picker.model is second


def test_a_function_is_offered_the_sizes_that_it_takes():
    picker = ModelPicker("gpt2", lambda batch_size=2: None, batch_size=4, seq_len=16)
    find(picker, "Model").index = 1
    assert picker.settings == {"batch_size": 4} and find(picker, "Batch size") and not find(picker, "Sequence length")


def test_a_trainers_settings_come_and_go_with_it(tmp_path):
    import torch
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(tmp_path, per_device_train_batch_size=3, seed=7, use_cpu=True, report_to=[])
    trainer = Trainer(torch.nn.Linear(2, 2), arguments, train_dataset=[{"input": torch.ones(2)}] * 6)
    picker = ModelPicker(trainer, seed=1)
    assert (find(picker, "Batch size").value, picker.settings["seed"]) == ("3", 1)
    find(picker, "Model").value = "mlp"
    assert picker.settings == {"seed": 1}


def test_the_lora_job_can_be_set_up_in_the_form():
    panel = workbench.panel("mlp", size="tiny")
    assert find(panel, "Size").value == "tiny" and find(panel, "LoRA rank") is None
    find(panel, "Model").value = ""
    typed = {"Its name": "hf:org/name", "LoRA rank": "8", "Data": "chats.parquet", "Padding": "fixed"}
    for label, value in (typed | {"recipe": "fast"}).items():
        find(panel, label).value = value
    settings = {"lora": 8, "data": "chats.parquet", "padding": "fixed"}
    assert panel._form.experiment() == build_experiment("hf:org/name", ["eager", "ort:recipe=fast"], **settings)


def test_the_form_says_what_it_would_read_and_warns_of_made_up_labels(tmp_path):
    file = tmp_path / "reviews.csv"
    picker = ModelPicker("bert", data=str(file))

    def said():
        picker._data.reader.join(60)
        return words(picker)

    assert "“Data”: there is no file" in said()
    file.write_text("review,verdict\n" + "".join(f"a film of some kind,{stars}\n" for stars in (1, 2, 4, 5)))
    find(picker, "Seed").value = "1"
    assert "4 texts from column 'review'" in said() and "made up" in said() and "--label" not in said()
    find(picker, "Label column").value = "verdict"
    assert "in 4 classes" in said() and "made up" not in said()
    find(picker, "Model").value = "mlp"
    assert "4 texts" not in said()


def test_the_editor_edits_the_selected_variant_only():
    editor = VariantEditor()
    find(editor, "Duplicate").click()
    find(editor, "memory_optimization_level").value = 1
    assert editor.variants == ["eager", "ort", made.RECOMPUTING] and "memory_optimization_level changed" in words(
        editor
    )
    find(editor, "ort").click()
    assert find(editor, "memory_optimization_level").value == 0
    find(editor, "enable_compute_optimizer").value = False
    assert find(editor, "enable_label_sparse_optimizer").disabled
    find(editor, "Make baseline").click()
    assert editor.variants == ["ort:enable_compute_optimizer=false", "eager", made.RECOMPUTING]
    find(editor, "eager").click()
    find(editor, "gradient_checkpointing").value = True
    assert editor.variants[1] == "eager:gradient_checkpointing=true" and not find(editor, "enable_compute_optimizer")
    find(editor, "Backend").value = "compile"
    assert find(editor, "recipe") and not find(editor, "gradient_checkpointing")


def test_the_editor_holds_one_to_sixteen_variants():
    editor = VariantEditor(["ort"])
    assert find(editor, "Remove").disabled
    for _ in range(16):
        find(editor, "Add").click()
    assert len(editor.variants) == 16 and find(editor, "Add").disabled and "up to 16 variants" in words(editor)


def test_switches_are_searchable_and_say_what_is_wrong():
    panel = Panel(device="cpu")
    assert find(panel, "conv_algo_search").disabled and "Unavailable: it needs a CUDA device" in words(panel)
    find(panel, "memory_optimization_level").value = 9
    assert "memory_optimization_level must be" in words(panel)
    next(w for w in visible(panel) if getattr(w, "placeholder", "") == SEARCH_HINT).value = "SPINNING"
    assert find(panel, "allow_spinning") and not find(panel, "conv_algo_search")


def test_bad_input_is_said_in_the_panel_and_starts_nothing(home):
    panel = workbench.panel("mlp")
    find(panel, "Batch size").value = "many"
    find(panel, "Run comparison").click()
    assert "“Batch size” should be a whole number" in words(panel)
    find(panel, "Batch size").value = "4"
    assert "whole number" not in words(panel)
    find(panel, "Memory cap").value = "plenty"
    find(panel, "Tune").click()
    assert "plenty" in words(panel)
    find(panel, "Memory cap").value = "1GiB"
    assert "plenty" not in words(panel)
    assert not find(panel, "Run comparison").disabled and not (home / "comparisons").exists()
    with pytest.raises(InputError, match="Did you mean 'batch_size'"):
        Panel(batchsize=4)


def test_every_edit_can_be_undone_and_redone():
    panel = Panel("mlp", variants=["eager", made.RECOMPUTING])
    assert find(panel, "Undo").disabled
    find(panel, "Remove").click()
    find(panel, "ORT or torch.compile?").click()
    find(panel, "Undo").click()
    assert list(scores(panel)) == ["eager"] and find(panel, "Model").value == "mlp"
    find(panel, "Undo").click()
    assert list(scores(panel)) == ["eager", made.RECOMPUTING] and find(panel, "memory_optimization_level").value == 1
    find(panel, "Redo").click()
    assert list(scores(panel)) == ["eager"]


def test_a_list_of_choices_is_ticked_one_by_one():
    editor = VariantEditor(["ort"])
    find(editor, "FALLBACK_UNSUPPORTED_DATA").value = True
    assert editor.variants == ["ort:fallback_policy=FALLBACK_UNSUPPORTED_DATA"]
    assert not find(editor, "FALLBACK_DISABLE").value
    find(editor, "FALLBACK_UNSUPPORTED_DATA").value = False
    assert editor.variants == ["ort"] and find(editor, "FALLBACK_DISABLE").value


def test_switches_that_cannot_matter_for_the_model_are_marked():
    panel = Panel("mlp")
    assert "Cannot matter here: every label of this model counts" in words(panel)
    assert not find(panel, "enable_label_sparse_optimizer").disabled
    find(panel, "Model").value = "bert-mlm"
    assert "every label of this model counts" not in words(panel)


def test_a_preset_keeps_the_users_own_model():
    panel = Panel("hf:org/name")
    find(panel, "ORT or torch.compile?").click()
    assert find(panel, "compile:recipe=fast") and find(panel, "Model").value == "hf:org/name"


def test_variants_may_follow_the_model_and_nothing_else_passes_for_one():
    assert list(scores(workbench.panel("mlp", ["eager", "compile"]))) == ["eager", "compile"]
    with pytest.raises(InputError, match="A list is no model"):
        workbench.panel(["eager", "ort"], "mlp")

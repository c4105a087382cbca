"""Real pretrained models, with their own batches, and a single step in this process."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from tests.workloads.helpers import assert_same_step, build, step, without_dropout
from workbench.engine.backends import ort
from workbench.inputs.catalog.repository import locate

pytestmark = pytest.mark.hub


@pytest.fixture
def recordings(tmp_path):
    for name, seconds in (("a.wav", 1.0), ("b.flac", 0.7)):
        soundfile.write(tmp_path / name, np.sin(np.arange(int(22050 * seconds)) / 9) / 4, 22050)
    (tmp_path / "metadata.csv").write_text('file_name,transcription\na.wav,"Well, it’s me."\nb.flac,Yes!\n')
    return str(tmp_path)


def same_step_under_ort(workload, batch, **switches):
    module = without_dropout(workload.module)
    expected = step(workload, module, batch)
    assert_same_step(step(workload, ort.wrap(module, switches), batch), expected)
    return expected


def decoded(model, batch):
    from transformers import AutoTokenizer

    repository = locate(model)
    tokenizer = AutoTokenizer.from_pretrained(repository.name, revision=repository.commit)
    return sorted(tokenizer.convert_ids_to_tokens(row[row != -100].tolist()) for row in batch.kwargs["labels"])


def test_lora_on_chats_learns_the_answers_alone(tmp_path):
    model = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    chat.append({"role": "assistant", "content": "The capital of France is Paris."})
    pd.DataFrame({"messages": [chat]}).to_parquet(tmp_path / "chats.parquet")
    workload = build(model, lora=8, data=str(tmp_path / "chats.parquet"), batch_size=1, seq_len=48)
    batch = next(workload.batches())
    assert "".join(decoded(model, batch)[0]).startswith("TheĠcapitalĠofĠFranceĠisĠParis.<|im_end|>")
    assert workload.info().trainable_parameters == 30 * 8 * ((576 + 576) + (576 + 192))
    assert workload.loss(workload.module, batch) < 1  # Random weights give 10.8.


def test_whisper_with_lora(recordings):
    model = "hf:openai/whisper-tiny"
    workload = build(model, data=recordings, lora=4, batch_size=1)
    batches = [next(workload.batches()) for _ in range(2)]
    assert batches[0].kwargs["input_features"].shape == (1, 80, 3000)
    assert ["<|notimestamps|>", "Yes", "!", "<|endoftext|>"] in [decoded(model, batch)[0] for batch in batches]
    encoder = workload.module.base_model.model.model.encoder
    del encoder.layers[1:]
    same_step_under_ort(workload, batches[0])


def test_wav2vec2(recordings):
    model = "hf:facebook/wav2vec2-base-960h"
    workload = build(model, data=recordings)
    batch = next(workload.batches())
    assert batch.kwargs["input_values"].shape == (2, 16000)
    assert ["".join(letters) for letters in decoded(model, batch)] == ["WELL|IT'S|ME", "YES"]
    assert not workload.info().warnings
    assert all(parameter.isfinite().all() for parameter in workload.module.parameters())
    del workload.module.wav2vec2.encoder.layers[2:]
    workload.module.config.update({"layerdrop": 0.0, "apply_spec_augment": False})
    _, gradients = same_step_under_ort(workload, batch, torch_fallback=True)
    assert not any("feature_extractor" in name for name in gradients)

    Path(recordings, "metadata.csv").write_text('file_name,transcription\na.wav,"Café, né 5."\nb.flac,Yes\n')
    (warning,) = build(model, data=recordings).info().warnings
    assert "30% of the characters in the transcripts: 'É' and '5'." in warning

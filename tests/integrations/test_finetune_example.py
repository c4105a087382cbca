import json
import runpy
from pathlib import Path

import pytest
from accelerate.state import AcceleratorState

from tests.integrations.trl_trainers import text, tokenizer
from tests.workloads.helpers import tiny_transformer

EXAMPLE = Path(__file__).parents[2] / "examples" / "finetune.py"


@pytest.mark.parametrize("class_name", ["GPT2LMHeadModel", "BertForMaskedLM"])
def test_it_gives_the_same_losses_with_ort(tmp_path, monkeypatch, class_name):
    words = tokenizer()
    if class_name.startswith("GPT2"):
        words.pad_token = None  # as in GPT-2's own
    else:
        words.mask_token = "n"
    words.save_pretrained(tmp_path)
    model = tiny_transformer(class_name)
    model.config.resid_pdrop = 0.1  # for --no_dropout to find
    model.save_pretrained(tmp_path)
    (tmp_path / "texts.txt").write_text("\n".join(text(n, 6 + n) for n in range(16)))

    def losses(flag):
        AcceleratorState._reset_state(True)
        flags = f"{flag} --no_dropout --use_cpu --max_steps 2 --logging_steps 1 --learning_rate 1e-2".split()
        files = ["--model", tmp_path, "--train_file", tmp_path / "texts.txt", "--output_dir", tmp_path / "out"]
        monkeypatch.setattr("sys.argv", [str(each) for each in (EXAMPLE, *files, *flags)])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        history = json.loads((tmp_path / "out" / "trainer_state.json").read_text())["log_history"]
        return [entry["loss"] for entry in history[:2]]

    assert losses("--ort") == pytest.approx(losses(""), rel=1e-4)

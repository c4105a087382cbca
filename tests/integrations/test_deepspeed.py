import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import BertForMaskedLM

ROOT = Path(__file__).parents[2]


def test_zero_1_follows_the_plain_trainer_and_its_checkpoint_loads(tmp_path):
    """In processes of its own, which alone see the folder where `make test` puts DeepSpeed."""
    folder = Path(sys.prefix, "deepspeed", "site-packages")  # That name marks it as a library, not the user's code.
    if not (folder.is_dir() or importlib.util.find_spec("deepspeed") or os.environ.get("CI")):
        pytest.skip("needs the extra `deepspeed`")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu", "PYTHONPATH": f"{ROOT}:{folder}"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    subprocess.run([*torchrun, "-m", "tests.integrations.deepspeed_rank", tmp_path], env=environment, check=True)
    for rank in range(2):
        plain, ort = json.loads((tmp_path / f"{rank}.json").read_text())
        assert (ort["optimizer"], plain["ort_share"]) == ("DeepSpeedZeroOptimizer", None)
        assert ort["ort_share"] == pytest.approx(1)
        assert ort["losses"] == pytest.approx(plain["losses"], rel=1e-4)
    _, report = BertForMaskedLM.from_pretrained(tmp_path / "ort" / "checkpoint-4", output_loading_info=True)
    assert not any(report.values())

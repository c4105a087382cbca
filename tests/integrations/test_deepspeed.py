import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import BertForMaskedLM

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="needs the extra `deepspeed`")


def train(folder, backend):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "DS_ACCELERATOR": "cpu"}
    environment["PATH"] += os.pathsep + str(Path(sys.executable).parent)  # DeepSpeed runs ninja.
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    script = ["-m", "tests.integrations.deepspeed_rank", str(folder), backend]
    subprocess.run([*torchrun, *script], cwd=Path(__file__).parents[2], env=environment, check=True)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def test_zero_1_follows_the_plain_trainer_and_its_checkpoint_loads(tmp_path):
    for plain, ort in zip(train(tmp_path / "plain", "eager"), train(tmp_path / "ort", "ort"), strict=True):
        assert (ort["optimizer"], ort["used_ort"], plain["used_ort"]) == ("DeepSpeedZeroOptimizer", True, False)
        assert ort["losses"] == pytest.approx(plain["losses"], rel=1e-4)
    _, report = BertForMaskedLM.from_pretrained(tmp_path / "ort" / "checkpoint-4", output_loading_info=True)
    assert not any(report.values())

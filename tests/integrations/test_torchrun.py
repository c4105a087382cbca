import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Two launchers, as on two hosts, with one process each."""
    folder = tmp_path_factory.mktemp("torchrun")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    script = ["-m", "tests.integrations.one_rank", str(folder)]
    launchers = [
        subprocess.Popen([*torchrun, f"--node-rank={node}", *script], cwd=ROOT, env=environment) for node in range(2)
    ]
    try:
        assert [launcher.wait(timeout=240) for launcher in launchers] == [0, 0]
    finally:
        for launcher in launchers:
            launcher.terminate()
            launcher.wait()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def test_ddp_around_wrap_averages_eagers_gradients(ranks):
    for rank in ranks:
        assert rank["gradients"] == pytest.approx(rank["expected_gradients"], rel=1e-3, abs=1e-6)


def test_the_trainer_follows_the_plain_one_and_keeps_the_ranks_together(ranks):
    for rank in ranks:
        assert (rank["wrapper"], rank["used_ort"]) == ("DistributedDataParallel", True)
        assert rank["ort"] == pytest.approx(rank["plain"], rel=1e-4)
    assert ranks[0]["weights"] == ranks[1]["weights"]

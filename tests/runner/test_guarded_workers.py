"""The later workers of a guarded variant repeat little of the first one's set-up, and train exactly as it does."""

import pytest

from workbench.runner.opening import open_run, recording

MODEL = """
import random, torch
from pathlib import Path

@torch.compiler.assume_constant_result
def note_capture():
    with open(Path(__file__).with_name("captures"), "a") as file:
        file.write("+")
    return 1

class Model(torch.nn.Module):
    def __init__(self, branches):
        super().__init__()
        self.first, self.last, self.norm = torch.nn.Linear(4, 4), torch.nn.Linear(4, 600), torch.nn.BatchNorm1d(4)
        self.branches, self.seen = branches, torch.zeros(())

    def forward(self, x, labels):
        self.seen += note_capture()
        hidden = torch.nn.functional.dropout(self.norm(self.first(x)), 0.3) + self.norm.running_mean * self.seen
        if self.branches and hidden.sum() > -100:
            hidden = hidden.sin()
        return torch.nn.functional.cross_entropy(self.last(hidden), labels)

def batches():
    while True:
        yield torch.randn(8, 4) + random.random(), torch.randint(600, (8,))

def whole():
    return Model(False), batches()

def with_a_branch():
    return Model(True), batches()

def with_loader_processes():
    data = torch.utils.data.TensorDataset(torch.randn(64, 4), torch.randint(600, (64,)))
    return Model(False), torch.utils.data.DataLoader(data, 8, shuffle=True, num_workers=1)
"""


@pytest.mark.parametrize(("function", "captures"), [("whole", 2), ("with_a_branch", 3), ("with_loader_processes", 3)])
def test_they_read_its_exports_and_share_one_capture_where_a_fork_can(
    compare, tmp_path, monkeypatch, function, captures
):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # A capture holds for one number of threads.
    (tmp_path / "model.py").write_text(MODEL)
    exports, curves, counts = [], [], []

    def three_workers(prepared, store, watch):
        with open_run(prepared, store, watch) as run, recording(run):
            assert run.build()
            for cold in (True, False, False):
                worker, started = run.start(0, "timing", cold=cold)
                with worker:
                    counts.append(len((tmp_path / "captures").read_text()))
                    exports.append(started.export)
                    curves.append((started.loss, *worker.call("train", 3)[1].losses))
        return run.record

    compare(f"{tmp_path}/model.py:{function}", "ort:recipe=fast", runner=three_workers)
    assert exports == ["written", "read", "read"]
    assert curves[0] == curves[1] == curves[2]
    assert counts[2] == captures * counts[0]

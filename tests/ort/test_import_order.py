"""A script may import ONNX Runtime before it wraps. That tries to load ORTModule, fails, and leaves patches behind."""

import subprocess
import sys

SCRIPT = """
import os, sys, torch, torch._dynamo, torch.utils.checkpoint, workbench
from workbench.engine.backends import ort
from workbench.engine.backends.ort.optimizers import fused_adam
seed, model = torch.manual_seed, torch.nn.Linear(1, 1)

def train(model, optimizer):
    before = model.bias.item()
    model(torch.ones(1, 1)).sum().backward()
    optimizer.step()
    assert abs(before - model.bias.item() - 0.5) < 1e-3

train(model, fused_adam(model.parameters(), lr=0.5))
assert torch.manual_seed is seed and not any(name.startswith("onnxruntime") for name in sys.modules)
from torch.utils.checkpoint import checkpoint as before_ort
from onnxruntime.training.optim import FusedAdam
from torch.utils.checkpoint import checkpoint as after_ort
workbench.install()
from onnxruntime.training import ORTModule
from torch.utils.checkpoint import checkpoint as after_install
train(workbench.wrap(model), FusedAdam(model.parameters(), lr=0.5))

class Checkpointed(torch.nn.Linear):
    def forward(self, x):
        for checkpoint in (before_ort, after_ort, after_install, torch.utils.checkpoint.checkpoint):
            x = checkpoint(torch.nn.functional.linear, x, self.weight, self.bias, use_reentrant=False)
        return x

assert len({before_ort, after_ort, after_install}) == 3
guarded = workbench.wrap(Checkpointed(2, 2), recipe="safe")
guarded(torch.ones(3, 2)).sum().backward()
assert (ort.report(guarded).ort_share, ort.report(guarded).in_pytorch) == (1, ())

from onnxruntime.training.ortmodule import export_context
os.environ["ORTMODULE_MEMORY_OPT_LEVEL"] = "1"
with export_context():  # ORT then calls the block itself, without checkpoint's own arguments.
    assert after_install(lambda x: x + 1, 1, use_reentrant=False) == 2
"""


def test_fused_adam_needs_no_ortmodule_and_checkpoints_work_whenever_they_were_imported():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

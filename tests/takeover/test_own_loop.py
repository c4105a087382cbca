"""Unchanged scripts with a loop of their own, against the losses that they print by themselves."""

import json
import subprocess
import sys
import textwrap

import pytest
import torch

import workbench
from tests.cli.test_commands import as_json, cli
from workbench import InputError
from workbench.engine import workloads
from workbench.inputs.request import build_experiment, prepare

HEAD = """
import argparse, json, torch
from torch import nn
import torch.nn.functional as F
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
arguments = parser.parse_args()
torch.manual_seed(3)
X, Y = torch.randn(44, 2, 3), torch.randint(4, (44,))
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, Y), 8)
net = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4))
losses = []
"""
TAIL = """
torch.save(net.state_dict(), "checkpoint.pt")
print(json.dumps(losses))
"""
WITH_A_LOADER = """
criterion = nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3, 4]))
body = torch.optim.SGD(net[:3].parameters(), arguments.lr / 2, momentum=0.5)
optimizer = torch.optim.SGD(net[3].parameters(), arguments.lr, momentum=0.9, weight_decay=0.1)
try:
    for epoch in range(2):
        for x, y in loader:
            penalty = torch.tensor(0.0)
            penalty += net[0].weight.square().sum()
            loss = criterion(net(x.view(-1, 6)), y) + 0.01 * penalty
            net.zero_grad()
            loss.backward()
            optimizer.step()
            body.step()
            losses.append(loss.item())
finally:
    open("checkpoint.pt", "w").close()
"""
LIKE_NANO_GPT = """
import settings
settings.VALUES["scale"] = 3.0
net = torch.compile(settings.Net(net), backend="eager")
optimizer = torch.optim.AdamW(net.parameters(), lr=arguments.lr, betas=(0.8, 0.9))
scaler = torch.amp.GradScaler("cpu")
for step in range(6):
    total = 0
    for _ in range(2):
        rows = torch.randint(44, (5,))
        with torch.autocast("cpu", torch.bfloat16):
            logits, loss = net(X[rows], targets=Y[rows])
            loss = loss / 2
        scaler.scale(loss).backward()
        total += loss.item()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    losses.append(total)
"""
SETTINGS = """
import torch
VALUES = {"scale": 1.0}
class Net(torch.nn.Sequential):
    def forward(self, x, targets):
        logits = self[0](x.flatten(1)) * VALUES["scale"]
        return logits, torch.nn.functional.cross_entropy(logits, targets)
"""
BY_HAND = """
for step, (x, y) in zip(range(2), loader):
    (loss := F.cross_entropy(net(x.flatten(1)), y)).backward()
    print("later loss" if step else "first loss", loss.item())
    for weight in net.parameters():
        weight.data -= weight.grad
print("later code")
"""
SAVES_AT_ONCE = """
body, optimizer = torch.optim.SGD(net[:3].parameters()), torch.optim.RMSprop(net[3].parameters())
net.eval()
for x, y in loader:
    F.mse_loss(net(x.flatten(1)), net(-x.flatten(1))).backward()
    body.step()
    optimizer.step()
    torch.save(net.state_dict(), "checkpoint.pt")
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "settings.py").write_text(SETTINGS)
    (checkpoint := tmp_path / "checkpoint.pt").write_text("precious")
    yield lambda body: (tmp_path / "train.py").write_text(HEAD + textwrap.dedent(body) + TAIL)
    assert checkpoint.read_text() == "precious"


def own_losses(folder, *arguments):
    (folder / "alone").mkdir()
    printed = subprocess.check_output([sys.executable, "../train.py", *arguments], cwd=folder / "alone")
    return json.loads(printed.splitlines()[-1])


def test_a_loop_with_a_loader_and_a_loss_outside_the_model(script, tmp_path):
    script(WITH_A_LOADER)
    flags = ("-v", "eager", "-v", "ort:recipe=safe", "--steps", 9, "--json")
    done = cli("compare", "script:train.py", *flags, "--", "--lr", "0.05")
    assert done.returncode == 0, done.stderr + done.stdout
    result, expected = json.loads(done.stdout), own_losses(tmp_path, "--lr", "0.05")
    for variant in result["variants"]:
        assert variant["losses"][:9] == pytest.approx(expected[:9], rel=1e-4)
    assert result["variants"][1]["parity"]["verdict"] == "match"
    assert [result["experiment"][name] for name in ("optimizer", "lr")] == ["sgd", 0.05]
    assert result["experiment"]["workload"]["model"] == "script:train.py -- --lr 0.05"
    assert "outside the model, which stays in PyTorch, and its DataLoader" in result["workload"]["notes"][0]
    assert str(tmp_path / "train.py") in result["sources"]
    assert "enable(net, " in cli("export", "latest/ort:recipe=safe", "--as", "enable").stdout


def test_a_loop_with_accumulation_autocast_and_settings_in_another_file(script, tmp_path):
    script(LIKE_NANO_GPT)
    result = as_json("compare", "script:train.py", "-v", "eager", "--steps", 6)
    assert result["variants"][0]["losses"][:6] == pytest.approx(own_losses(tmp_path), rel=1e-4)
    assert [result["experiment"][name] for name in ("precision", "grad_accum")] == ["bf16", 2]


def test_what_cannot_be_taken_is_named_and_a_save_ends_the_script(script):
    script(SAVES_AT_ONCE)
    ready = prepare(build_experiment("script:train.py", lr=0.5))
    workload = workloads.begin_copy(ready.experiment.workload, ready.factory, checked=False)()
    said = " ".join(workload.info().warnings)
    assert "could not be taken, because it needs 2 calls of the model" in said and "optimizer, RMSprop" in said
    assert "SGD was not taken" in said and "in evaluation mode" in said
    assert ready.experiment.lr == 0.5 and workload.loss(workload.module, workload.peek()).requires_grad


def test_a_short_loop_that_updates_by_hand_is_taken_as_it_began_and_swept(script, tmp_path, capfd):
    script(BY_HAND)
    swept = workbench.sweep("script:train.py", "batch_size", [8, 22], ["eager"], steps=2, progress=False)
    printed = capfd.readouterr().err
    assert "later code" not in printed and printed.count("first loss") == 1 and swept.largest_that_fits == {"eager": 22}
    own = float(printed.partition("first loss")[2].split()[0])
    losses = [workbench.load(id)["eager"].losses[0] for id in swept.ids]
    assert losses[0] == pytest.approx(own) != losses[1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise SystemExit", "ended without training"),
        ("def load(): return {}['key']\nload()", r'(?s)failed before.*train.py", line 13, in load.*KeyError'),
    ],
)
def test_a_script_that_does_not_train_is_refused(script, body, message):
    script(body)
    with pytest.raises(InputError, match=message) as refusal:
        prepare(build_experiment("script:train.py"))
    assert "runpy" not in str(refusal.value)


@pytest.mark.parametrize(
    ("model", "extra", "message"),
    [("script:nothing.py", (), "There is no file"), ("mlp", ("--", "--lr"), "Only script:FILE.py")],
)
def test_refusals_before_it_runs(model, extra, message):
    done = cli("compare", model, *extra)
    assert done.returncode == 2 and message in done.stderr


def test_an_import_that_starts_training_is_stopped(script):
    script("def build(): pass" + WITH_A_LOADER)
    backward = torch.autograd.backward
    with pytest.raises(InputError, match=r"starts training, so it was stopped at an optimizer's step.*script:"):
        workloads.build(build_experiment("train.py:build").workload)
    assert torch.autograd.backward is backward

"""The reported figures against known ones: `python benchmarks/instruments.py [step|memory|overhead]`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median, stdev

from harness import MODELS, comparing, conclude
from models import PLANTED_MIB

BATCH_SIZE, REPEATS = 512, 8

BARE_LOOP = f"""
import itertools, sys, time, torch, workbench
from models import builtin
model, batches = builtin("mlp", batch_size={BATCH_SIZE})
batches = itertools.cycle(list(itertools.islice(batches, 64)))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
model = workbench.wrap(model) if sys.argv[1] == "ort" else model
def train(steps):
    began = time.perf_counter()
    for _ in range(steps):
        model(**next(batches)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return (time.perf_counter() - began) / steps * 1000
train(10)
print(train(80))
"""

BARE_SCRIPT = """
import torch, workbench
from models import builtin
for wrap in (lambda model: model, workbench.wrap):
    model, batches = builtin("mlp")
    optimizer = torch.optim.AdamW(model.parameters())
    wrap(model)(**next(batches)).backward()
    optimizer.step()
"""


def python(*arguments: str, **environment: str) -> tuple[str, float]:
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=MODELS.parent, env=os.environ | environment, capture_output=True, check=True
    )
    return done.stdout.decode(), time.perf_counter() - began


def step_time() -> bool:
    """The machine drifts, so bare loops and comparisons alternate, and the ratios are averaged."""
    ratios: dict[str, list[float]] = {"eager": [], "ort": []}
    with comparing() as compare:
        for _ in range(REPEATS):
            bare = {name: float(python("-c", BARE_LOOP, name)[0]) for name in ratios}
            for variant in compare("mlp", *ratios, batch_size=BATCH_SIZE, budget=5).variants:
                ratios[variant.name].append(variant.step_ms / bare[variant.name])
                print(variant.name, f"reported {variant.step_ms:.2f} ms, bare {bare[variant.name]:.2f} ms", flush=True)
    outcomes = []
    for name, values in ratios.items():
        ratio, error = geometric_mean(values), stdev(values) / len(values) ** 0.5
        text = f"{name}: reported / bare = {ratio:.3f}, standard error {error:.3f} (within 3%)"
        outcomes.append(conclude(text, abs(ratio - 1) <= 0.03))
    return all(outcomes)


def activations() -> bool:
    outcomes = []
    with comparing() as compare:
        for variant in compare(f"{MODELS}:planted_activations", "eager", "ort", budget=1).variants:
            held = variant.memory.activation_bytes / 2**20
            text = f"{variant.name}: {held:.2f} MiB of a planted {PLANTED_MIB} (within 5%)"
            outcomes.append(conclude(text, abs(held / PLANTED_MIB - 1) <= 0.05))
    return all(outcomes)


def overhead() -> bool:
    ratios = []
    for _ in range(3):
        bare_s = python("-c", BARE_SCRIPT)[1]
        with tempfile.TemporaryDirectory() as home:
            _, total_s = python("-m", "workbench", "compare", "mlp", "--device", "cpu", ORT_WORKBENCH_HOME=home)
            record = json.loads(next(Path(home).rglob("record.json")).read_text())
        turns = [turn for variant in record["variants"] for series in variant["series"] for turn in series["turns"]]
        outside_s = total_s - sum(sum(turn["step_ms"]) for turn in turns) / 1000
        ratios.append(outside_s / bare_s)
        print(f"{outside_s:.1f} s outside timed steps, bare script {bare_s:.1f} s", flush=True)
    return conclude(f"{median(ratios):.1f} times the bare script (at most 5)", median(ratios) <= 5)


if __name__ == "__main__":
    parts = {"step": step_time, "memory": activations, "overhead": overhead}
    outcomes = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(outcomes))

"""The reported figures against known ones: `python benchmarks/instruments.py [step|memory]`."""

import signal
import subprocess
import sys
from collections.abc import Callable
from statistics import fmean, geometric_mean, stdev

from harness import MODELS, comparing, conclude
from models import PLANTED_MIB

from workbench.results.analysis import Analysis
from workbench.runner import Progress, Watch

BATCH_SIZE, REPEATS = 512, 8

BARE_LOOP = f"""
import sys, time, torch, workbench
from models import builtin
model, batches = builtin("mlp", batch_size={BATCH_SIZE})
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
model = workbench.wrap(model, recipe="stock") if sys.argv[1] == "ort" else model
def train(steps):
    seconds = 0
    for _ in range(steps):
        batch = next(batches)
        began = time.perf_counter()
        model(**batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds += time.perf_counter() - began
    return seconds / steps * 1000
train(10)
print("ready", flush=True)
for _ in sys.stdin:
    train(3)
    print(train(3), flush=True)
"""


class BareLoop:
    """A plain training loop in a process of its own, which takes a few steps on request."""

    def __init__(self, backend: str) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [sys.executable, "-c", BARE_LOOP, backend]
        self.process = subprocess.Popen(command, cwd=MODELS.parent, text=True, bufsize=1, **pipes)
        self.step_ms: list[float] = []
        next(line for line in self.process.stdout if line == "ready\n")
        self.process.send_signal(signal.SIGSTOP)

    def burst(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.stdin.write("\n")
        self.step_ms.append(float(self.process.stdout.readline()))
        self.process.send_signal(signal.SIGSTOP)


def reported_over_bare(compare: Callable[..., Analysis]) -> dict[str, float]:
    """The machine's speed drifts within seconds, so the bare loops run between the comparison's own turns."""
    loops = {name: BareLoop(name) for name in ("eager", "ort")}
    seen = {(None, None)}

    def between_turns(progress: Progress) -> None:
        rates = tuple(variant.samples_per_s for variant in progress.variants)
        if progress.activity.startswith("Timing") and rates not in seen:
            seen.add(rates)
            for loop in loops.values():
                loop.burst()

    try:
        result = compare("mlp", *loops, batch_size=BATCH_SIZE, budget=5, watch=Watch(on_progress=between_turns))
    finally:
        for loop in loops.values():
            loop.process.kill()
    for variant in result.variants:
        print(variant.name, f"reported {variant.step_ms:.2f} ms, bare {fmean(loops[variant.name].step_ms):.2f} ms")
    return {variant.name: variant.step_ms / fmean(loops[variant.name].step_ms) for variant in result.variants}


def step_time() -> bool:
    with comparing() as compare:
        repeats = [reported_over_bare(compare) for _ in range(REPEATS)]
    ratios = {name: [repeat[name] for repeat in repeats] for name in repeats[0]}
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


if __name__ == "__main__":
    parts = {"step": step_time, "memory": activations}
    outcomes = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(outcomes))

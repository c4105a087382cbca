"""How soon answers come, on `gpt2` at `small`: `python benchmarks/main_loop.py [cold|warm|narrow|tune]`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import MODELS, comparing, conclude

from workbench.experiment.spec import DEFAULT_BUDGET_S, DEFAULT_TUNE_BUDGET_S
from workbench.runner import Progress, Watch
from workbench.runner.tuning import tuner

TOGGLED = "ort:allow_spinning=false"

BARE_SCRIPT = """
import torch, workbench
from models import builtin
for wrap in (lambda model: model, lambda model: workbench.wrap(model, recipe="stock")):
    model, batches = builtin("gpt2")
    optimizer, model = torch.optim.AdamW(model.parameters()), wrap(model)
    for _ in range(3):
        model(**next(batches)).backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def timed(arguments: list[str], code: Path) -> tuple[float, float | None]:
    """The seconds that Python takes with the package in `code`, in all and until it prints a provisional ratio."""
    began, provisional_s = time.perf_counter(), None
    with tempfile.TemporaryDirectory() as home:
        settings = [f"ORT_WORKBENCH_HOME={home}", f"PYTHONPATH={code}"]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(["env", *settings, sys.executable, *arguments], cwd=MODELS.parent, **pipes) as process:
            for line in process.stderr:
                if "provisional" in line and provisional_s is None:
                    provisional_s = time.perf_counter() - began
    assert process.returncode == 0, arguments
    return time.perf_counter() - began, provisional_s


def cold() -> bool:
    checkout, command = MODELS.parents[1], ["-m", "workbench", "compare", "gpt2", "--device", "cpu"]
    timed(["-c", "import torch, transformers, workbench; workbench.install()"], checkout)  # Fills the disk's cache.
    bare_s, _ = timed(["-c", BARE_SCRIPT], checkout)
    total_s, first_s = timed(command, checkout)
    first = f"first ratio after {first_s:.1f} s, {first_s / bare_s:.2f} times the bare script's {bare_s:.1f} s (1.5)"
    whole = f"comparison in {total_s:.0f} s, {total_s / DEFAULT_BUDGET_S:.2f} times its budget (2)"
    return all([conclude(first, first_s <= 1.5 * bare_s), conclude(whole, total_s <= 2 * DEFAULT_BUDGET_S)])


class Stopwatch:
    """Notes when each activity began, and when the last variant had its first ratio."""

    def __init__(self, cancel_at_first_ratio: bool = False) -> None:
        self._cancels = cancel_at_first_ratio
        self._began, self.first_ratio_s = time.perf_counter(), None
        self.activities: dict[str, float] = {}
        self.watch = Watch(on_progress=self._note)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def _note(self, progress: Progress) -> None:
        self.activities.setdefault(progress.activity, round(self.seconds, 1))
        if self.first_ratio_s is None and progress.analysis and progress.analysis.variants[-1].provisional_ratio:
            self.first_ratio_s = self.seconds
            if self._cancels:
                self.watch.cancel.request()


def warm() -> bool:
    with comparing() as compare:
        compare("gpt2", "eager", "ort", budget=1)
        clock = Stopwatch()
        result = compare("gpt2", "eager", "ort", TOGGLED, watch=clock.watch)
        total_s, first_s = clock.seconds, clock.first_ratio_s
    print(clock.activities, *(f"{p.variant} / {p.baseline}: {p.low:.2f}–{p.high:.2f}" for p in result.pairs), sep="\n")
    least_s = result.variants[-1].setup_s + 4 * sum(variant.step_ms for variant in result.variants) / 1000
    first = f"first ratio after {first_s:.1f} s, {first_s / least_s:.2f} times set-up and four steps of each (1.3)"
    whole = f"comparison in {total_s:.0f} s, {total_s / DEFAULT_BUDGET_S:.2f} times its budget (1.5)"
    return all([conclude(first, first_s <= 1.3 * least_s), conclude(whole, total_s <= 1.5 * DEFAULT_BUDGET_S)])


def narrow() -> bool:
    with comparing() as compare:
        clock = Stopwatch()
        second = compare("gpt2", "eager", "eager", budget=60).variants[1]
    print(second.speedup)
    margin = second.speedup.high / second.speedup.ratio - 1
    basis = f"{second.timing.steps} steps in {second.timing.processes} series"
    text = f"{clock.seconds:.0f} s (120) for ±{margin:.1%} (6%), from {basis}"
    return conclude(text, clock.seconds <= 120 and margin <= 0.06 and second.speedup.low <= 1 <= second.speedup.high)


def tune() -> bool:
    with comparing() as compare:
        clock = Stopwatch()
        result = compare("gpt2", runner=tuner(), budget=DEFAULT_TUNE_BUDGET_S, watch=clock.watch)
    search = result.record.search
    print(clock.activities, *search.candidates, f"best: {result.best}", sep="\n")
    text = f"{len(search.candidates)} candidates tried and {search.untried} left, {clock.seconds:.0f} s with the checks"
    return conclude(text, search.untried == 0)


if __name__ == "__main__":
    parts = {"cold": cold, "warm": warm, "narrow": narrow, "tune": tune}
    outcomes = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(outcomes))

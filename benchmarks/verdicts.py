"""How often the speed verdict is wrong: `python benchmarks/verdicts.py [idle|loaded|slower|slower-ort]`."""

import contextlib
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import product

from harness import MODELS, comparing, conclude

from workbench.results.analysis import Analysis

SAME = [("mlp", "eager", 10), ("mlp", "ort:allow_spinning=false", 10), ("vit", "ort", 12), ("gpt2", "ort", 16)]
"""With their budgets. The first two replace their workers, and the others, with long steps, take one series."""
BURSTS = """
import random, time
while True:
    end = time.time() + random.uniform(0.05, 1.5)
    while time.time() < end:
        pass
    time.sleep(random.uniform(0.05, 1.5))
"""


@contextlib.contextmanager
def bursty_load() -> Iterator[None]:
    """Takes a whole core for about half of the time, in bursts of up to 1.5 s."""
    with subprocess.Popen([sys.executable, "-c", BURSTS]) as load:
        try:
            yield
        finally:
            load.kill()


def report(label: str, result: Analysis) -> str:
    speedup, series = result.variants[1].speedup, result.variants[1].timing.processes
    print(label, f"{speedup.ratio:.3f} [{speedup.low:.3f}, {speedup.high:.3f}]", speedup.verdict, series, flush=True)
    return speedup.verdict


def same_variant_twice(loaded: bool) -> bool:
    """At most two in 40 may be called faster or slower. That says something only where the intervals are narrow."""
    verdicts: Counter[str] = Counter()
    narrow = 0
    with comparing() as compare, bursty_load() if loaded else contextlib.nullcontext():
        for _, (model, variant, budget) in product(range(10), SAME):
            result = compare(model, variant, variant, budget=budget)
            verdicts[report(f"{model} {variant}", result)] += 1
            narrow += result.variants[1].speedup.high <= 1.1 * result.variants[1].speedup.ratio
    alarms = verdicts["faster"] + verdicts["slower"]
    return conclude(f"{alarms} false alarms in 40 (at most 2), {narrow} within ±10%; {verdicts}", alarms <= 2)


def planted_slowdown(backend: str) -> bool:
    with comparing() as compare:
        model = f"{MODELS}:second_is_a_tenth_slower"
        verdicts = Counter(report(backend, compare(model, backend, backend)) for _ in range(10))
    return conclude(
        f"{backend}: slower in {verdicts['slower']} of 10 (at least 8); {verdicts}", verdicts["slower"] >= 8
    )


if __name__ == "__main__":
    os.environ["ORT_WORKBENCH_EVIDENCE"] = "none"  # Only the timing is of interest.
    parts = {
        "idle": lambda: same_variant_twice(loaded=False),
        "loaded": lambda: same_variant_twice(loaded=True),
        "slower": lambda: planted_slowdown("eager"),
        "slower-ort": lambda: planted_slowdown("ort"),
    }
    outcomes = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(outcomes))

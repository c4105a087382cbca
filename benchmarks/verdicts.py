"""How often the speed verdict is wrong: `python benchmarks/verdicts.py [idle|loaded|slower|slower-ort]`."""

import contextlib
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import product

from harness import MODELS, comparing, conclude

from workbench.results.analysis import Analysis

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
    """Half of the 40 runs, in which at most two may be called faster or slower."""
    verdicts: Counter[str] = Counter()
    with comparing() as compare, bursty_load() if loaded else contextlib.nullcontext():
        for (model, budget), backend, _ in product((("mlp", 4), ("gpt2", 8)), ("eager", "ort"), range(5)):
            verdicts[report(f"{model} {backend}", compare(model, backend, backend, budget=budget))] += 1
    alarms = verdicts["faster"] + verdicts["slower"]
    return conclude(f"{alarms} false alarms in 20 (at most 1); {verdicts}", alarms <= 1)


def planted_slowdown(backend: str) -> bool:
    with comparing() as compare:
        model = f"{MODELS}:second_is_a_tenth_slower"
        verdicts = Counter(report(backend, compare(model, backend, backend)) for _ in range(10))
    return conclude(
        f"{backend}: slower in {verdicts['slower']} of 10 (at least 8); {verdicts}", verdicts["slower"] >= 8
    )


if __name__ == "__main__":
    parts = {
        "idle": lambda: same_variant_twice(loaded=False),
        "loaded": lambda: same_variant_twice(loaded=True),
        "slower": lambda: planted_slowdown("eager"),
        "slower-ort": lambda: planted_slowdown("ort"),
    }
    outcomes = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(outcomes))

"""How often the speed verdict is wrong: `python benchmarks/verdicts.py [same|slower|slower-ort|slower-ort-calm]`."""

import contextlib
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator

from harness import MODELS, comparing, conclude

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


def same_variant_twice() -> bool:
    verdicts: dict[str, Counter[str]] = {"idle": Counter(), "loaded": Counter()}
    with comparing() as compare:
        for number in range(40):
            backend, machine = ("eager", "ort")[number % 2], "idle" if number < 20 else "loaded"
            with bursty_load() if machine == "loaded" else contextlib.nullcontext():
                speedup = compare("mlp", backend, backend, budget=4).variants[1].speedup
            verdicts[machine][speedup.verdict] += 1
            print(
                machine,
                backend,
                f"{speedup.ratio:.3f} [{speedup.low:.3f}, {speedup.high:.3f}]",
                speedup.verdict,
                flush=True,
            )
    alarms = sum(counts["faster"] + counts["slower"] for counts in verdicts.values())
    return conclude(f"{alarms} false alarms in 40 (at most 2); {verdicts}", alarms <= 2)


def planted_slowdown(backend: str, runs: int) -> bool:
    verdicts: Counter[str] = Counter()
    with comparing() as compare:
        for _ in range(runs):
            speedup = compare(f"{MODELS}:second_is_a_tenth_slower", backend, backend, budget=20).variants[1].speedup
            verdicts[speedup.verdict] += 1
            print(backend, f"{speedup.ratio:.3f} [{speedup.low:.3f}, {speedup.high:.3f}]", speedup.verdict, flush=True)
    text = f"{backend}: slower in {verdicts['slower']} of {runs} (at least 90%); {verdicts}"
    return conclude(text, verdicts["slower"] >= 0.9 * runs)


if __name__ == "__main__":
    parts = {
        "same": same_variant_twice,
        "slower": lambda: planted_slowdown("eager", 20),
        "slower-ort": lambda: planted_slowdown("ort", 4),
        "slower-ort-calm": lambda: planted_slowdown("ort:allow_spinning=false", 10),
    }
    outcomes = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(outcomes))

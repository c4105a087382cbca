"""A guarded step against a traced one, on the built-in models: `python benchmarks/guarded.py [MODEL]...`.

Both wrap one module in one process, and take whole training steps on the same batch, in turns. Spinning is off in both,
or each session's idle threads would run during the other's step.
"""

import argparse
import gc
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from harness import conclude
from scipy import stats

from workbench.engine import workloads
from workbench.engine.backends import ort
from workbench.inputs import catalog
from workbench.inputs.request import build_experiment, prepare

MOST = 1.05
WARM_UP_STEPS = 5


def measure(model: str, size: str, seconds: float, clock: Callable[[], float]) -> bool:
    workload = workloads.build(prepare(build_experiment(model, ["ort"], size=size, device="cpu")).experiment.workload)
    module, batches = workload.module.train(), workload.batches()
    optimizer = torch.optim.AdamW(module.parameters(), lr=1e-5)
    switches = {"allow_spinning": False, "intra_op_num_threads": torch.get_num_threads()}
    sides = [ort.wrap(module, switches | {"capture": capture}) for capture in ("trace", "guarded")]

    def pair(number: int) -> list[float]:
        batch, times = next(batches), [0.0, 0.0]
        for side in (number % 2, 1 - number % 2):
            began = clock()
            workload.loss(sides[side], batch).backward()
            optimizer.step()
            optimizer.zero_grad()
            times[side] = clock() - began
        return times

    gc.freeze()
    first, *_ = map(pair, range(WARM_UP_STEPS))
    gc.freeze()
    pairs, end = [], clock() + seconds
    while clock() < end or len(pairs) < 6 or len(pairs) % 2:
        pairs.append(pair(len(pairs)))
    traced, guarded = np.array(pairs).T
    logs = np.log(guarded / traced)
    ratio, low, high = np.exp([logs.mean(), *stats.ttest_1samp(logs, 0).confidence_interval(0.99)])
    report = ort.report(sides[1])
    cells = [model, f"{traced.mean() * 1000:.1f}", f"{ratio:.3f} ({low:.3f}–{high:.3f})", len(pairs)]
    cells += [f"{first[0]:.1f}, {first[1]:.1f}", report.graph_count, f"{report.ort_share:.2f}"]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return ratio <= MOST


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(catalog.BUILTINS))
    parser.add_argument("--size", default="small")
    parser.add_argument("--seconds", type=float, default=30, help="of timed steps, for each model")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    print("| model | traced step, ms | guarded / traced | pairs | first steps, s | graphs | ort_share |")
    met = [measure(model, options.size, options.seconds, clock) for model in options.models]
    return conclude(f"{sum(met)} of {len(met)} guarded steps take at most {MOST} times the traced one", all(met))


if __name__ == "__main__":
    sys.exit(not main())

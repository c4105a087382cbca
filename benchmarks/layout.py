"""Do forks of one server, which share its address layout, differ less than unrelated processes?

`python benchmarks/layout.py [MODEL:BACKEND]...`. Both kinds take turns side by side, in random order.
"""

import contextlib
import os
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

from workbench import machine
from workbench.experiment.protocol import Job
from workbench.inputs.request import build_experiment, prepare
from workbench.runner import Cancel, plan
from workbench.runner.pool import Pool
from workbench.runner.source import Source
from workbench.runner.worker import Worker

PROCESSES, SECONDS = 5, 45


def spread(times: np.ndarray) -> str:
    """The deviation of the processes' means that the noise of their turns does not explain, and that noise."""
    logs = np.log(times) - np.log(times).mean(axis=1, keepdims=True)
    noise = logs.var(axis=0, ddof=1).mean() * PROCESSES / (PROCESSES - 1)
    between = logs.mean(axis=0).var(ddof=1) - noise / len(logs)
    return f"processes {max(between, 0) ** 0.5:.1%}, turns {noise**0.5:.1%}"


def measure(model: str, backend: str, exports: Path) -> None:
    experiment, cancel = prepare(build_experiment(model, [backend], device="cpu")).experiment, Cancel()
    job = Job(experiment, experiment.variants[0], export_dir=exports)
    with contextlib.ExitStack() as stack:
        sources = []
        for _ in range(PROCESSES):
            pool = stack.enter_context(contextlib.closing(Pool()))
            sources.append(stack.enter_context(contextlib.closing(Source(pool, job, cancel))))
            sources[-1].build(machine.describe("cpu"))
        servers = [source.server(job) for source in [sources[0]] * PROCESSES + sources]
        workers = [stack.enter_context(Worker(server, job, cancel, lambda _: None)) for server in servers]
        for worker in workers:
            worker.call("build")
            worker.call("start")
            step_s = worker.call("train", 1)[0].step_ms[0] / 1000
        pace = plan.pace([step_s], 20)
        times = np.zeros((max(8, int(SECONDS / len(workers) / step_s / (pace.lead_in + pace.timed))), len(workers)))
        for round_ in times:
            for place in random.sample(range(len(workers)), len(workers)):
                round_[place] = np.mean(workers[place].call("train", pace.timed, pace.lead_in)[0].step_ms)
    print(f"{model} {backend}, {len(times)} rounds on {len(os.sched_getaffinity(0))} cores")
    print(f"  forks: {spread(times[:, :PROCESSES])}\n  unrelated: {spread(times[:, PROCESSES:])}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("mlp:ort", "gpt2:ort"):
        with tempfile.TemporaryDirectory() as folder:
            measure(*name.split(":"), Path(folder))

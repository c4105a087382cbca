"""Has ORT's real CUDA provider, on mock NVIDIA libraries, make a session for every built-in model and precision.

It shows that each node has a kernel and where it would run. No kernel runs. Usage: cuda_graphs.py [MODEL…]
"""

import gc
import multiprocessing
import sys
import tempfile
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.cuda import mock_gpu
from workbench.engine import workloads
from workbench.engine.backends import ort
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import catalog

PRECISIONS = {"fp32": None, "fp16": torch.float16, "bf16": torch.bfloat16, "bf16 weights": None}


def check(model: str, precision: str) -> None:
    workload = workloads.build(WorkloadSpec(model=model, size="tiny"))
    batch = next(workload.batches())
    if precision == "bf16 weights":
        workload.module.bfloat16()
        batch = batch.map(lambda tensor: tensor.bfloat16() if tensor.is_floating_point() else tensor)
    with tempfile.TemporaryDirectory() as folder, mock_gpu.autocast(PRECISIONS[precision]):
        wrapped = ort.wrap(workload.module.train(), {"log_level": "ERROR"}, graph_dir=Path(folder))
        graph = mock_gpu.execution_graph(wrapped, lambda: workload.loss(wrapped, batch))
    on_cpu, widened = mock_gpu.left_to_the_cpu(graph), mock_gpu.widened(graph)
    print(f"{model}, {precision}: {len(graph.node)} nodes; in float32: {widened}; on the CPU: {on_cpu}", flush=True)
    sys.exit(bool(on_cpu))


def main(models: list[str]) -> bool:
    passed = []
    with tempfile.TemporaryDirectory() as folder:
        mock_gpu.build(Path(folder))
        mock_gpu.enter(Path(folder))
        for model in models:
            workloads.build(WorkloadSpec(model=model, size="tiny"))  # so that each fork finds its imports done
            gc.freeze()
            for precision in PRECISIONS:
                process = multiprocessing.get_context("fork").Process(target=check, args=(model, precision))
                process.start()
                process.join()
                passed.append(process.exitcode == 0)
                if process.exitcode:
                    print(f"{model}, {precision}: FAILED with status {process.exitcode}", flush=True)
    print(f"{sum(passed)} of {len(passed)} graphs have every kernel, and fetch no floating-point tensor to the CPU")
    return all(passed)


if __name__ == "__main__":
    if not mock_gpu.AVAILABLE:
        sys.exit(f"This {mock_gpu.NEEDS}.")
    sys.exit(not main(sys.argv[1:] or list(catalog.BUILTINS)))

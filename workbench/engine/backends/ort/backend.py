"""ORTModule as a backend."""

from collections.abc import Callable
from pathlib import Path

import psutil
import torch
from torch import Tensor, nn

from workbench.engine.backends import ort
from workbench.engine.backends.base import Backend
from workbench.experiment.observations import OperatorTime, OrtReport, Stage
from workbench.results import graphs


class Ort(Backend):
    @classmethod
    def install(cls) -> None:
        ort.install()

    @classmethod
    def without_own_pool(cls, device: torch.device) -> dict[str, bool]:
        return {"use_external_gpu_allocator": True} if device.type == "cuda" else {"enable_cpu_mem_arena": False}

    def load(self) -> nn.Module:
        switches = dict(self.switches)
        # Both libraries start one thread a core. Where torch was told otherwise, ORT gets the same number.
        if torch.get_num_threads() != psutil.cpu_count(logical=False):
            switches.setdefault("intra_op_num_threads", torch.get_num_threads())
        prefix = self.folders.profile and self.folders.profile / "profile"
        return ort.wrap(self.module, switches, graph_dir=self.folders.graphs, profile_prefix=prefix)

    def setups_made(self) -> int:
        return ort.checks_made(self.model)

    def describe(self) -> OrtReport:
        return ort.report(self.model)

    def graph_files(self) -> dict[Stage, Path]:
        return ort.graph_files(self.model)

    def profile(
        self, forward: Callable[[], Tensor], backward: Callable[[Tensor], None], steps: int, trace: Path
    ) -> list[OperatorTime]:
        for _ in range(steps + 1):
            backward(forward())
        execution = graphs.load(self.graph_files()["execution"])
        return list(graphs.read_ort_profile(ort.end_profiling(self.model), execution, steps, trace))

"""ORTModule as a backend."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import psutil
import torch
from torch import Tensor, nn

from workbench.engine.backends import ort
from workbench.engine.backends.base import Backend
from workbench.engine.compiler.artifact import store_at
from workbench.experiment.observations import OperatorTime, OrtReport, Stage
from workbench.results import graphs

_NEXT_TO_NOTHING = 0.1


class Ort(Backend):
    @classmethod
    def install(cls) -> None:
        ort.install()
        import_module(f"{ort.__name__}.factory")

    @classmethod
    def without_own_pool(cls, device: torch.device) -> dict[str, bool]:
        return {"use_external_gpu_allocator": True} if device.type == "cuda" else {"enable_cpu_mem_arena": False}

    def load(self) -> nn.Module:
        switches = dict(self.switches)
        # Both libraries start one thread a core. Where torch was told otherwise, ORT gets the same number.
        if torch.get_num_threads() != psutil.cpu_count(logical=False):
            switches.setdefault("intra_op_num_threads", torch.get_num_threads())
        if self.folders.artifacts:
            switches["ortmodule_cache_dir"] = switches.get("ortmodule_cache_dir") or str(self.folders.artifacts)
        self._store = store_at(folder) if (folder := switches.get("ortmodule_cache_dir")) else None
        if self._store:
            self._store.restart()
        prefix = self.folders.profile and self.folders.profile / "profile"
        return ort.wrap(
            self.module, switches, graph_dir=self.folders.graphs, profile_prefix=prefix, check_every=self.check_every
        )

    def setups_made(self) -> int:
        return ort.checks_made(self.model)

    def saved_setup_s(self) -> float:
        return self._store.saved_s if self._store else 0.0

    def describe(self) -> OrtReport:
        report = ort.report(self.model)
        # The comparison's own store is no setting of the variant.
        asked = {"export_cache": str(bool(self.switches.get("ortmodule_cache_dir")))}
        return report.model_copy(update={"session": report.session | asked})

    def idle_reason(self) -> str | None:
        report = ort.report(self.model)
        return report.fallback_reason if (report.ort_share or 0) < _NEXT_TO_NOTHING else None

    def graph_files(self) -> dict[Stage, Path]:
        return ort.graph_files(self.model)

    def profile(
        self, forward: Callable[[], Tensor], backward: Callable[[Tensor], None], steps: int, trace: Path
    ) -> list[OperatorTime]:
        for _ in range(steps + 1):
            backward(forward())
        execution = graphs.load(self.graph_files()["execution"])
        return list(graphs.read_ort_profile(ort.end_profiling(self.model), execution, steps, trace))

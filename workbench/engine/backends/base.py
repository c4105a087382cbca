"""What every backend offers. Whoever holds one never asks which it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from workbench.engine.backends.torch_profile import profile_torch
from workbench.experiment.observations import OperatorTime, OrtReport, Stage


@dataclass(frozen=True)
class Folders:
    """Where a backend in a comparison keeps its files."""

    artifacts: Path | None = None
    """The store of prepared graphs, which processes and comparisons share."""
    graphs: Path | None = None
    profile: Path | None = None
    """Given only if `profile` may be called, since a backend may have to run slower for that."""


class Backend(ABC):
    """One module under one runtime, with its switches. It is prepared in its first call."""

    def __init__(
        self,
        module: nn.Module,
        switches: Mapping[str, Any],
        folders: Folders | None = None,
        check_every: int | None = None,
    ) -> None:
        self.module, self.switches, self.folders = module, switches, folders or Folders()
        self.check_every = check_every
        self.model = self.load()
        """Call this in place of `module`, which is left as it was. The two share their weights."""

    @classmethod  # noqa: B027
    def install(cls) -> None:
        """Import the runtime. Starts no thread and touches no GPU, so a fork may follow."""

    @classmethod
    def without_own_pool(cls, device: torch.device) -> dict[str, Any]:
        """The switches under which malloc, or torch on a GPU, can count every live tensor."""
        return {}

    @abstractmethod
    def load(self) -> nn.Module:
        """Return the module that runs `module` under this backend."""

    def setups_made(self) -> int:
        """Grows in each call that goes on with the set-up, as for a new size. Such a step is no steady one."""
        return 0

    def saved_setup_s(self) -> float:
        """How much longer the set-up so far would have taken with an empty store."""
        return 0.0

    def describe(self) -> OrtReport | None:
        """What ran in the training steps so far. `None` if that was the module as it is written."""
        return None

    def idle_reason(self) -> str | None:
        """Why the steps so far ran next to nothing of the model in the way that the switches ask, if that is so."""
        return None

    def graph_files(self) -> dict[Stage, Path]:
        """The training graphs under `folders.graphs`."""
        return {}

    def profile(
        self, forward: Callable[[], Tensor], backward: Callable[[Tensor], None], steps: int, trace: Path
    ) -> list[OperatorTime]:
        """Run one pass that is not counted, and `steps` that are. Also writes a trace for Perfetto."""
        return profile_torch(self.module, forward, backward, steps, trace)

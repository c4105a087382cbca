"""The switches that matter, from a search that changed each one alone."""

import math
from dataclasses import dataclass

from workbench.experiment.search import GRAPHS_FROM, Search


@dataclass(frozen=True)
class Flip:
    change: str
    variant: str
    speed: float
    """As a multiple of the base's."""
    memory: float
    """Its peak, as a multiple of the base's."""
    graph_change: str
    graph_index: int | None
    """Where its graph is stored, if that differs from the base's, which is at `GRAPHS_FROM`."""
    alike: tuple[str, ...]
    """Later changes that came to the same graph and session, and so have the same effect."""

    @property
    def effect(self) -> float:
        """The larger of the two. Half and double count alike."""
        return max(abs(math.log(self.speed)), abs(math.log(self.memory)))


def ranking(search: Search | None) -> list[Flip]:
    """The largest effect first."""
    if not (search and search.base and search.candidates):
        return []
    base = search.candidates[0]
    flips = [
        Flip(
            each.change,
            each.name,
            base.step_ms / each.step_ms,
            each.peak_bytes / base.peak_bytes,
            each.graph_change,
            GRAPHS_FROM + position if each.graph_change else None,
            tuple(other.change for other in search.candidates if other.same_as == each.name),
        )
        for position, each in enumerate(search.candidates)
        if position and each.outcome == "measured"
        if base.step_ms and base.peak_bytes and each.step_ms and each.peak_bytes
    ]
    return sorted(flips, key=lambda flip: -flip.effect)

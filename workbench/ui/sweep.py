"""The result that `workbench.sweep` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.results.analysis.speeds import is_unchecked
from workbench.results.store import write_atomically
from workbench.runner.tuning.sweeps import SIZES, Point, largest_that_fits


@dataclass(frozen=True)
class Sweep:
    """Each point is a stored comparison of its own, or `None` for a size that was not run because it cannot fit."""

    over: str
    _points: Sequence[Point]
    _cap_bytes: int | None = None
    _cut_short: str = ""

    @property
    def ids(self) -> list[str]:
        """The comparisons, for `workbench.load`."""
        return [analysis.record.id for _, analysis in self._points if analysis]

    @property
    def largest_that_fits(self) -> dict[str, int]:
        """For a sweep over a size: each variant's largest value that trained, within the memory cap if there is one."""
        return largest_that_fits(self._points, self._cap_bytes) if self.over in SIZES else {}

    @property
    def ok(self) -> bool:
        """Whether nothing went wrong but running out of memory, which is what a sweep looks for."""
        variants = [variant for _, analysis in self._points if analysis for variant in analysis.variants]
        return not self._cut_short and all(
            v.status in ("ok", "out_of_memory") and v.parity.verdict != "mismatch" for v in variants
        )

    @property
    def unchecked(self) -> bool:
        """Whether some variant trained, but could not be checked against PyTorch."""
        return any(is_unchecked(variant) for _, analysis in self._points if analysis for variant in analysis.variants)

    def to_dict(self) -> dict[str, Any]:
        """What `sweep --json` prints."""
        points = [{"value": value, "comparison": analysis and analysis.to_dict()} for value, analysis in self._points]
        return {"format": 1, "over": self.over, "points": points, "largest_that_fits": self.largest_that_fits}

    def figure(self) -> Any:
        """The curve, as a Plotly figure."""
        from workbench.ui.views.plots import sweep_curve

        return sweep_curve(self.over, self._points)

    def _repr_html_(self) -> str | None:
        figure = self.figure()
        return None if figure is None else str(figure.to_html(full_html=False))

    def draw(self, path: Path) -> None:
        figure = self.figure()
        try:
            write_atomically(path, "<p>No value trained.</p>" if figure is None else figure.to_html())
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error

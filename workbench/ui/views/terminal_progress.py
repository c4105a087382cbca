"""A running comparison as a terminal shows it, on standard error, or as a notebook's cell does."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar

from workbench import words
from workbench.runner import Progress
from workbench.ui.views.so_far import TEXT_EVERY_S, so_far, time_left
from workbench.ui.views.tables import Cell
from workbench.ui.views.terminal import TONE_STYLES, plain, table

_NARROWER_EVERY_S = 5.0


@contextlib.contextmanager
def live_progress(enabled: bool = True) -> Iterator[Callable[[Progress], None]]:
    """Redrawn in place where that is possible, else a line for each activity and for each figure as it lands."""
    console = Console(stderr=True)
    if not enabled:
        yield lambda _: None
    elif console.is_jupyter:
        with _cell_output() as show:
            yield show
    elif console.is_terminal:
        # Drawn only when told to, which is while no worker runs: a refresh thread would disturb the timing.
        with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
            yield lambda progress: live.update(_board(progress), refresh=True)
    else:
        yield _Log(console).show


@contextlib.contextmanager
def _cell_output() -> Iterator[Callable[[Progress], None]]:
    """Plain HTML, emptied at the end. Rich would use a widget, which a saved notebook reopens as an error."""
    from IPython.display import DisplayHandle

    from workbench.ui.views import sections

    output, shown, due = DisplayHandle(), "", 0.0
    output.display({"text/plain": ""}, raw=True)

    def show(progress: Progress) -> None:
        nonlocal shown, due
        if (now := time.monotonic()) >= due or progress.activity != shown:
            shown, due = progress.activity, now + TEXT_EVERY_S
            html = f"<style>{sections.CSS}</style>{sections.progress(progress)}"
            output.update({"text/html": html, "text/plain": progress.activity}, raw=True)

    try:
        yield show
    finally:
        output.update({"text/plain": ""}, raw=True)


def _heading(progress: Progress) -> str:
    left = time_left(progress)
    return f"{progress.activity} ({left})" if left else progress.activity


def _board(progress: Progress) -> RenderableType:
    rows = [
        (
            variant.name,
            *(plain(cell, TONE_STYLES[cell.tone]) for cell in (known.training, known.speed)),
            variant.stage,
            f"{variant.losses[-1]:.4g} at step {len(variant.losses) - 1:,}" if variant.losses else "",
            words.number(variant.samples_per_s) if variant.samples_per_s else "",
        )
        for variant, known in zip(progress.variants, so_far(progress), strict=True)
    ]
    heading = plain(_heading(progress), "bold")
    if progress.fraction and not rows:  # A download.
        return Group(heading, ProgressBar(1, progress.fraction, width=60))
    headers = ["variant", "same training?", "speed-up so far", "stage", "loss", "samples/s"]
    return Group(heading, table(headers, rows, keep_whole=0)) if rows else heading


class _Log:
    """A new verdict is printed at once, and a narrower interval for the same one only now and then."""

    def __init__(self, console: Console) -> None:
        self._console, self._activity = console, ""
        self._said: dict[tuple[str, int], tuple[Cell, float]] = {}

    def show(self, progress: Progress) -> None:
        if progress.activity != self._activity:
            self._activity = progress.activity
            self._print(_heading(progress))
        now = time.monotonic()
        for variant, known in zip(progress.variants, so_far(progress), strict=True):
            for place, cell in enumerate((known.training, known.speed)):
                before, when = self._said.get((variant.name, place), (Cell(), now))
                if cell.tag and (cell.tag != before.tag or (cell != before and now - when > _NARROWER_EVERY_S)):
                    self._said[variant.name, place] = cell, now
                    self._print(f"  {variant.name}: {cell}")

    def _print(self, line: str) -> None:
        self._console.print(plain(line), soft_wrap=True)

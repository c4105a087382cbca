"""Two graphs side by side: as a computed diff, or in Netron."""

from pathlib import Path

import ipywidgets as widgets

from workbench.errors import InputError, did_you_mean
from workbench.notebook import controls
from workbench.notebook.download import Download
from workbench.ui.comparison import Comparison, analysis_of
from workbench.ui.netron.widget import NetronView
from workbench.ui.views import sections
from workbench.ui.views.graph_choices import GraphChoice, choices, telling_pair

_VIEWS = ("Diff", "Netron")


class GraphExplorer(controls.Part):
    """`before` and `after` are `VARIANT/STAGE`. By default they are the two graphs that say most."""

    def __init__(self, comparison: Comparison, before: str | None = None, after: str | None = None) -> None:
        analysis = analysis_of(comparison)
        offered = choices(analysis)
        self._id, self._notice = comparison.id, controls.Notice()
        if not offered:
            self._notice.say("This comparison has no graphs. Only an ort variant that was exported has them.", "")
            super().__init__(self._notice)
            return
        usual = telling_pair(analysis) or (offered[0], offered[-1])
        self._sides = [
            widgets.Dropdown(
                description=label,
                options=[(choice.label, choice) for choice in offered],
                value=default if name is None else _find(name, offered),
            )
            for label, name, default in zip(("Before", "After"), (before, after), usual, strict=True)
        ]
        self._view = controls.styled(widgets.ToggleButtons(options=_VIEWS), "segments")
        self._diff = widgets.HTML()
        self._netron = controls.row(kind="panes")
        self._shown: list[Path | None] = [None, None]
        pickers = [
            controls.row(controls.styled(side, "field", "wide"), self._download(side), kind="fields")
            for side in self._sides
        ]
        for control in (*self._sides, self._view):
            control.observe(lambda _: self._redraw(), "value")
        super().__init__(controls.row(*pickers, kind="panes"), self._view, self._notice, self._diff, self._netron)
        self._redraw()

    def _download(self, side: widgets.Dropdown) -> Download:
        def make() -> tuple[str, Path]:
            return f"{self._id}-{side.value.index}-{side.value.stage}.onnx", side.value.path

        return Download(".onnx", make, self._notice)

    def _redraw(self) -> None:
        before, after = (side.value for side in self._sides)
        in_netron = self._view.value == "Netron"
        controls.mark(self._netron, "hidden", not in_netron)
        with self._notice.catching():
            if not in_netron:
                self._diff.value = sections.graph_diff(before.path, after.path, before.label, after.label)
                return
            self._diff.value = ""
            self._netron.children = self._netron.children or (NetronView(), NetronView())
            for place, choice in enumerate((before, after)):
                if self._shown[place] != choice.path:  # The other pane keeps its zoom.
                    self._netron.children[place].show(choice.path)
                    self._shown[place] = choice.path


def _find(name: str, offered: list[GraphChoice]) -> GraphChoice:
    named = {f"{choice.variant}/{choice.stage}": choice for choice in offered}
    if name not in named:
        hint = did_you_mean(name, named) or f" Write VARIANT/STAGE, such as {next(iter(named))}."
        raise InputError(f"This comparison has no graph '{name}'.{hint}")
    return named[name]

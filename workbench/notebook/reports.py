"""The Report tab: a comparison as files."""

import os
from functools import partial
from pathlib import Path

import ipywidgets as widgets

from workbench.notebook import controls
from workbench.notebook.download import Download
from workbench.results.analysis import Analysis
from workbench.ui.views import export, sections
from workbench.ui.views.palette import badges


def report_tab(analysis: Analysis) -> list[widgets.Widget]:
    notice, stem = controls.Notice(), f"comparison-{analysis.record.id}"

    def report(ending: str) -> tuple[str, str]:
        return stem + ending, export.report_text(analysis, stem + ending)

    def trace(letter: str, file: str) -> tuple[str, Path]:
        return f"{stem}-trace-{letter}.json", Path(file)

    downloads = [
        Download(f"Download {name}", partial(report, ending), notice) for ending, name in export.ENDINGS.items()
    ]
    traces = [
        Download(f"Trace of {badge.letter}", partial(trace, badge.letter, variant.trace), notice)
        for badge, variant in zip(badges(analysis), analysis.variants, strict=True)
        if variant.trace
    ]
    return [
        controls.row(*downloads),
        _saving(analysis, f"{stem}.html", notice),
        notice,
        *([controls.text("Profiles for Perfetto", "group"), controls.row(*traces)] if traces else []),
        controls.text("Reproduce", "group"),
        widgets.HTML(sections.reproduce(analysis)),
    ]


def _saving(analysis: Analysis, name: str, notice: controls.Notice) -> widgets.Box:
    path = widgets.Text(name, description="Or save it where the kernel runs")

    def save(replacing: bool) -> None:
        name = path.value.strip()
        taken = os.path.isfile(os.path.expanduser(name)) and not replacing
        controls.mark(replace, "hidden", not taken)
        with notice.catching():
            if taken:
                notice.say(f"{name} exists already. Replace it, or give another name.", "warn")
            else:
                notice.say(f"Saved {export.write_report(analysis, name).absolute()}", "good")

    def renamed(_: object) -> None:
        controls.mark(replace, "hidden", True)
        notice.say()

    replace = controls.button("Replace it", partial(save, True), "danger", "hidden")
    path.observe(renamed, "value")
    buttons = controls.button("Save", partial(save, False)), replace
    return controls.row(controls.styled(path, "field", "wide"), *buttons, kind="fields")

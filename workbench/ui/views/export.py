"""A comparison as a file, a notebook's output or a data frame."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.errors import PATH_ERRORS, InputError, cause_of
from workbench.results.analysis import Analysis
from workbench.results.store import write_atomically
from workbench.ui.views import html_report, markdown_report, rows
from workbench.ui.views.html_report import notebook_html
from workbench.words import printable

if TYPE_CHECKING:
    import pandas

__all__ = ["ENDINGS", "notebook_html", "report_text", "to_dataframe", "write_report"]

_WRITERS: dict[str, Callable[[Analysis], str]] = {
    ".html": html_report.page,
    ".md": markdown_report.markdown,
    ".csv": rows.csv_text,
    ".json": lambda analysis: json.dumps(analysis.to_dict(), indent=2) + "\n",
}
_OTHER_SPELLINGS = {".htm": ".html", ".markdown": ".md"}
ENDINGS = dict(zip(_WRITERS, ("HTML", "Markdown", "CSV", "JSON"), strict=True))
"""The name of each form of report, by its ending."""


def report_text(analysis: Analysis, name: str) -> str:
    """The report that suits a file of this name."""
    return printable(writer_for(name)(analysis))


def writer_for(name: str) -> Callable[[Analysis], str]:
    ending = Path(name).suffix.lower()
    writer = _WRITERS.get(_OTHER_SPELLINGS.get(ending, ending))
    if writer is None:
        raise InputError(f"Cannot tell the form of a report from '{name}'. End the name in .html, .md, .csv or .json.")
    return writer


def write_report(analysis: Analysis, path: str | Path) -> Path:
    """Write the report that the file's ending asks for, whole or not at all."""
    text = report_text(analysis, str(path))
    try:
        file = Path(path).expanduser()
        write_atomically(file, text)
    except PATH_ERRORS as error:
        raise InputError(
            f"Cannot write {path}: {cause_of(error)}. Name a file in a folder that you can write to."
        ) from error
    return file


def to_dataframe(analysis: Analysis) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(rows.rows(analysis))

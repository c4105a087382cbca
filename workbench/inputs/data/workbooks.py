"""Reads a sheet of an Excel workbook."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from workbench.errors import InputError
from workbench.inputs.data.text_files import as_text


def filled_sheets(path: Path) -> list[str]:
    """The names of the visible sheets that hold anything."""
    with _opened(path) as book:
        visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
        return [sheet.title for sheet in visible if any(any(cells) for cells in _rows(sheet))]


def read_sheet(path: Path, name: str) -> Iterator[tuple[int, list[str]]]:
    """The rows with their numbers. A formula gives the value that was saved with it."""
    with _opened(path) as book:
        yield from enumerate(_rows(book[name]), 1)


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state too small a size, at which reading would stop.
    return ([unescape(as_text(value)) for value in row] for row in sheet.values)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it does not know.
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            yield book
    except Exception as error:  # openpyxl lets through whatever zipfile and the XML parser raise.
        raise InputError(
            f"Cannot read {path} as an Excel workbook ({error}). Save it again as .xlsx, with no password."
        ) from error

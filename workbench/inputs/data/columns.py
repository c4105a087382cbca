"""Finds the text column and the label column, or asks for them."""

from collections.abc import Sequence
from statistics import fmean

from workbench.errors import InputError, did_you_mean

TEXT_NAMES = frozenset(
    {"text", "texts", "sentence", "sentences", "review", "reviews", "content", "body", "document", "comment"}
    | {"tweet", "message", "article", "prompt", "input", "source", "question", "abstract", "utterance"}
)
CLASS_NAMES = frozenset({"label", "labels", "class", "category", "target", "sentiment", "intent", "topic", "y"})
_RATING_NAMES = frozenset({"rating", "stars", "star rating", "score", "grade", "polarity", "emotion"})
TARGET_NAMES = frozenset(
    {"target", "label", "labels", "summary", "highlights", "translation", "answer", "output", "response", "completion"}
)
_MAX_RATINGS = 11

Row = Sequence[str]


def fold(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return any(character.isdigit() for character in cell)  # "nan" and "infinity" are words.


def find_column(columns: Row, wanted: str, flag: str) -> int:
    """The column that the user named, by its name or by its number from 1."""
    exact = [index for index, name in enumerate(columns) if name == wanted]
    found = exact or [index for index, name in enumerate(columns) if fold(name) == fold(wanted)]
    if len(found) == 1:
        return found[0]
    if found:
        numbers = " or ".join(str(index + 1) for index in found)
        raise InputError(f"{flag}: several columns are named '{wanted}'. Give the number of one: {numbers}.")
    if wanted.isdecimal() and len(wanted) < 9 and 1 <= int(wanted) <= len(columns):
        return int(wanted) - 1
    listing = list_columns(columns, range(len(columns)))
    raise InputError(
        f"{flag}: there is no column '{wanted}'.{did_you_mean(wanted, columns)} The columns are {listing}."
    )


def guess_text_column(columns: Row, rows: Sequence[Row], taken: int | None) -> int:
    cells = {index: _filled(rows, index) for index in range(len(columns)) if index != taken}
    labels = named(columns, list(cells), {"label", "labels"})
    words = [index for index, values in cells.items() if index not in labels and not all(map(is_number, values))]
    prose = [index for index in words if is_prose(cells[index])]
    plain, usual = named(columns, words, {"text"}), named(columns, prose or words, TEXT_NAMES)
    for candidates in (plain, usual, named(columns, words, {"chosen"}), prose, words):
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise InputError(
                f"Several columns could hold the text: {list_columns(columns, candidates)}. "
                "Choose one with --text-column."
            )
    raise InputError(
        f"No column holds text: {list_columns(columns, list(cells))}. "
        "Give a file of texts, or choose with --text-column."
    )


def guess_label_column(columns: Row, rows: Sequence[Row], taken: int, *, classes: bool) -> int | None:
    """The column of classes, or else of target texts. `None` if the file has none."""
    cells = {index: _filled(rows, index) for index in range(len(columns)) if index != taken}
    filled = [index for index, values in cells.items() if values]
    if classes:
        plausible = [index for index in filled if 2 <= len(set(cells[index])) <= max(2, len(cells[index]) / 2)]
    else:
        plausible = [index for index in filled if is_prose(cells[index])]
    first, others = ({"label", "labels"}, CLASS_NAMES) if classes else ({"target"}, TARGET_NAMES)
    # In a short file no value need repeat, so a column is then told by its name.
    rated = named(columns, filled, _RATING_NAMES) if classes else []
    rated = [index for index in rated if _could_be_ratings(cells[index])]
    for candidates in (named(columns, filled, first), named(columns, filled, others), plausible, rated):
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise InputError(
                f"Several columns could hold the labels: {list_columns(columns, candidates)}. "
                "Choose one with --label-column."
            )
    return None


def _filled(rows: Sequence[Row], index: int) -> list[str]:
    return [row[index] for row in rows if row[index]]


def _could_be_ratings(values: list[str]) -> bool:
    return 2 <= len(set(values)) <= _MAX_RATINGS


def is_prose(values: list[str]) -> bool:
    # Text in a script without spaces is told by its letters, since a long ASCII word is an id or an address.
    return fmean(len(value.split()) > 2 or (len(value) > 8 and not value.isascii()) for value in values) >= 0.5


def named(columns: Row, among: Sequence[int], names: set[str] | frozenset[str]) -> list[int]:
    return [index for index in among if fold(columns[index]) in names]


def list_columns(columns: Row, indices: Sequence[int]) -> str:
    shown = ", ".join(f"'{columns[index][:40]}'" for index in indices[:20])
    return shown + (", …" if len(indices) > 20 else "")

"""Figures as people say them, the same in every sentence and table."""

import math
from collections.abc import Sequence


def count(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def percent(share: float) -> str:
    if not math.isfinite(share):
        return "unbounded"
    return f"{share:.0%}" if abs(share) >= 0.095 or share == 0 else f"{share * 100:.2g}%"


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}" if value else "0"


def milliseconds(value: float) -> str:
    return f"{number(value)} ms"


def times(ours_ms: float, theirs_ms: float) -> str:
    return f"{number(ours_ms)} against {milliseconds(theirs_ms)}"


def interval(low: float, high: float, unit: str = "") -> str:
    """The ends of one that rests on two or three timings can lie absurdly far apart."""
    if high > 100 * low:
        return "too few timings for an interval"
    return "99% interval " + (f"{low:.2f}–{high:.2f}×" if unit == "×" else f"{number(low)}–{number(high)}{unit}")


def size(count_bytes: float) -> str:
    for unit, factor in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(count_bytes) >= factor:
            return f"{number(count_bytes / factor)} {unit}"
    return f"{count_bytes:.0f} B"


def sizes(ours: float, theirs: float) -> str:
    """Two sizes, with their unit said once if they share it."""
    first, second = size(ours), size(theirs)
    return f"{first.removesuffix(second[second.index(' ') :])} against {second}"


def printable(text: str) -> str:
    """A file name that is not UTF-8 reaches Python as lone surrogates, which no page, file or terminal takes."""
    return text.encode(errors="backslashreplace").decode()


def listing(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def advice_on_nan(step: int) -> str:
    """For a loss that is not finite under PyTorch itself."""
    return "Try a lower learning rate." if step else "Check the model's inputs and its loss."

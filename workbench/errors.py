"""The errors that users see."""

from collections.abc import Iterable
from difflib import get_close_matches

PATH_ERRORS = (OSError, ValueError, RuntimeError)
"""What pathlib raises for a user's path: also for a NUL in it, and for the home of a user who does not exist."""


class InputError(ValueError):
    """Input that the workbench refuses. The message names the cause and the fix, and is shown as it is."""


class MismatchError(RuntimeError):
    """`check_every` found a step on which ORTModule and PyTorch differ."""


class TraceWarning(UserWarning):
    """A wrapped module's trace froze something, or has to be made again."""


class NotAcceleratedWarning(UserWarning):
    """Something keeps the backend that `enable` chose from doing its work."""


def cause_of(error: Exception) -> str:
    """Why a path could not be used, to stand inside a sentence."""
    return getattr(error, "strerror", None) or str(error).rstrip(".")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the closest known word, or nothing when none is close."""
    close = get_close_matches(word.lower(), list(known), n=1, cutoff=0.6)
    return f" Did you mean '{close[0]}'?" if close else ""

"""What a switch is, and how a typed or pasted value becomes its value."""

import math
import os
import re
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from workbench.errors import InputError, did_you_mean
from workbench.experiment.base import Value

BACKENDS = ("eager", "compile", "ort")
MAX_VALUE_CHARS = 100_000
_WORDS = dict.fromkeys(("1", "true", "on", "yes"), True) | dict.fromkeys(("0", "false", "off", "no"), False)


@dataclass(frozen=True)
class Switch:
    """One named, typed option of one or more backends."""

    name: str
    type: Literal["bool", "int", "float", "str", "choice", "list", "path"]
    default: Value
    group: str
    help: str
    env: str | None = None
    needs: str = ""
    """Empty, or a key of `availability.NEEDS`, such as `cuda`."""
    choices: tuple[str, ...] = ()
    """The values of a `choice`, or the items that a `list` may hold (any, when empty)."""
    minimum: float | None = None
    maximum: float | None = None
    common: bool = False
    """Whether a front end should show it without being asked."""
    origin: Literal["ortmodule", "workbench"] = "ortmodule"
    shows_in: Literal["graph", "session", "nothing"] = "graph"
    """Where evidence of its effect would appear."""
    backends: tuple[str, ...] = ("ort",)
    """Those that take it."""

    def coerce(self, value: object) -> Value:
        """Return `value`, given as text or as a Python object, in this switch's type."""
        if isinstance(value, str) and (len(value) > MAX_VALUE_CHARS or "\0" in value):
            raise InputError(f"The value of {self.name} must be text of at most {MAX_VALUE_CHARS:,} characters.")
        if self.type == "bool":
            return self._bool(value)
        if self.type in ("int", "float"):
            return self._number(value)
        if self.type == "choice":
            return self._choice(value)
        if self.type == "list":
            return self._list(value)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if not isinstance(value, str):
            raise self._refusal(value, "a path" if self.type == "path" else "text")
        return value

    def _bool(self, value: object) -> bool:
        word = str(value).strip().lower()
        if word not in _WORDS:
            raise self._refusal(value, "true or false")
        return _WORDS[word]

    def _number(self, value: object) -> int | float:
        wanted = "a whole number" if self.type == "int" else "a number"
        if self.minimum is not None and self.maximum is not None:
            wanted += f" from {self.minimum:,} to {self.maximum:,}"
        try:
            # Through str(), so that True is refused. Front ends send whole numbers as floats.
            number = float(str(value))
        except ValueError:
            raise self._refusal(value, wanted) from None
        too_low = self.minimum is not None and number < self.minimum
        too_high = self.maximum is not None and number > self.maximum
        if not math.isfinite(number) or too_low or too_high or (self.type == "int" and not number.is_integer()):
            raise self._refusal(value, wanted)
        return int(number) if self.type == "int" else number

    def _choice(self, value: object) -> str:
        word = str(value.name if isinstance(value, Enum) or hasattr(value, "__members__") else value).strip()  # type: ignore[attr-defined]
        by_lower_case = {choice.lower(): choice for choice in self.choices}
        if word.lower() not in by_lower_case:
            raise self._refusal(value, "one of " + ", ".join(self.choices), did_you_mean(word, by_lower_case))
        return by_lower_case[word.lower()]

    def _list(self, value: object) -> tuple[str, ...]:
        if isinstance(value, Enum):
            value = value.name
        if isinstance(value, str):
            value = [item for item in re.split(r"[+|]", value) if item.strip()]
        if not isinstance(value, list | tuple):
            raise self._refusal(value, "a list, with + between its items")
        if self.choices:
            chosen = {self._choice(item) for item in value}
            if not chosen and self.default:
                raise self._refusal(value, "at least one of " + ", ".join(self.choices))
            return tuple(choice for choice in self.choices if choice in chosen)
        for item in value:
            if not isinstance(item, str) or not re.fullmatch(r"[\w.%@/:-]+", item.strip()):
                raise self._refusal(item, "a list of names without spaces, commas or +")
        return tuple(dict.fromkeys(item.strip() for item in value))

    def _refusal(self, value: object, wanted: str, hint: str = "") -> InputError:
        return InputError(f"{self.name} must be {wanted}, not {repr(value)[:80]}.{hint}")


def value_text(value: Value) -> str:
    """Return a value as a VARIANT spells it."""
    if isinstance(value, bool):
        return str(value).lower()
    return "+".join(value) if isinstance(value, tuple) else str(value)

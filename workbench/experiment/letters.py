"""Gives a variant the same letter, and so the same colour, in every comparison that one scoreboard starts."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Protocol

from workbench.experiment.base import Value
from workbench.experiment.spec import Variant


class Configured(Protocol):
    @property
    def backend(self) -> str: ...
    @property
    def switches(self) -> Mapping[str, Value]: ...


def letters_of(variants: Sequence[Variant]) -> list[int]:
    """Those that have no letter take the first free ones."""
    return _filled([variant.letter for variant in variants], ())


def keys_of(variants: Sequence[Configured]) -> list[str]:
    """What a letter belongs to. Of two equal variants, each has its own."""
    texts = [f"{variant.backend}{sorted(variant.switches.items())}" for variant in variants]
    return [f"{text}#{texts[:place].count(text)}" for place, text in enumerate(texts)]


def extended(given: Mapping[str, int], variants: Sequence[Configured]) -> dict[str, int]:
    """The letters given out, with a new one for each of these variants that has none."""
    keys = keys_of(variants)
    return {**given, **dict(zip(keys, _filled([given.get(key) for key in keys], given.values()), strict=True))}


def with_letters(variants: Sequence[Variant], given: Mapping[str, int]) -> tuple[Variant, ...]:
    if not given:
        return tuple(variants)
    letters = extended(given, variants)
    pairs = zip(variants, keys_of(variants), strict=True)
    return tuple(variant.model_copy(update={"letter": letters[key]}) for variant, key in pairs)


def _filled(letters: Sequence[int | None], others: Iterable[int]) -> list[int]:
    taken = {*letters, *others}
    free = (letter for letter in count() if letter not in taken)
    return [next(free) if letter is None else letter for letter in letters]

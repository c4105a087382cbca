"""Reads samples a window at a time, so that a file of any size opens at once."""

from collections.abc import Callable, Iterator
from itertools import islice, repeat
from typing import Generic, TypeVar

SAMPLE_ROWS = 1000
WINDOW_ROWS = 10_000
WINDOW_CHARACTERS = 8 << 20

T = TypeVar("T")


def first_rows(rows: Iterator[T]) -> Iterator[T]:
    """Those that the first window can hold, and `SAMPLE_ROWS` at least."""
    yield from islice(rows, SAMPLE_ROWS)
    characters = 0
    for row in islice(rows, max(0, WINDOW_ROWS - SAMPLE_ROWS)):
        yield row
        if (characters := characters + len(repr(row))) > 2 * WINDOW_CHARACTERS:
            return


class Windows(Generic[T]):
    """`read` starts a pass over the samples, and `size` counts the characters of one. The first window is read now."""

    def __init__(self, read: Callable[[], Iterator[T]], size: Callable[[T], int]) -> None:
        self._read, self._size = read, size
        self._rest = read()
        self._ahead: list[T] = []
        self.first = self._next()

    @property
    def complete(self) -> bool:
        """Whether the first window holds every sample."""
        return not self._ahead

    def widen(self) -> list[T]:
        """Add the next window to the first, and return it."""
        more = self._next()
        self.first += more
        return more

    def __iter__(self) -> Iterator[list[T]]:
        """The windows, for ever. Each is read when it is asked for."""
        if self.complete:
            yield from repeat(self.first)
        yield self.first
        while True:
            while window := self._next():
                yield window
            self._rest = self._read()

    def _next(self) -> list[T]:
        window, characters = self._ahead, sum(map(self._size, self._ahead))
        while len(window) < WINDOW_ROWS and characters < WINDOW_CHARACTERS and (more := list(islice(self._rest, 1))):
            window += more
            characters += self._size(more[0])
        self._ahead = list(islice(self._rest, 1))
        return window

"""Each variant's log: what its workers printed."""

import contextlib
from pathlib import Path

MAX_CHARACTERS = 2_000_000


class Log:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: list[str] = []
        with contextlib.suppress(OSError):  # A comparison that is measured further has one already.
            self._entries.append(path.read_text(encoding="utf-8", errors="replace"))

    def add(self, purpose: str, text: str) -> None:
        entry = f"===== {purpose} =====\n{text.strip()}\n\n"
        if not text.strip() or entry in self._entries:
            return
        self._entries.append(entry)
        while len(self._entries) > 2 and sum(map(len, self._entries)) > MAX_CHARACTERS:
            del self._entries[1]  # The first entry has the set-up, and the last the cause of a failure.
        with contextlib.suppress(OSError):
            self._path.write_text("".join(self._entries), encoding="utf-8")

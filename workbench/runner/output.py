"""Collects what a process prints, within a fixed size."""

import os
import threading

KEPT_BYTES = 256 * 1024
"""Kept from the start of the output, and again from its end."""


class Output:
    """Drains a pipe in the background, so that a model which floods its output neither blocks nor fills the disk."""

    def __init__(self) -> None:
        source, self.sink = os.pipe()
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        self._reader = threading.Thread(target=self._drain, args=(source,), daemon=True)
        self._reader.start()

    def text(self, wait_s: float = 0.5) -> str:
        """All that was kept. Waits briefly for the writers to finish."""
        self._reader.join(wait_s)
        gap = f"\n[… {self._dropped:,} bytes of output left out …]\n".encode() if self._dropped else b""
        return bytes(self._head + gap + self._tail).decode(errors="replace")

    def _drain(self, source: int) -> None:
        while chunk := os.read(source, 1 << 16):
            room = KEPT_BYTES - len(self._head)
            self._head += chunk[:room]
            self._tail += chunk[room:]
            if (excess := len(self._tail) - KEPT_BYTES) > 0:
                del self._tail[:excess]
                self._dropped += excess
        os.close(source)

"""The resident memory of this process, as Linux counts it."""

import contextlib
import ctypes
import mmap
import re
from array import array
from pathlib import Path

Pages = array
"""Addresses of pages."""


def status_bytes(field: str) -> int:
    """One of the sizes in /proc/self/status, such as `VmRSS`."""
    match = re.search(rf"^{field}:\s+(\d+) kB", Path("/proc/self/status").read_text(), re.MULTILINE)
    return int(match[1]) * 1024 if match else 0


def shared_bytes() -> int:
    """What this process shares with others, such as libraries and the weights that it has not changed."""
    try:
        return (
            sum(map(int, re.findall(r"^Shared_\w+:\s+(\d+) kB", Path("/proc/self/smaps_rollup").read_text(), re.M)))
            * 1024
        )
    except OSError:
        return 0


def reset_peak() -> None:
    """Start `VmHWM` again from the present size. Some sandboxes do not allow it."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def library_pages() -> Pages:
    """The pages of shared libraries that are resident now."""
    pages = array("Q")
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            for line in Path("/proc/self/maps").read_text().splitlines():
                span, permissions, *_ = line.split()
                if ".so" not in line or not permissions.startswith("r-"):
                    continue
                start, end = (int(address, 16) for address in span.split("-"))
                pagemap.seek(start // mmap.PAGESIZE * 8)
                entries = array("Q", pagemap.read((end - start) // mmap.PAGESIZE * 8))
                pages.extend(start + index * mmap.PAGESIZE for index, entry in enumerate(entries) if entry >> 63)
    except OSError:
        pass
    return pages


def touch(pages: Pages) -> None:
    """Map the pages again after a fork, which drops them, so that a worker is as large as a process started afresh."""
    for address in pages[::4]:  # The kernel maps the neighbours of a faulting page along with it.
        ctypes.string_at(address, 1)

"""Finds the user's own files among all that a workload imports and reads."""

import builtins
import contextlib
import io
import os
import site
import sys
import sysconfig
from collections.abc import Container, Iterator
from typing import Any

import workbench

INSTALLED = tuple(f"{folder}/" for folder in (*site.getsitepackages(), site.getusersitepackages()))
_NOT_THE_USERS = (*INSTALLED, f"{sysconfig.get_path('stdlib')}/", f"{os.path.dirname(workbench.__file__)}/", "<")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")


def is_the_users(path: str) -> bool:
    return not path.startswith(_NOT_THE_USERS)


def module_files() -> dict[str, str]:
    """The file of each imported module. Read from `vars`, since lazy modules import on any other access."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {name: file for name, file in files.items() if isinstance(file, str) and os.path.isabs(file)}


def libraries_since(before: Container[str]) -> tuple[str, ...]:
    """The installed modules that have been imported, apart from these."""
    return tuple(name for name, file in module_files().items() if name not in before and file.startswith(INSTALLED))


def own_modules() -> set[str]:
    """Without the code that compilers generate during a comparison."""
    generated = tuple(f"{os.environ[name]}/" for name in ("TMPDIR", "TORCHINDUCTOR_CACHE_DIR") if name in os.environ)
    files = (file for file in module_files().values() if is_the_users(file) and not file.startswith(generated))
    return set(filter(os.path.isfile, files))


@contextlib.contextmanager
def noting_reads() -> Iterator[set[str]]:
    """Collects the user's files that Python opens for reading. An audit hook would slow the process for good."""
    read: set[str] = set()
    plain = io.open
    noting = True

    def noted(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = plain(file, mode, *args, **kwargs)
        if noting and mode in ("r", "rb", "rt", "br", "tr") and not isinstance(file, int):
            path = os.path.abspath(os.fsdecode(file))
            if is_the_users(path) and not path.startswith(_SYSTEM):
                read.add(path)
        return opened

    builtins.open = io.open = noted
    try:
        yield read
    finally:
        builtins.open = io.open = plain
        noting = False  # A library may have kept the function.


def open_files() -> dict[int, str]:
    """What each of this process's descriptors stands for."""
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The listing's own descriptor has gone.
            found[int(name)] = os.readlink(f"/proc/self/fd/{name}")
    return found

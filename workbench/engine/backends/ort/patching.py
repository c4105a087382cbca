"""Ways to change someone else's names, for as short a time and as few readers as possible."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from workbench.engine.overlays import Overlay, replaced

__all__ = ["Overlay", "ort_environment", "replaced"]


@contextmanager
def ort_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Within a block, set these variables, and hide the user's ORTMODULE_* ones."""
    hidden = {
        name: os.environ.pop(name) for name in list(os.environ) if name.startswith("ORTMODULE_") or name in variables
    }
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(hidden)

"""ORT reads its settings from environment variables, which here must not reach it from the user's shell."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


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

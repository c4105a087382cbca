"""Real comparisons for the tests that only read them."""

import os

import pytest
from filelock import FileLock


def shared_store(base, name, fill):
    """The folder of a store that `fill` fills once in a run of the tests, however many processes that has."""
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(folder.with_suffix(".lock")), pytest.MonkeyPatch.context() as patch:
        if not (filled := folder.with_suffix(".filled")).exists():
            patch.setenv("ORT_WORKBENCH_HOME", str(folder))
            patch.setenv("ORT_WORKBENCH_EVIDENCE", "all")
            fill()
            filled.touch()
    return folder

import os
import sys
from pathlib import Path

import pytest

from tests.views.comparisons import real_comparison
from workbench.ui.comparison import Comparison


@pytest.fixture
def comparison(tmp_path_factory):
    return Comparison(real_comparison(tmp_path_factory.getbasetemp()))


@pytest.fixture
def own_jupyter(tmp_path, monkeypatch):
    """Jupyter with this interpreter as its kernel, and none of the user's settings."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))

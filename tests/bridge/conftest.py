import os

import pytest
import torch

from workbench.engine import bridge


@pytest.fixture(autouse=True)
def _installed_bridge(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ORTMODULE_")]:
        monkeypatch.delenv(name)
    bridge.install()
    torch.manual_seed(0)

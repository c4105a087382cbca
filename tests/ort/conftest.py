import os

import pytest
import torch

from workbench.engine.backends import ort


@pytest.fixture(autouse=True)
def _installed_bridge(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ORTMODULE_")]:
        monkeypatch.delenv(name)
    ort.install()
    torch.manual_seed(0)

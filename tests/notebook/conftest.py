import pytest

from tests.views.comparisons import real_comparison
from workbench.ui.comparison import Comparison


@pytest.fixture
def comparison(tmp_path_factory):
    return Comparison(real_comparison(tmp_path_factory.getbasetemp()))


@pytest.fixture(autouse=True)
def no_warming_up(monkeypatch):
    """Most of these panels never run, and a default one would have transformers imported."""
    monkeypatch.setattr("workbench.ui.forms.warm_start.warm_up", lambda _: None)

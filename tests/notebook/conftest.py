import pytest

from tests.views.comparisons import real_comparison
from workbench.ui.comparison import Comparison


@pytest.fixture
def comparison(tmp_path_factory):
    return Comparison(real_comparison(tmp_path_factory.getbasetemp()))

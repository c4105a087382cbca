import pytest

from tests.views.comparisons import real_comparison, timed


@pytest.fixture
def analysis(tmp_path_factory):
    """eager, ort and ort with recomputation, at 10, 5 and 8 ms a step."""
    return timed(real_comparison(tmp_path_factory.getbasetemp()), 10, 5, 8)

import pytest
import torch

from benchmarks.gpu import BERT, LLAMA
from tests.gpu.against_eager import assert_the_fast_recipe_works, assert_trains_like_eager

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


def test_the_fast_recipe_trains_like_eager(device, precision):
    assert_the_fast_recipe_works(LLAMA, "compile", device, precision)


def test_the_model_as_written_trains_like_eager(device):
    assert_trains_like_eager(BERT, "compile", {}, device, "fp32")

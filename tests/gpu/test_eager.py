import warnings

import pytest
import torch

from benchmarks.gpu import BERT, LLAMA
from tests.gpu.against_eager import assert_the_fast_recipe_works, step, tiny
from workbench.engine.backends import backend_named

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", [LLAMA, BERT])
def test_the_fast_recipe_trains_like_eager(name, device, precision):
    assert_the_fast_recipe_works(name, "eager", device, precision)


def test_later_batches_need_no_set_up_and_wait_for_the_gpu_once_at_most(device, precision):
    model, batches = tiny(LLAMA, device)
    loaded = backend_named("eager")(model, {"recipe": "fast"})
    for batch in batches[:2]:
        step(loaded.model, model, batch, precision)
    setups, warn_of_waits = loaded.setups_made(), torch.cuda.set_sync_debug_mode if device != "cpu" else int
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_of_waits(1)
        try:
            for batch in batches[2:]:
                step(loaded.model, model, batch, precision)
        finally:
            warn_of_waits(0)
    waits = [f"{each.filename}:{each.lineno}" for each in caught if "called a synchronizing" in str(each.message)]
    assert len(waits) <= len(batches[2:]), waits
    assert loaded.setups_made() == setups

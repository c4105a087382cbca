import warnings

import pytest
import torch
import torch.nn.functional as F

from benchmarks.gpu import BERT, LLAMA
from tests.gpu.against_eager import DTYPES, assert_the_fast_recipe_works, step, tiny
from workbench.engine.backends import backend_named
from workbench.engine.compiler.ops.attention import CAUSAL, FULL, GENERAL, packed_attention

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", [LLAMA, BERT])
def test_the_fast_recipe_trains_like_eager(name, device, precision):
    assert_the_fast_recipe_works(name, "eager", device, precision)


@pytest.mark.parametrize("pattern", [FULL, CAUSAL, GENERAL], ids=["full", "causal", "general"])
def test_attention_on_kept_tokens_with_fewer_queries_than_keys_and_an_empty_sequence(pattern, device, precision):
    """No model above reaches the general route, or has such a sequence."""
    torch.manual_seed(0)
    keys = torch.arange(40, device=device) < torch.tensor([[40], [0], [17], [33]], device=device)
    queries, distance = keys & (keys.cumsum(1) > 20), torch.arange(40)[:, None] - torch.arange(40)
    shown = {FULL: distance > -40, CAUSAL: distance >= 0, GENERAL: distance.abs() < 5}[pattern]
    mask = keys[:, None, None] & shown.to(device)
    whole = [torch.randn(4, 40, 2, 64, device=device, dtype=DTYPES[precision], requires_grad=True) for _ in range(3)]
    packed = [tensor[kept] for tensor, kept in zip(whole, (queries, keys, keys), strict=True)]
    settings = queries.byte(), keys.byte(), torch.zeros(pattern, device=device), False, 0.125, 0.0
    found = packed_attention(*packed, mask, *settings).float()
    wide = (tensor.float().cpu().transpose(1, 2) for tensor in whole)
    expected = F.scaled_dot_product_attention(*wide, mask.cpu()).transpose(1, 2).to(device)[queries]
    gradient = torch.randn_like(found)
    sides = [(side, *torch.autograd.grad(side, whole, gradient)) for side in (found, expected)]
    for ours, right in zip(*sides, strict=True):
        assert (ours - right).float().norm() <= max(1e-3, 4 * torch.finfo(whole[0].dtype).eps) * right.float().norm()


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

import pytest
import torch

from workbench import InputError
from workbench.engine.worker.length_balance import POOL_STEPS, balanced
from workbench.engine.workloads import Batch


def test_two_ranks_train_like_one_process_with_twice_the_batches(compare):
    ranks = compare(":ordinary", nproc=2, steps=5)
    alone = compare(":ordinary", "eager", grad_accum=2, steps=5).variants[0]
    for variant in ranks.variants:
        assert (variant.status, variant.parity.verdict) == ("ok", "match")
        assert variant.losses == pytest.approx(alone.losses, rel=1e-4)
        assert variant.samples_per_s == pytest.approx(20 / variant.step_ms * 1000)
        assert len(variant.memory.peak_bytes_by_rank) == 2


def test_a_rank_that_dies_ends_its_variant(compare):
    eager = compare(":second_rank_aborts", "eager", nproc=2).variants[0]
    assert eager.status == "failed"
    assert eager.message.startswith("Rank 1 crashed with SIGABRT")


def uneven_batches():
    generator = torch.Generator().manual_seed(0)
    for number in range(10_000):
        mask = torch.arange(50) < torch.randint(1, 51, (4, 1), generator=generator)
        ids = (number * 4 + torch.arange(1, 5))[:, None] * mask
        yield Batch(4, kwargs={"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)})


def test_balancing_gives_the_ranks_like_lengths_and_every_sample_once():
    streams = [balanced(uneven_batches(), rank, 2, seed=0) for rank in range(2)]
    steps = [[next(stream) for stream in streams] for _ in range(2 * POOL_STEPS)]
    ids = [int(row[0]) for step in steps for batch in step for row in batch.kwargs["input_ids"]]
    assert sorted(ids) == list(range(1, 2 * POOL_STEPS * 2 * 4 + 1))
    widths = [[batch.kwargs["labels"].shape[1] for batch in step] for step in steps]
    assert max(abs(first - second) for first, second in widths) <= 3
    assert sum(batch.tokens for step in steps for batch in step) > 0.85 * 4 * sum(map(sum, widths))


@pytest.mark.usefixtures("without_profiles")
def test_balancing_trains_under_ort(compare):
    ort = compare("bert", "ort", size="tiny", balance_lengths=True).variants[0]
    assert (ort.status, ort.parity.verdict) == ("ok", "match")


def test_balancing_refuses_batches_without_lengths(compare):
    with pytest.raises(InputError, match="attention_mask"):
        compare(":ordinary", "ort", balance_lengths=True)

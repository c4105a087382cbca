import os
import subprocess
import sys
from itertools import islice

import pytest
import torch

from tests.workloads.helpers import build, same_batches
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import catalog
from workbench.inputs.catalog.requirements import estimate_bytes


def first(workload, count=3):
    return list(islice(workload.batches(), count))


@pytest.mark.parametrize("name", catalog.BUILTINS)
def test_the_seed_decides_weights_and_batches(name):
    a, b, other = (build(name, size="tiny", seed=seed) for seed in (1, 1, 2))
    assert all(torch.equal(x, y) for x, y in zip(a.module.parameters(), b.module.parameters(), strict=True))
    assert not torch.equal(next(a.module.parameters()), next(other.module.parameters()))
    batches = first(a)
    assert same_batches(batches, first(b))
    assert not same_batches(batches, first(other))
    assert not same_batches(batches[:1], batches[1:2])


@pytest.mark.parametrize("name", catalog.BUILTINS)
def test_it_runs_in_float64_and_on_the_smallest_batch(name):
    text = catalog.BUILTINS[name].sizes["tiny"].seq_len
    workload = build(name, size="tiny", batch_size=1, seq_len=4 if text else None)
    batch = next(workload.batches()).map(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)
    loss = workload.loss(workload.module.double().train(), batch)
    assert (batch.samples, loss.dtype, loss.isfinite().item()) == (1, torch.float64, True)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("resnet", 25.6),
        ("vit", 86.6),
        ("bert", 109.5),
        ("distilbert", 67.0),
        ("roberta", 124.6),
        ("deberta-v2", 184.4),
        ("gpt2", 124.4),
        ("llama", 134.5),
        ("t5", 222.9),
    ],
)
def test_base_has_the_published_number_of_parameters(name, millions):
    with torch.device("meta"):
        parameters = build(name, size="base").info().parameters
    assert round(parameters / 1e6, 1) == millions


def test_a_classifier_cannot_bring_its_loss_to_zero():
    workload = build("mlp", size="tiny", batch_size=512)
    optimizer = torch.optim.AdamW(workload.module.parameters(), lr=1e-2)
    for batch in first(workload, 100):
        optimizer.zero_grad()
        (loss := workload.loss(workload.module, batch)).backward()
        optimizer.step()
    assert loss.item() > 0.35  # The entropy of the label noise alone is 0.5.


def test_masked_batches_are_padded_and_have_15_percent_of_their_words_labelled():
    workload = build("bert-mlm", size="tiny", seq_len=128)
    batch = next(workload.batches())
    mask, labelled = batch.kwargs["attention_mask"], batch.kwargs["labels"] != -100
    assert batch.tokens == mask.sum() < mask.numel()
    assert not (labelled & (mask == 0)).any()
    assert labelled.sum() / (batch.tokens - 2 * batch.samples) == pytest.approx(0.15, abs=0.005)
    info = workload.info()
    assert info.padding_share == pytest.approx(0.25, abs=0.03)
    assert info.label_density == pytest.approx(0.15 * 0.74, abs=0.01)


@pytest.mark.parametrize("name", ["bert-mlm", "gpt2", "t5"])
def test_its_loss_is_the_one_that_transformers_computes(name):
    workload = build(name, size="tiny")
    batch, module = next(workload.batches()), workload.module.eval()
    assert workload.loss(module, batch).item() == pytest.approx(module.model(**batch.kwargs).loss.item(), rel=1e-6)


@pytest.mark.parametrize("name", catalog.BUILTINS)
def test_the_memory_estimate_is_a_lower_bound_of_the_right_order(name):
    workload, saved = build(name, size="tiny"), {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = workload.loss(workload.module.train(), next(workload.batches()))
    measured = sum(saved.values()) + 2 * 4 * workload.info().parameters
    assert loss.requires_grad
    assert measured / 6 < estimate_bytes(WorkloadSpec(model=name, size="tiny")) < measured


def test_preloading_starts_no_thread_and_mlp_needs_no_transformers():
    script = """
import importlib, os, sys
from workbench.inputs import catalog
from workbench.experiment.workload import WorkloadSpec
assert not {"torch", "transformers", "numpy"} & set(sys.modules)
for model in catalog.BUILTINS:
    for name in catalog.preload(WorkloadSpec(model=model)):
        importlib.import_module(name)
    if model == "mlp":
        sys.modules["workbench.engine.workloads"].build(WorkloadSpec(model=model))
        assert "transformers" not in sys.modules
assert len(os.listdir("/proc/self/task")) == 1
"""
    # The numerical libraries' own pools are not this package's doing, and survive a fork.
    one_thread = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | one_thread)

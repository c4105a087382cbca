import pytest
import torch

from tests.workloads.helpers import assert_same_step, build, producers_of_logits, step, without_dropout
from workbench.engine.backends import ort
from workbench.inputs import catalog


@pytest.mark.parametrize("name", catalog.BUILTINS)
def test_without_dropout_ort_gives_eagers_loss_and_gradients(name):
    workload = build(name, size="tiny")
    wrapped = ort.wrap(without_dropout(workload.module), {})
    for _ in range(3):
        batch = next(workload.batches())
        assert_same_step(step(workload, wrapped, batch), step(workload, workload.module, batch))


@pytest.mark.parametrize("name", catalog.BUILTINS)
def test_it_learns_under_ort(name):
    workload = build(name, size="tiny")
    wrapped = ort.wrap(workload.module.train(), {"intra_op_num_threads": 1})
    optimizer = torch.optim.AdamW(workload.module.parameters(), lr=1e-3)
    losses = []
    for _ in range(40):
        optimizer.zero_grad()
        loss = workload.loss(wrapped, next(workload.batches()))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert sum(losses[-5:]) < 0.9 * sum(losses[:5])


def test_bert_mlm_projects_only_its_masked_tokens_onto_the_vocabulary(tmp_path):
    workload = build("bert-mlm", size="tiny")
    wrapped = ort.wrap(workload.module.train(), {}, graph_dir=tmp_path)
    workload.loss(wrapped, next(workload.batches())).backward()
    assert producers_of_logits(wrapped)[:2] == ["Gemm", "ShrunkenGather"]

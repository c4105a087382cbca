"""What the workers must do differently on a GPU, with the GPU's behaviour imitated."""

import os

import torch

from tests.analysis.records import record
from tests.runner.conftest import compare  # noqa: F401
from workbench.engine.worker import memory, ranks
from workbench.experiment.observations import OrtReport
from workbench.experiment.protocol import Job
from workbench.results.analysis import analyse
from workbench.results.store import Store


def test_what_set_up_left_in_torchs_pool_is_no_part_of_the_steady_peak(monkeypatch):
    pool = {"live": 100, "cached": 900}
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: pool.update(cached=0))
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda: pool.update(peak=pool["live"] + pool["cached"]))
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda: pool["peak"])
    probe = memory.memory_of(torch.device("cuda"))
    probe.restart_peak()
    assert probe.peak_bytes() == 100


def test_a_pool_of_orts_own_is_not_shown_as_a_saving():
    made = record((10, 1, 1 << 32), (12, 1, 1 << 32), (12, 1, 1 << 28))
    own_pool = made.variants[2].model_copy(update={"ort": OrtReport(session={"external_allocator": "False"})})
    result = analyse(made.model_copy(update={"variants": (*made.variants[:2], own_pool)}), Store()).to_dict()
    assert [variant["memory"]["peak_bytes"] for variant in result["variants"]] == [1 << 32, 1 << 32, None]
    assert result["recommendation"]["variant"] != result["variants"][2]["name"]


def test_only_profiled_workers_wait_for_each_kernel(compare):  # noqa: F811
    def workload():
        import time

        from torch import nn

        class Waiting(torch.autograd.Function):
            """Like a kernel of 30 ms, which the host sees only under CUDA_LAUNCH_BLOCKING."""

            @staticmethod
            def forward(ctx, x):
                time.sleep(0.03 * ("CUDA_LAUNCH_BLOCKING" in os.environ))
                return x.clone()

            @staticmethod
            def backward(ctx, gradient):
                return gradient

        class Model(nn.Linear):
            def forward(self, x):
                return Waiting.apply(super().forward(x)).square().mean()

        return Model(2, 2), [torch.ones(2, 2)]

    analysis = compare(workload)
    for variant, measured in zip(analysis.variants, analysis.record.variants, strict=True):
        assert variant.step_ms < 30 <= sum(operator.ms for operator in measured.operators)


def test_the_launcher_does_not_start_cuda_before_it_forks_the_ranks(monkeypatch):
    asked = []
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: asked.append(True))
    monkeypatch.setattr(ranks, "elastic_launch", lambda *_: lambda *_: asked.append("forked"))
    experiment = record((1, 1, 1)).experiment.model_copy(update={"device": "cuda", "nproc": 2})
    ranks._launch(Job(experiment, experiment.variants[0]), [], None)
    assert asked == ["forked"]

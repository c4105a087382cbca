import psutil
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.ort.against_eager import Formula, assert_same_training, executed, randn, step, wrap
from tests.ort.against_eager import quick_exports as quick_exports
from workbench.experiment.switches import SWITCHES

ALL = SWITCHES["torch_kernels"].choices
BATCHES = [(randn(3, 4, 6),), (randn(1, 4, 6, seed=2),)]
CLASS_WEIGHTS = torch.arange(1.0, 41.0)


def labels(h):
    return (torch.arange(6) % 4).expand(h.shape[0], 6)


def rms_norm(h, w):
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-5))


def tanh_gelu(h):
    return 0.5 * h * (1.0 + torch.tanh((2 / torch.pi) ** 0.5 * (h + 0.044715 * torch.pow(h, 3.0))))


def loss(**options):
    return lambda h, w: F.cross_entropy((h * w).repeat(1, 10, 1), labels(h), **options)


CASES = {
    "gelu": ("activation", "gelu_backward", (6,), lambda h, w: F.gelu((h * w).sin())),
    "bias gelu": ("activation", "gelu_backward", (6,), lambda h, w: F.gelu(h + w)),
    "tanh gelu": ("activation", "gelu_backward", (6,), lambda h, w: tanh_gelu((h * w).sin())),
    "relu": ("activation", "relu_backward", (6,), lambda h, w: (h * w).relu()),
    "silu": ("activation", "silu_backward", (6,), lambda h, w: F.silu(h * w)),
    "mean loss": ("cross_entropy", "cross_entropy_backward", (6,), loss(ignore_index=1, weight=CLASS_WEIGHTS)),
    "summed loss": ("cross_entropy", "cross_entropy_backward", (6,), loss(reduction="sum")),
    "each loss": ("cross_entropy", "cross_entropy", (6,), loss(reduction="none", ignore_index=0)),
    "layer norm": ("layer_norm", "layer_norm_backward", (6,), lambda h, w: F.layer_norm(h, (6,), w, w * 2)),
    "rms norm": ("layer_norm", "rms_norm_backward", (6,), rms_norm),
    "conv1d": ("convolution", "convolution_backward", (4, 2, 3), lambda h, w: F.conv1d(h, w, w[:, 0, 0], 2, 2, 2, 2)),
    "conv2d": ("convolution", "convolution", (2, 1, 3, 2), lambda h, w: F.conv2d(h[:, None], w, None, (2, 1), (1, 0))),
    "bias": ("bias", "sum_over", (6,), lambda h, w: (h + w).sin()),
    "gather": ("embedding", "gather_backward", (5, 6), lambda h, w: h * w[torch.tensor([3, 0, 3, -1])]),
    "embedding": ("embedding", "embedding_backward", (4, 6), lambda h, w: F.embedding(labels(h)[:, :4], w, 2) * h),
    "max pool": ("convolution", "max_pool", (6,), lambda h, w: F.max_pool2d((h * w).relu().view(-1, 2, 2, 6), 3, 2, 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_routed_operator_gives_eagers_gradients(name, tmp_path):
    group, kernel, shape, formula = CASES[name]
    module = Formula(lambda v, w, x: formula(x * v, w), (4, 6), shape)
    assert f"workbench::{kernel}" in executed(assert_same_training(module, BATCHES, tmp_path, torch_kernels=[group]))


def test_nothing_is_routed_unless_its_group_is_named(tmp_path):
    module = Formula(lambda w, x: F.gelu((x * w).sin()), (6,))
    for groups in ((), ALL[1:]):
        assert "GeluGrad" in executed(assert_same_training(module, BATCHES[:1], tmp_path, torch_kernels=groups))


@pytest.mark.parametrize("ratio", [0.1, 0.5])
def test_dropout_drops_afresh_and_backward_uses_the_same_mask(ratio, tmp_path):
    module = Formula(lambda w, x: F.dropout(x * w, ratio), torch.ones(301, 101))
    wrapped = wrap(module, tmp_path, torch_kernels="dropout")
    results = []
    for seed in (0, None, 0):
        if seed is not None:
            torch.manual_seed(seed)
        wrapped.zero_grad()
        result = wrapped(torch.ones(301, 101))
        result.sum().backward()
        assert result.unique().tolist() == pytest.approx([0, 1 / (1 - ratio)])
        assert (result == 0).float().mean().item() == pytest.approx(ratio, abs=0.012)
        assert torch.equal(module.weights[0].grad, result)
        results.append(result == 0)
    assert (results[0] & results[1]).float().mean().item() == pytest.approx(ratio**2, abs=0.012)
    assert torch.equal(results[0], results[2])
    assert {"workbench::dropout", "workbench::dropout_backward"} <= set(executed(wrapped))
    assert "Cast" not in executed(wrapped)


def test_small_kernels_give_back_the_threads():
    from workbench.engine.backends.ort.kernels.threads import alone_if_small, taking_turns

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        threads = alone_if_small(lambda x: torch.get_num_threads())
        assert [threads(torch.empty(size)) for size in (10, 1 << 20, 1 << 23)] == [1, 1, 2]
        assert [taking_turns(threads)(torch.empty(size)) for size in (10, 1 << 20)] == [1, 2]
        assert torch.get_num_threads() == 2
        torch.ones(1 << 20).sin()
        running = psutil.Process().num_threads()
        assert taking_turns(psutil.Process().num_threads)() < running
    finally:
        torch.set_num_threads(before)


class MaskedModel(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Dropout(dropout), nn.Linear(8, 6), nn.LayerNorm(6))
        self.head, self.loss = nn.Linear(6, 40), nn.CrossEntropyLoss()

    def forward(self, x, labels):
        return self.loss(self.head(self.layers(x)).view(-1, 40), labels.view(-1))


SPARSE = [(randn(2, 3, 6), torch.tensor([[1, -100, -100], [-100, 8, -100]]))]


def test_label_sparsity_and_evaluation_still_work(tmp_path):
    wrapped = assert_same_training(MaskedModel(), SPARSE, tmp_path, torch_kernels=ALL)
    assert {"ShrunkenGather", "workbench::cross_entropy"} <= set(executed(wrapped))
    torch.testing.assert_close(wrapped.eval()(*SPARSE[0]), wrapped.module(*SPARSE[0]))


def test_recompute_still_works(tmp_path):
    counts = []
    for groups in ((), ALL):
        switches = {"torch_kernels": groups, "recompute_plans": "BiasGelu"}
        counts.append(executed(assert_same_training(MaskedModel(), SPARSE, tmp_path, **switches)).count("BiasGelu"))
    assert counts == [2, 2]
    wrapped = wrap(MaskedModel(0.5), tmp_path, torch_kernels=ALL, memory_optimization_level=1)
    step(wrapped, SPARSE[0])
    assert {"Dropout", "workbench::dropout_backward"} <= set(executed(wrapped))


@torch.library.custom_op("workbench_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_autograd(lambda ctx, grad: 5 * grad)

UNSUPPORTED = {
    "no export": lambda h, w: F.huber_loss(h, h.sinh() * w) + F.rms_norm(h, (6,), w),
    "no export for these options": lambda h, w: F.adaptive_max_pool1d(h * w, 4),
    "no gradient": lambda h, w: F.elu(h * w).cumsum(1).amax(-1) + h.round().sum(-1),
    "no gradient for these options": lambda h, w: F.pad(h * w, (2, 1), mode="reflect"),
    "no gradient kernel": lambda h, w: F.conv_transpose1d(h, w[:4].view(4, 1, 1) * torch.ones(4, 2, 3), stride=2),
    "sizes from the batch": lambda h, w: F.interpolate((h * w)[None], (h.shape[0] + 3, 7), mode="bilinear"),
    "no kernel for the type": lambda h, w: (h * w).double().erf().float(),
    "several results": lambda h, w: (h * w).median(-1),
    "complex numbers": lambda h, w: torch.fft.irfft(torch.fft.rfft(h * w) ** 2),
    "custom operator": lambda h, w: twice(h * w),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_torch_fallback_trains_what_ort_cannot(name, tmp_path):
    module = Formula(lambda v, w, x: UNSUPPORTED[name](x * v, w), (4, 6), (6,))
    with pytest.raises(Exception, match=r"(?i)unsupported|not been registered|currently supports|implementation for"):
        step(wrap(module, log_level="FATAL"), BATCHES[0])
    wrapped = assert_same_training(module, BATCHES, tmp_path, torch_fallback=True)
    assert "Mul" in executed(wrapped)


def test_torch_fallback_leaves_alone_what_ort_can_run(tmp_path):
    module = Formula(lambda w, x: F.gelu(x.cumsum(1).round() * w).softmax(-1) @ w.expand(2, 6).T, (6,))
    graphs = [executed(assert_same_training(module, BATCHES, tmp_path, torch_fallback=on)) for on in (False, True)]
    assert sorted(graphs[0]) == sorted(graphs[1])


def test_torch_fallback_in_evaluation_and_without_custom_functions():
    module = Formula(lambda w, x: (x * w).sinh(), (6,))
    wrapped = assert_same_training(module, BATCHES, torch_fallback=True, enable_custom_autograd_function=False)
    torch.testing.assert_close(wrapped.eval()(*BATCHES[0]), module(*BATCHES[0]))


def test_each_session_decides_for_itself_whether_ort_keeps_freed_memory():
    from workbench.engine.worker.memory import HostMemory

    kept, x = {}, torch.ones(1 << 22)
    for arena in (True, False):
        wrapped = wrap(Formula(lambda w, x: (x * w).exp().sum(), (1,)), enable_cpu_mem_arena=arena)
        step(wrapped, (x[:2],))
        before = HostMemory().live_bytes()
        step(wrapped, (x,))
        kept[arena] = (HostMemory().live_bytes() - before) / x.nbytes
    assert kept[True] >= 1 > 0.5 > kept[False]


def test_the_arena_lends_a_block_again_only_when_no_tensor_uses_it():
    from workbench.engine.backends.ort.kernels import arena

    module = nn.Identity()
    arena.recycle_for(module)
    first = arena.empty(123_456, torch.float32)
    address, view = first.data_ptr(), torch.from_dlpack(first[10:])
    del first
    second = arena.empty(123_456, torch.float32)
    assert second.data_ptr() != address
    del view
    assert arena.empty(100_000, torch.float32).data_ptr() == address
    del module
    assert not arena._free


@pytest.mark.parametrize("name", ["bias gelu", "tanh gelu", "relu", "silu", "rms norm", "mean loss"])
def test_results_in_recycled_memory_give_eagers_gradients(name):
    group, _, shape, formula = CASES[name]
    module = Formula(lambda v, w, x: formula(x * v, w) + formula(x + v, w), (4, 6), shape)
    batches = [(randn(rows, 4, 6, seed=rows) / 4,) for rows in (700, 900, 800)]
    assert_same_training(module, batches, torch_kernels=[group])

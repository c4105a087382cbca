"""ORT's real CUDA provider on mock NVIDIA libraries. benchmarks/cuda_graphs.py does so for every built-in model."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from tests.cuda import mock_gpu, on_mock_gpu

pytestmark = pytest.mark.skipif(not mock_gpu.AVAILABLE, reason=mock_gpu.NEEDS)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, spawn = tmp_path_factory.mktemp("mock_gpu"), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, on_mock_gpu.start, (folder,)) as process:
        yield lambda function, *args, **kwargs: process.submit(function, *args, **kwargs).result()


def test_a_custom_function_finds_its_handle_in_backward(run):
    assert run(on_mock_gpu.function_gradient) == [0, 3, 6, 9]


def test_ort_uses_tf32_only_while_torch_allows_it_everywhere(run):
    assert run(on_mock_gpu.tf32_in_ort, (True, True), (True, False), (False, True)) == ["1", "0", "0"]


def test_what_lacks_a_bfloat16_kernel_runs_in_float32_on_the_gpu(run):
    widened, on_cpu = run(on_mock_gpu.placement, "layers", torch.bfloat16)
    assert {"ReluGrad", "TanhGrad"} <= set(widened)
    assert not {"Relu", "MatMul", "Gemm"} & set(widened)
    assert on_cpu == []


@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
def test_a_transformer_runs_wholly_on_the_gpu(run, dtype):
    assert run(on_mock_gpu.placement, "transformer", dtype)[1] == []


def test_the_mock_has_cudas_autocast(run):
    wide, narrow = torch.float32, torch.bfloat16
    expected = {"softmax": wide, "exp": wide, "product": narrow, "median": narrow, "padded": narrow}
    assert run(on_mock_gpu.autocast_types, narrow) == expected


@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
def test_a_sparse_loss_stays_one_kernel_in_every_precision(run, dtype):
    loss = "SoftmaxCrossEntropyLossInternal"
    assert run(on_mock_gpu.loss_nodes, dtype) == ["ShrunkenGather", loss, f"{loss}Grad"]


def test_torch_fallback_takes_an_operator_that_only_orts_cpu_has(run):
    assert run(on_mock_gpu.placement, "no_gpu_kernel", None)[1] == ["Atan"]
    assert run(on_mock_gpu.placement, "no_gpu_kernel", None, torch_fallback=True)[1] == []


def test_an_error_under_the_providers_reduce_sum_is_raised_and_crashes_nothing(run):
    with pytest.raises(torch.OutOfMemoryError, match="no room"):
        run(on_mock_gpu.sum_without_memory)

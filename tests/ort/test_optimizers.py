"""ORT's FusedAdam and the helpers of its FP16_Optimizer, against their formulas in float64."""

import copy
import math

import pytest
import torch
from torch import nn

from tests.ort.against_eager import Formula, randn, step, wrap

LR, BETAS, EPS, DECAY = 0.01, (0.8, 0.95), 1e-2, 0.3


def expected_weight(weight, gradients, mode, corrected):
    weight, mean, square = weight.double(), 0, 0
    for count, gradient in enumerate(gradients, 1):
        gradient = gradient.double() + (DECAY * weight if mode == 0 else 0)
        mean = BETAS[0] * mean + (1 - BETAS[0]) * gradient
        square = BETAS[1] * square + (1 - BETAS[1]) * gradient**2
        first, second = (1 - beta**count if corrected else 1 for beta in BETAS)
        if mode == 2:
            weight = weight * (1 - LR * DECAY) - LR * mean / first / ((square / second).sqrt() + EPS)
        else:
            weight = weight - LR * math.sqrt(second) / first * mean / (square.sqrt() + EPS)
            weight = weight * (1 - LR * DECAY * (mode == 1))
    return weight


@pytest.mark.parametrize("corrected", [True, False])
@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float16, 1e-2)])
def test_fused_adam_follows_its_formulas(mode, corrected, dtype, tolerance):
    from onnxruntime.training.optim import AdamWMode, FusedAdam

    start, gradients = randn(5, 7).to(dtype), [randn(7, 5, seed=seed).to(dtype).T for seed in range(20)]
    weight, unused = nn.Parameter(start.clone()), nn.Parameter(torch.ones(1))
    optimizer = FusedAdam([weight, unused], LR, corrected, BETAS, EPS, AdamWMode(mode), DECAY)
    for gradient in gradients:
        weight.grad = gradient
        optimizer.step()
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert (weight - expected_weight(start, gradients, mode, corrected)).abs().max() < tolerance
    assert unused == 1


def test_values_cached_for_accumulation_follow_fused_adams_update():
    from onnxruntime.training.optim import FusedAdam

    wrapped = wrap(Formula(lambda weight, x: x @ weight.T.exp(), (3, 4)), enable_grad_acc_optimization=True)
    optimizer, batch = FusedAdam(wrapped.parameters(), lr=0.1), (randn(2, 4),)
    for _ in range(4):
        torch.testing.assert_close(step(wrapped, batch), step(wrapped.module, batch))
        optimizer.step()


@pytest.mark.parametrize("overflow", [False, True])
def test_the_norm_and_scale_helpers(overflow):
    from onnxruntime.training.optim._modifier import multi_tensor_applier as apply
    from onnxruntime.training.ortmodule.torch_cpp_extensions import fused_ops

    halves = fused_ops.TorchTensorVector([(1e4 * randn(100)).half(), randn(2, 3).half()])  # The norm exceeds float16.
    halves[1][0, 0] = math.inf if overflow else 1
    exact, flags = [half.double() for half in halves], torch.zeros(3, 1, dtype=torch.int32)
    total, each = apply(fused_ops.multi_tensor_l2norm, flags[0], [halves], True)
    torch.testing.assert_close(each, torch.stack([tensor.norm() for tensor in exact]).float())
    torch.testing.assert_close(total, torch.cat([tensor.flatten() for tensor in exact]).norm().float()[None])

    scaled = [torch.empty(half.shape) for half in halves]
    apply(fused_ops.multi_tensor_scale, flags[1], [halves, scaled], 100.0)
    torch.testing.assert_close(scaled, [100 * tensor.float() for tensor in exact])

    weights, masters = ([nn.Parameter(torch.zeros_like(like)) for like in likes] for likes in (halves, scaled))
    weights[0].grad, weights[1].grad, masters[1].grad = *halves, torch.ones(2, 3)
    fused_ops.unscale_fp16_grads_into_fp32_grads(weights, masters, flags[2], 1e6)
    expected = [exact[0] / 1e6, exact[1] / 1e6 + 1]
    torch.testing.assert_close([master.grad.double() for master in masters], expected, rtol=1e-6, atol=0)
    assert flags.flatten().tolist() == [overflow] * 3

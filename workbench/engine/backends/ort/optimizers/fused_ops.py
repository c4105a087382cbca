"""Stands in for ORT's CUDA extension of this name, with torch's own fused and multi-tensor kernels, on any device.

The signatures are the extension's. `chunk_size` tunes its launches and means nothing here. `found_inf` is set to 1 if
an input holds an infinity or a NaN.
"""

import math
from typing import Any

import torch
from torch import Tensor

TorchTensorVector = list
_L2, _TRANSFORMERS, _TORCH = range(3)
"""ORT's `AdamWMode`."""
_PAST_ANY_BIAS = 1e30


@torch.no_grad()
def multi_tensor_adam(
    chunk_size: int,
    found_inf: Tensor,
    tensors: list[list[Tensor]],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    mode: int,
    bias_correction: int,
    weight_decay: float,
) -> None:
    """Update the weights and both moments in place."""
    gradients, weights, means, squares = tensors
    if mode not in (_L2, _TRANSFORMERS, _TORCH):
        raise ValueError(f"adam_w_mode must be an AdamWMode, from 0 to 2, not {mode!r}.")
    if bias_correction and mode != _TORCH:  # ORT adds eps to the root before it corrects the bias, and torch after.
        eps /= math.sqrt(1 - beta2**step)
    # The kernels walk through memory, so a gradient must be laid out as its weight is.
    gradients = [
        gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
        for gradient, weight in zip(gradients, weights, strict=True)
    ]
    count = torch.full((), step if bias_correction else _PAST_ANY_BIAS, dtype=torch.float32, device=weights[0].device)
    kernel: Any = torch._fused_adam_ if mode == _L2 else torch._fused_adamw_
    if mode == _TRANSFORMERS:  # It decays after the update, and so shrinks the update as well.
        kept = 1 - lr * weight_decay or 1e-30
        lr, weight_decay = lr * kept, weight_decay / kept
    settings = {"lr": lr, "beta1": beta1, "beta2": beta2, "weight_decay": weight_decay, "eps": eps}
    kernel(weights, gradients, means, squares, [], [count] * len(weights), **settings, amsgrad=False, maximize=False)


@torch.no_grad()
def multi_tensor_l2norm(
    chunk_size: int, found_inf: Tensor, tensors: list[list[Tensor]], per_tensor: bool | None = False
) -> tuple[Tensor, Tensor]:
    """Return the norm of all the tensors together and, if asked for, that of each, in float32."""
    widest = torch.promote_types(tensors[0][0].dtype, torch.float32)
    norms = torch.stack(torch._foreach_norm(tensors[0], 2, widest)).float()
    total = norms.norm().reshape(1)
    _flag(found_inf, [total])
    return total, norms if per_tensor else norms[:0]


@torch.no_grad()
def multi_tensor_scale(chunk_size: int, found_inf: Tensor, tensors: list[list[Tensor]], scale: float) -> None:
    """Write each tensor of the first list, times `scale`, into its place in the second, which may have another type."""
    sources, targets = tensors
    _flag(found_inf, sources)
    torch._foreach_copy_(targets, torch._foreach_mul([source.float() for source in sources], scale))


@torch.no_grad()
def unscale_fp16_grads_into_fp32_grads(
    halves: list[Tensor], masters: list[Tensor], found_inf: Tensor, scale: float
) -> None:
    """Add each half-precision weight's gradient, divided by the loss scale, to that of its float32 copy."""
    pairs = [(half.grad, master) for half, master in zip(halves, masters, strict=True) if half.grad is not None]
    if not pairs:
        return
    for _, master in pairs:
        if master.grad is None:
            master.grad = torch.zeros_like(master)
    gradients = [gradient for gradient, _ in pairs]
    _flag(found_inf, gradients)
    torch._foreach_add_([master.grad for _, master in pairs], gradients, alpha=1 / scale)  # type: ignore[misc]


def _flag(found_inf: Tensor, tensors: list[Tensor]) -> None:
    """Without reading a value, which would wait for the GPU."""
    largest = torch._foreach_norm([tensor for tensor in tensors if tensor.numel()], math.inf)
    found_inf.masked_fill_(~torch.stack(largest).isfinite().all(), 1)

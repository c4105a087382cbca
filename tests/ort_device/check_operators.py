"""Operators on the device give what they give on the CPU. Run by test_device.py, in a process of its own."""

import math
import random

import pytest
import torch
from torch.nn import functional

from workbench import ort_device
from workbench.ort_device import kernels, sessions

aten = torch.ops.aten
ort_device.enable()


def same(ours, theirs, **tolerance):
    assert ours.device.type == "ort"
    torch.testing.assert_close(ours.cpu(), theirs, equal_nan=True, **tolerance)


ON_ORT = {
    aten.mm.default: lambda a, b, c: torch.cat([a @ b.t(), (a.t() @ b)[:1, :1].expand(1, len(b))]),
    aten.addmm.default: lambda a, b, c: functional.linear(a, b, c[:, 0].clone()),
    aten.threshold_backward.default: lambda a, b, c: aten.threshold_backward(a, b, 0),
    aten.tanh_backward.default: lambda a, b, c: aten.tanh_backward(a, b),
    aten._log_softmax.default: lambda a, b, c: a.log_softmax(0) + b.log_softmax(-1),
    aten._log_softmax_backward_data.default: lambda a, b, c: aten._log_softmax_backward_data(a, b, 1, a.dtype),
    aten.sum.dim_IntList: lambda a, b, c: a.sum(0) + b.sum(-1, keepdim=True),
    aten.add.Tensor: lambda a, b, c: torch.add(a, b[0], alpha=0.3) + 2,
    aten.add_.Tensor: lambda a, b, c: a.add_(b, alpha=-0.3).add_(c[0]),
    aten.sub.Tensor: lambda a, b, c: torch.sub(a, b, alpha=2) - c,
    aten.sub_.Tensor: lambda a, b, c: a.sub_(b).sub_(1.5),
    aten.mul.Tensor: lambda a, b, c: a * b * 0.1,
    aten.mul_.Tensor: lambda a, b, c: a.mul_(b).mul_(3),
    aten.mul.Scalar: lambda a, b, c: aten.mul.Scalar(a, 0.3),
    aten.mul_.Scalar: lambda a, b, c: aten.mul_.Scalar(a, 0.3),
    aten.div.Tensor: lambda a, b, c: a / b / 7,
    aten.div_.Tensor: lambda a, b, c: a.div_(b),
    aten.relu.default: lambda a, b, c: a.relu(),
    aten.relu_.default: lambda a, b, c: a.relu_(),
    aten.tanh.default: lambda a, b, c: a.tanh(),
    aten.tanh_.default: lambda a, b, c: a.tanh_(),
    aten.lerp.Scalar: lambda a, b, c: a.lerp(b, 0.1).lerp(c, 0.8),
    aten.lerp_.Scalar: lambda a, b, c: a.lerp_(b, 0.1).lerp_(c, 0.8),
    aten.addcmul.default: lambda a, b, c: a.addcmul(b, c, value=0.01),
    aten.addcmul_.default: lambda a, b, c: a.addcmul_(b, b, value=0.01),
    aten.addcdiv.default: lambda a, b, c: a.addcdiv(b, c, value=-0.01),
    aten.addcdiv_.default: lambda a, b, c: a.addcdiv_(b, c, value=-0.01),
}


def test_every_kernel_has_a_case():
    assert set(ON_ORT) == set(kernels.operators())


@pytest.mark.parametrize("operator", ON_ORT, ids=str)
def test_kernels_run_on_ort_and_agree(operator):
    for seed in range(12):
        torch.manual_seed(seed)
        theirs = [torch.randn(1 + seed % 5, 1 + 3 * seed) * 3 for _ in range(3)]
        if seed % 2:  # A NaN that ORT swallowed would hide a divergence.
            for tensor in theirs:
                special = [math.nan, math.inf, -math.inf, 0.0][torch.randint(4, ())]
                tensor.view(-1)[torch.randint(tensor.numel(), ())] = special
        ours = [tensor.to("ort") for tensor in theirs]
        ort_device.reset_usage()
        result = ON_ORT[operator](*ours)
        used = ort_device.usage()
        assert used.ort_calls > 0
        assert operator._schema.name not in used.fallbacks
        same(result, ON_ORT[operator](*theirs), rtol=1e-4, atol=1e-4)
        for left, right in zip(ours, theirs, strict=True):
            same(left, right, rtol=1e-4, atol=1e-4)


AWKWARD = {
    "integers": lambda x: x.long() * 3 + 0.5,
    "float64": lambda x: x.double() @ x.double().t(),
    "bfloat16": lambda x: x.bfloat16() * 1.001,
    "wrapped numbers": lambda x: x % 2 + (x.int() & 3) + torch.where(x > 0, x, 0.5) + torch.xlogy(2, x.abs()) + 2**x,
    "empty": lambda x: x[:0] @ x.t() + x[:, :0].sum(1),
    "no dimensions": lambda x: x.sum().log_softmax(0) + x[0, 0].sum(0),
    "scalar from the CPU": lambda x: x * torch.tensor(2.0),
    "size from the data": lambda x: torch.cat([x[x > 0], x.nonzero().flatten(), x.round().unique()]),
    "several results": lambda x: x.sort(1).indices + x.max(0).values,
    "out": lambda x: torch.add(x, x, out=x.new_empty(0)),
    "factories": lambda x: torch.arange(4, device=x.device) + torch.eye(4, device=x.device) + x.new_tensor([1.0]),
    "index assignment": lambda x: x.index_put_((torch.tensor([0, 2]),), x[1].clone()),
    "grown": lambda x: x.resize_(50)[:12],
    "complex": lambda x: (z := torch.view_as_complex(x.view(3, 2, 2))).conj() @ z.t() + z.conj().imag.sum(),
    "scaled product": lambda x: torch.addmm(x[:, :3], x, x.t(), beta=0.5, alpha=2),
    "onto itself": lambda x: x.mul_(x).add_(x, alpha=2),
    "root of infinity": lambda x: (x.abs() / 0).sqrt(),
    "long sum": lambda x: x.new_full((1_000_000, 2), 0.1).sum(0),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_calls_agree(name):
    torch.manual_seed(0)
    theirs = torch.randn(3, 4)
    same(AWKWARD[name](theirs.to("ort")), AWKWARD[name](theirs))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x @ x,
        lambda x: x + x.t().contiguous(),
        lambda x: x[0].add_(x.clone()),
        lambda x: x[1:].add_(x[:-1]),
        lambda x: x[:1].expand(3, 4).mul_(2),
        lambda x: torch.addmm(x, x, x.t()),
        lambda x: x.log_softmax(2),
        lambda x: x.sum((0, 0)),
        lambda x: x.view(5),
        lambda x: x.as_strided((9, 9), (9, 1)),
    ],
)
def test_mistakes_get_pytorchs_message(mistake, capfd):
    with pytest.raises((RuntimeError, IndexError)) as theirs:
        mistake(torch.ones(3, 4))
    with pytest.raises(theirs.type) as ours:
        mistake(torch.ones(3, 4, device="ort"))
    assert str(ours.value).splitlines()[0] == str(theirs.value).splitlines()[0]
    assert capfd.readouterr().err == ""


VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x[len(x) // 2 :],
    lambda x: x[..., ::2],
    lambda x: x.unsqueeze(0),
    lambda x: x.reshape(-1),
    lambda x: x.chunk(2)[-1],
    lambda x: x.unfold(0, 1, 1),
    lambda x: x[-1] if x.dim() > 1 else x,
]
IN_PLACE = [
    lambda x, y: x.add_(y, alpha=0.5),
    lambda x, y: x.mul_(0.7),
    lambda x, y: x.copy_(y),
    lambda x, y: x.lerp_(y, 0.3),
    lambda x, y: x.addcmul_(y, y, value=0.1),
    lambda x, y: x.masked_fill_(y > 0.5, -1),
]
FRESH = [lambda x: x * x, torch.tanh, torch.relu, torch.sin, torch.clone, lambda x: x.log_softmax(-1)]


def random_program(seed, device):
    """Take views of, overwrite and compute from a growing pool of tensors that share memory."""
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    leaf = torch.randn(choose([2, 4]), choose([1, 3, 6])).to(device).requires_grad_()
    pool = [leaf * 1]
    for _ in range(14):
        tensor, kind = choose(pool), choose(["view", "view", "in place", "fresh"])
        if kind == "view":
            pool.append(choose(VIEWS)(tensor))
        elif kind == "fresh":
            pool.append(choose(FRESH)(tensor.clone()) + 0)
        else:
            change, operand = choose(IN_PLACE), torch.randn(tensor.shape).to(device)
            with torch.set_grad_enabled(seed % 2 == 0):
                change(tensor, operand)
    sum(tensor.square().sum() for tensor in pool).backward()
    return [*pool, leaf.grad]


def test_random_programs_of_views_and_in_place_operators_agree():
    compared = 0
    for seed in range(150):
        try:
            expected = random_program(seed, "cpu")
        except RuntimeError as refusal:  # autograd forbids some of them
            with pytest.raises(RuntimeError, match=str(refusal)[:6]):
                random_program(seed, "ort")
            continue
        compared += 1
        for ours, theirs in zip(random_program(seed, "ort"), expected, strict=True):
            same(ours.detach(), theirs.detach(), rtol=1e-4, atol=1e-4)
            assert (ours.storage_offset(), ours.is_contiguous()) == (theirs.storage_offset(), theirs.is_contiguous())
    assert compared > 75


def test_usage_counts_what_computes_and_nothing_else():
    ort_device.reset_usage()
    x = torch.ones(4, 4).to("ort")
    x.t()[1:].unsqueeze(0).detach().cpu()
    torch.empty_like(x).view(-1)
    assert x[0, 0].item() == 1
    assert not any(ort_device.usage().model_dump().values())

    (x @ x).relu().sin().sin().cos()
    used = ort_device.usage()
    assert (used.ort_calls, used.fallback_calls, used.fallbacks) == (2, 3, {"aten::sin": 2, "aten::cos": 1})
    assert used.ort_s > 0
    assert used.fallback_s > 0


def test_one_session_serves_every_shape_and_number():
    sessions.session_for.cache_clear()
    for size in range(1, 6):
        torch.ones([2] * size, device="ort").mul_(size / 7) * 2
    made = sessions.session_for.cache_info()
    assert (made.misses, made.hits) == (1, 9)

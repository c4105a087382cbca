"""Models for the parity check. A fault is planted by what a model does only while it is traced."""

import ctypes
import inspect
import os
import resource

import torch
from models import Regressor, pairs
from torch import nn, randn_like
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def is_checked():
    return not inspect.isbuiltin(torch.dropout)


def draws_in_every_way():
    def twist(model, x):
        torch.rand([])  # Drawn and never used, as for LayerDrop.
        hidden = model.first(x + 0.1 * randn_like(x))
        hidden = torch.distributions.Normal(hidden, 0.2, validate_args=False).rsample()
        hidden = hidden * torch.empty_like(hidden).bernoulli_(0.8) + torch.rand(x.shape[0], 1)
        return hidden.sin()

    return Regressor(twist), pairs(3) + pairs(3, rows=7)


def noise_in_a_checkpoint_and_the_loss():
    class Noisy(nn.Linear):
        def forward(self, x):
            return checkpoint(lambda h: (h * torch.rand_like(h)).sin(), super().forward(x), use_reentrant=False)

    return Noisy(12, 1), pairs(), lambda output, y: (output - y + torch.randn_like(y)).square().mean()


def noise_with_a_fault():
    def twist(model, x):
        return model.first(x + (0.11 if torch.jit.is_tracing() else 0.1) * torch.randn_like(x)).sin()

    return Regressor(twist), pairs()


def noise_that_cannot_be_shared():
    def twist(model, x):
        return model.first(x + torch.ops.aten.randn_like(x)).sin()

    return Regressor(twist), pairs()


def backward_forgets_the_mask():
    def twist(model, x):
        hidden = model.first(x).sin()
        dropped = hidden * functional.dropout(torch.ones_like(x), 0.3)
        return hidden + (dropped - hidden).detach() if torch.jit.is_tracing() else dropped

    return Regressor(twist), pairs()


def never_drops():
    return Regressor(lambda m, x: functional.dropout(m.first(x), 0.3, not torch.jit.is_tracing())), pairs()


def dropout_and_a_stopped_gradient():
    def twist(model, x):
        hidden = model.first(x)
        return functional.dropout(hidden.sin(), 0.2) + hidden.detach()

    return Regressor(twist), pairs()


def short_batch_at_step_30():
    def twist(model, x):
        rows = torch.ones_like(x[:, 0]).sum()
        return model.first(x).sin() / (rows.clamp(min=10) if torch.jit.is_tracing() else rows)

    return Regressor(twist), pairs(30) + pairs(1, rows=3)


def reweighted_from_step_19():
    return Regressor(lambda model, x: model.first(x).sin() * (1.0 if model.calls < 20 else 5.0)), pairs()


class WrongBackward(nn.Module):
    def forward(self, x):
        return x * 1.3 - x.detach() * 0.3 if torch.jit.is_tracing() else x


def validates_and_has_a_wrong_gradient():
    def twist(model, x):
        if not x.isfinite().all():
            raise ValueError("bad input")
        return model.third(model.wrong(model.second(model.first(x).sin())).sin())

    return Regressor(twist, second=nn.Linear(12, 12), wrong=WrongBackward(), third=nn.Linear(12, 12)), pairs()


class NanWhenTraced(nn.Module):
    def forward(self, x):
        return x.sqrt() if torch.jit.is_tracing() else x.abs().sqrt()


def nan_only_under_ort():
    return Regressor(lambda model, x: model.root(model.first(x)).sin(), root=NanWhenTraced()), pairs()


def hook_in_backward():
    model = Regressor()
    model.last.register_full_backward_hook(lambda _, into, __: (2 * into[0],))  # the dropped hook
    return model, pairs()


def drifting_average():
    def twist(model, x):
        if not torch.jit.is_tracing():
            model.average.lerp_(x.mean(0), 0.1)
        return model.first(x).sin()

    model = Regressor(twist)
    model.register_buffer("average", torch.ones(12))
    return model, pairs()


def teacher_in_eval_mode():
    teacher = nn.Sequential(nn.BatchNorm1d(12), nn.Dropout(0.5)).eval()
    return Regressor(lambda model, x: model.first(x).sin() + model.teacher(x.cos()), teacher=teacher), pairs()


def rounds_coarsely():
    def twist(model, x):
        offset = 5e6 if torch.jit.is_tracing() else 3e6
        return (model.first(x) + offset - offset).sin()

    return Regressor(twist), pairs()


def no_float64_and_a_noisy_gradient():
    return Regressor(lambda model, x: model.norm(model.first(x.float())).sin(), norm=nn.BatchNorm1d(12)), pairs()


class Crash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        if is_checked() and os.environ["ORT_WORKBENCH_VARIANT"] != "eager":
            ctypes.string_at(1)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def crashes_only_in_the_check():
    return Regressor(lambda model, x: Crash.apply(model.first(x))), pairs()


def cannot_write_in_the_check():
    def twist(model, x):
        if is_checked() and os.environ["ORT_WORKBENCH_VARIANT"] == "eager":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        return model.first(x)

    return Regressor(twist), pairs()


def other_batches_in_each_process():
    class Unseeded:
        def __iter__(self):
            return iter([(torch.ones(10, 12) * os.getpid(), torch.ones(10, 1))])

    return Regressor(), Unseeded()


def loss_is_the_batch_number_in_eval_mode():
    class Numbering(nn.Linear):
        def forward(self, x):
            return super().forward(x).sum() if self.training else x[0]

    return Numbering(1, 1), [torch.tensor([float(number)]) for number in range(20)]

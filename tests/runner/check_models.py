"""Models for the parity check. A fault is planted by what a model does only while it is traced."""

import ctypes
import inspect
import os
import random
import resource

import torch
from models import Regressor, pairs
from torch import nn, randn_like
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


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
        return model.first(x + (0.3 if torch.jit.is_tracing() else 0.1) * torch.randn_like(x)).sin()

    return Regressor(twist), pairs()


def noise_that_cannot_be_shared():
    def twist(model, x):
        if torch.jit.is_tracing():
            x = x + 0 * torch.rand([])
        return model.first(x + torch.randn_like(x)).sin()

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


def noisy_gradient_of_a_bias():
    return Regressor(lambda model, x: model.norm(model.first(x.float())).sin(), norm=nn.BatchNorm1d(12)), pairs()


class Crash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        if not inspect.isbuiltin(torch.dropout) and os.environ["ORT_WORKBENCH_VARIANT"] != "eager":
            ctypes.string_at(1)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def crashes_only_in_the_check():
    return Regressor(lambda model, x: functional.dropout(Crash.apply(model.first(x)), 0.1)), pairs()


def cannot_write_in_the_check():
    def twist(model, x):
        return Limit.apply(model.first(x))

    class Limit(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            if os.environ["ORT_WORKBENCH_VARIANT"] != "eager":
                resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
            return gradient

    return Regressor(twist), pairs()


def late_penalty_with_dropout():
    def twist(model, x):
        hidden = functional.dropout(model.first(x), 0.1)
        return hidden + model.first.weight.abs().sum() if model.calls > 100 else hidden

    return Regressor(twist), pairs()


def penalty_in_a_window():
    return Regressor(lambda model, x: model.first(x).sin() * (2 if 50 <= model.calls < 150 else 1)), pairs()


def late_dropout():
    return Regressor(lambda model, x: functional.dropout(model.first(x), 0.3 if model.calls > 4 else 0.0)), pairs()


def baseline_in_a_dict():
    def twist(model, x):
        hidden = model.first(x).sin()
        model.stats["mean"] = 0.5 * model.stats["mean"] + hidden.detach().mean()
        return hidden - model.stats["mean"]

    return Regressor(twist, stats={"mean": torch.zeros(())}), pairs(30) + pairs(1, rows=3)


def zeros_for_a_spare_weight():
    def twist(model, x):
        return model.first(x).sin() + (0 * model.spare if torch.jit.is_tracing() else 0)

    return Regressor(twist, spare=nn.Parameter(torch.ones(12))), pairs()


def overflows_at_first():
    return Regressor(), [(x, 300 * y) for x, y in pairs()]


SEEN = 0


def every_thousandth_step_by_a_global():
    def twist(model, x):
        global SEEN
        SEEN += 1  # the global counter
        return model.first(x).sin() * (1 if SEEN % 1000 else 2)

    return Regressor(twist), pairs()


def logs_a_value():
    def twist(model, x):
        model.largest = x.max().item()  # the logged value
        return model.first(x).sin()

    return Regressor(twist, largest=0.0), pairs()


def clips_by_a_value():
    def twist(model, x):
        return model.first(x).sin() / max(1.0, x.max().item() / 100)  # the value with a threshold

    return Regressor(twist), pairs()


def _python_layer_drop(rate):
    return Regressor(lambda model, x: x if random.random() < rate else model.first(x).sin()), pairs()


def rare_python_layer_drop():
    return _python_layer_drop(1e-4)


def no_python_layer_drop():
    return _python_layer_drop(0.0)


def _opt(rate):
    import transformers

    sizes = dict.fromkeys(("hidden_size", "word_embed_proj_dim", "ffn_dim", "num_attention_heads"), 4)
    sizes["num_hidden_layers"] = 1
    model = transformers.OPTForCausalLM(transformers.OPTConfig(vocab_size=50, layerdrop=rate, use_cache=False, **sizes))
    return model, [dict.fromkeys(("input_ids", "labels"), torch.randint(3, 50, (2, 6))) for _ in range(4)]


def rare_layer_drop_in_a_library():
    return _opt(1e-4)


def no_layer_drop_in_a_library():
    return _opt(0.0)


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

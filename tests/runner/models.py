"""Users' models, each with one trait that a comparison must get right."""

import ctypes
import itertools
import os
import queue
import random
import sys
import threading
import time

import torch
from torch import nn
from torch.nn import functional
from torch.nn.functional import dropout as imported_dropout


class Regressor(nn.Module):
    """`twist(self, x)` gives the hidden features."""

    def __init__(self, twist=None, **parts):
        super().__init__()
        self.first, self.last = nn.Linear(12, 12), nn.Linear(12, 1)
        self.twist = twist or (lambda model, x: model.first(x).sin())
        self.calls = 0
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, y):
        self.calls += 1
        return (self.last(self.twist(self, x)) - y).square().mean()


def pairs(count=6, rows=10):
    inputs = [torch.randn(rows, 12) for _ in range(count)]
    return [(x, x[:, :3].sum(1, keepdim=True)) for x in inputs]


def ordinary():
    return Regressor(), pairs()


def quick_to_compile():
    """Each process would otherwise build and load a test program for every set of vector instructions."""
    import torch._inductor.config

    torch._inductor.config.cpp.vec_isa_ok = False
    return ordinary()


def in_eval_mode():
    return Regressor().eval(), pairs()


def shuffled_loader():
    x = torch.randn(64, 12)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, x[:, :1]), 8, shuffle=True, num_workers=1)
    return nn.Sequential(nn.Linear(12, 12), nn.Dropout(0.2), nn.Linear(12, 1)), loader, nn.MSELoss()


class DropPath(nn.Module):
    drop_prob = 0.3

    def forward(self, x):
        return x * (torch.rand(len(x), 1) > self.drop_prob) if self.training else x


def every_dropout():
    def twist(model, x):
        hidden = model.path(imported_dropout(model.drop(model.first(x)), 0.2, model.training))
        hidden = torch.dropout(hidden, 0.1, model.training).view(-1, 1, 3, 4)
        return functional.scaled_dot_product_attention(hidden, hidden, hidden, None, 0.4).flatten(1)

    return Regressor(twist, drop=nn.Dropout(0.5), path=DropPath()), pairs()


def normalised():
    """The bias before the BatchNorm has a gradient of zero, but for noise."""
    return Regressor(lambda model, x: model.norm(model.first(x)).sin(), norm=nn.BatchNorm1d(12)), pairs()


def target_network():
    def twist(model, x):
        with torch.no_grad():
            target = model.first(x)
        return model.first(x).sin() - target

    return Regressor(twist), pairs()


def branches_on_third_batch():
    def twist(model, x):
        if x.sum() > 100:  # the frozen branch
            return model.first(x).cos()
        return model.first(x).sin()

    batches = pairs()
    batches[2] = (batches[2][0] + 3, batches[2][1])
    return Regressor(twist), batches


def branches_on_a_late_batch():
    model, batches = branches_on_third_batch()
    return model, batches[:2] * 10 + batches


def slightly_scheduled():
    """Python state changes the gradients by 1% from the fourth call on, and the loss not at all."""

    def twist(model, x):
        hidden, scale = model.first(x).sin(), 1.01 if model.calls > 3 else 1.0
        return hidden * scale - hidden.detach() * (scale - 1)

    return Regressor(twist), pairs()


def python_coin():
    return Regressor(lambda model, x: model.first(x).sin() * random.random()), pairs()


def broadcasts_a_branch():
    def twist(model, x):
        row = model.row.exp()
        return torch.where(x < 0, row, model.first(x)) + row

    return Regressor(twist, row=nn.Parameter(torch.randn(1, 12))), pairs()


def unexportable():
    return Regressor(lambda model, x: torch.special.i0e(model.first(x))), pairs()


def under_ort(action):
    """A model that misbehaves only while it is exported."""

    def twist(model, x):
        if torch.jit.is_tracing():
            action()
        return model.first(x)

    return Regressor(twist), pairs()


def segfaults():
    return under_ort(lambda: ctypes.string_at(1))


def exits():
    return under_ort(lambda: os._exit(3))


def calls_exit():
    return Regressor(lambda model, x: sys.exit("no more")), pairs()


def hangs():
    return under_ort(lambda: time.sleep(600))  # the long sleep


def always_hangs():
    def twist(model, x):
        with open(os.environ["PID_FILE"], "w") as file:
            file.write(str(os.getpid()))
        time.sleep(600)

    return Regressor(twist), pairs()


def too_large():
    return Regressor(lambda model, x: model.first(x) + torch.ones(1 << 42).sum()), pairs()


def floods():
    return under_ort(lambda: [os.write(1, b"x" * 1023 + b"\n") for _ in range(30_000)])


def turns_nan():
    batches = pairs()
    batches[2][0][0, 0] = float("nan")
    return Regressor(), batches


def wrong_return():
    return Regressor()


def second_rank_aborts():
    def twist(model, x):
        if os.environ.get("RANK") == "1" and model.calls == 2:
            os.abort()
        return model.first(x)

    return Regressor(twist), pairs()


def sleeps():
    """20 ms in forward, 40 in backward, and 100 while a batch is fetched."""

    def twist(model, x):
        time.sleep(0.02)
        hidden = model.first(x)
        hidden.register_hook(lambda _: time.sleep(0.04))
        return hidden

    return Regressor(twist), (time.sleep(0.1) or batch for batch in itertools.cycle(pairs()))


def reports_environment():
    print("inherited:", [name for name in os.environ if name.startswith("ORTMODULE_")])
    return ordinary()


class Holder(nn.Module):
    """Backward needs exactly one tensor of `mebibytes`: the result of the exponential."""

    def __init__(self, mebibytes):
        super().__init__()
        self.columns = nn.Parameter(torch.zeros(1, mebibytes * 256))

    def forward(self, rows):
        return (rows + self.columns).exp().mean()


def holds_64_mib():
    return Holder(64), [torch.randn(1024, 1) for _ in range(4)]


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1.5

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def reverses_gradients():
    return Regressor(lambda model, x: Reversal.apply(model.first(x))), pairs()


def moving_teacher():
    def twist(model, x):
        for theirs, ours in zip(model.teacher.parameters(), model.first.parameters(), strict=True):
            theirs.data.mul_(0.999).add_(ours.data, alpha=0.001)
        return model.first(x).sin() + model.teacher(x)

    return Regressor(twist, teacher=nn.Linear(12, 12).requires_grad_(False)), pairs()


def built_from_a_set():
    order = [int(name) for name in {str(column) for column in range(12)}]
    return Regressor(lambda model, x: model.first(x[:, order]).sin()), pairs()


def in_half_precision():
    batches = [(x, y.half()) for x, y in pairs()]
    return Regressor(lambda model, x: model.first(x.half()).tanh()).half(), batches


def adds_in_place_after_dropout():
    def twist(model, x):
        hidden = functional.dropout(model.first(x).relu(), 0.1, model.training)
        hidden += x
        return hidden

    return Regressor(twist), pairs()


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.spare = nn.Linear(12, 1), nn.Linear(12, 1)

    def forward(self, x):
        return self.used(x), self.spare(x)


class ScaledLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.tensor(100.0))

    def forward(self, outputs, target):
        return (outputs[0] - target).square().mean() + self.offset


def spare_head_and_learned_loss():
    return TwoHeads(), pairs(), ScaledLoss()


def uneven_batches():
    return Holder(1), [torch.randn(256 * (1 + number), 1) for number in range(7)]


def warms_up_longer_the_second_time():
    """The n-th batch has n rows, and the second variant is slow for five steps."""

    def twist(model, x):
        cold = os.environ["ORT_WORKBENCH_VARIANT"].endswith("#2") and model.calls <= 5
        time.sleep(0.3 if cold else 0.1)
        return model.first(x)

    return Regressor(twist), [pair for rows in range(1, 200) for pair in pairs(1, rows)]


def slow_to_start():
    def twist(model, x):
        time.sleep(1.0 if model.calls <= 1 else 0.11)
        return model.first(x)

    return Regressor(twist), pairs()


def bad_twentieth_batch():
    return Regressor(), [*pairs(20), None]


def reads_from_an_open_file():
    print("built")
    file = open(__file__, "rb", buffering=0)  # noqa: SIM115
    rows = (torch.tensor([list(file.read(12))]) / 100 for _ in range(300))
    return Regressor(), ((x, x[:, :1]) for x in rows)


def fetches_in_a_thread():
    print("built")
    fetched, batches = queue.Queue(1), pairs()
    threading.Thread(target=lambda: [fetched.put(batch) for batch in itertools.cycle(batches)], daemon=True).start()
    return Regressor(), iter(fetched.get, None)


def slow_where(is_slow):
    """The loss function runs outside ORT's graph, so its sleep is in every step."""

    def loss_fn(output, target):
        time.sleep(0.06 if is_slow(os.environ["ORT_WORKBENCH_VARIANT"]) else 0.01)
        return functional.mse_loss(output, target)

    return nn.Linear(12, 1), pairs(), loss_fn


def slow_unless_it_stops_spinning():
    return slow_where(lambda variant: "allow_spinning=false" not in variant)


def slow_under_eager():
    return slow_where(lambda variant: variant == "eager")


def needs_every_core():
    """The threads that PyTorch starts during a step may use the cores that the main thread may."""
    cores = os.sched_getaffinity(0)

    def loss_fn(output, target):
        assert os.sched_getaffinity(0) == cores
        return functional.mse_loss(output, target)

    return nn.Linear(12, 1), pairs(), loss_fn

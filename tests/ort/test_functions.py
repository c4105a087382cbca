import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.autograd import Function

from tests.ort.against_eager import Formula, assert_same_training, executed, randn, step, wrap
from tests.ort.against_eager import quick_exports as quick_exports
from workbench.engine.backends import ort
from workbench.results import graphs

BATCHES = [(randn(5, 4),), (randn(3, 4, seed=2),), (randn(1, 4, seed=3),)]


class Skewed(Function):
    """Its backward is not the derivative of its forward, so tracing through it cannot match."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].cos() * ctx.factor, None


class Many(Function):
    @staticmethod
    def forward(ctx, a, text, b, mask, index, options):
        assert mask.dtype == torch.bool and text == "text" and options == {"scale": 0.1}
        ctx.save_for_backward(a, b, mask)
        positive = a > 0
        ctx.mark_non_differentiable(positive)
        return a * b * mask, "label", a + index, positive, None, a.argmax(1)

    @staticmethod
    def backward(ctx, product, label, total, positive, nothing, position):
        a, b, mask = ctx.saved_tensors
        return product * b * mask + 2 * total, None, product * a, None, None, None


class Reverse(Function):
    @staticmethod
    def forward(x, strength=2.0):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.strength = inputs[1]

    @staticmethod
    def backward(ctx, grad):
        return -ctx.strength * grad, None


class InPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return grad.mul_(5)


class Sized(Function):
    @staticmethod
    def forward(ctx, x, rows, shape, extras):
        assert type(rows) is int and type(shape) is torch.Size and shape == x.shape
        return x * rows + extras[0]

    @staticmethod
    def backward(ctx, grad):
        return grad * 7, None, None, None


class Picky(Function):
    @staticmethod
    def forward(ctx, a, b, c):
        return a + b + c if a.sum() > 0 else a - b

    @staticmethod
    def backward(ctx, grad):
        assert ctx.needs_input_grad == (True, True, False)
        return grad, None, None


class RowSum(Function):
    @staticmethod
    def forward(ctx, x, keep):
        ctx.shape = x.shape
        return x.sum(1, keepdim=True) if keep else x.sum()

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad.expand(ctx.shape), None


class Exponentials(Function):
    """Saves its result, and returns one tensor as both gradients. ORT must overwrite neither."""

    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(result := (a + b).exp())
        return result

    @staticmethod
    def backward(ctx, grad):
        return (grad * ctx.saved_tensors[0],) * 2


def many(w, v, x, used):
    product, label, total, positive, nothing, position = Many.apply(
        x * w, "text", x + v, x > 0, (x > 1).long(), {"scale": 0.1}
    )
    assert label == "label" and nothing is None
    return (torch.where(positive, product, total), position) if used == "all" else product


def in_place(w, v, x):
    hidden = x * w
    InPlace.apply(hidden)
    return hidden * v


skewed = Skewed.apply
FORMULAS = {
    "saved tensor and state": lambda w, v, x: Skewed.apply(x * w, 1 / 3) + v,
    "used twice": lambda w, v, x: skewed(x * w, 2.0) + skewed(x * w, 3.0) * skewed(skewed(v, 1.0), -1.0),
    "several inputs and outputs": lambda w, v, x: many(w, v, x, "all"),
    "unused outputs": lambda w, v, x: many(w, v, x, "first"),
    "result thrown away": lambda w, v, x: (skewed(x * w, 2.0), many(w, v, x, "all"), x * w + v)[-1],
    "returns its input": lambda w, v, x: Reverse.apply(x * w) * w + Reverse.apply(v, 0.5) * v,
    "in place": in_place,
    "sizes and lists": lambda w, v, x: Sized.apply(x * w, 2 * x.shape[0], x.shape, [x.sin()]) * v,
    "branch and missing gradient": lambda w, v, x: Picky.apply(x * w, x * v, x),
    "no gradient needed": lambda w, v, x: skewed(x, 1.0) * w + skewed(torch.ones(4), 1.0) * v,
    "one tensor twice": lambda w, v, x: Picky.apply(*[x * w * v] * 2, x),
    "on a view": lambda w, v, x: (skewed((x * w).view(-1, 2), 1.0).view(-1, 4) + v).tanh().exp(),
    "output that broadcasts": lambda w, v, x: RowSum.apply(x * w, True).tanh() * (x + v),
    "saved result": lambda w, v, x: Exponentials.apply(w.sigmoid(), v.relu()).sub(2).tanh() * x,
    "saved result, then in place": lambda w, v, x: Exponentials.apply(-w.abs(), v.tanh()).tanh() * x,
    "scalar output": lambda w, v, x: RowSum.apply(x * w, False) * v,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_function_runs_its_own_backward(name):
    wrapped = assert_same_training(Formula(FORMULAS[name], (4,), (4,)), BATCHES)
    assert not ort.report(wrapped).trace_notes


class KeepsReferences(torch.nn.Module):
    shared = Reverse.apply

    def __init__(self):
        super().__init__()
        self.weight, self.own = torch.nn.Parameter(torch.ones(4)), Skewed.apply

    def forward(self, x):
        return self.shared(self.own(x * self.weight, 2.0))


def test_a_module_may_keep_references_to_apply():
    model = KeepsReferences()
    before = model.own, model.shared, Skewed.apply
    assert_same_training(model, BATCHES)
    assert (model.own, model.shared, Skewed.apply) == before


def cube():
    return Formula(FORMULAS["used twice"], (4,), (4,))


@pytest.mark.parametrize(
    "switches",
    [
        {"memory_optimization_level": 1},
        {"enable_grad_acc_optimization": True},
        {"enable_mem_pattern": True},
        {"run_symbolic_shape_infer": False},
        {"enable_mem_efficient_grad_management": True},
    ],
    ids=str,
)
def test_functions_work_with_other_switches(switches):
    assert_same_training(cube(), [BATCHES[0], *BATCHES], **switches)


def test_backward_is_ignored_when_functions_are_switched_off():
    module = Formula(lambda w, x: skewed(x * w, 1.0), (4,))
    traced = step(wrap(module, enable_custom_autograd_function=False), BATCHES[0])
    torch.testing.assert_close(traced, step(Formula(lambda w, x: (x * w) ** 3, (4,)), BATCHES[0]))


def test_evaluation():
    module = Formula(lambda w, v, x: many(w, v, x, "all"), (4,), (4,))
    wrapped = wrap(copy.deepcopy(module)).eval()
    for mode in (torch.no_grad, torch.inference_mode, torch.enable_grad):
        with mode():
            torch.testing.assert_close(wrapped(*BATCHES[0]), module(*BATCHES[0]))


def test_two_forwards_before_one_backward():
    modules = [cube(), wrap(cube())]
    for module in modules:
        (module(*BATCHES[0]).sum() + module(*BATCHES[1]).sum()).backward()
    torch.testing.assert_close(*([weight.grad for weight in module.parameters()] for module in modules))


def test_a_function_can_update_a_buffer():
    class Count(Function):
        @staticmethod
        def forward(ctx, x, total):
            total += len(x)
            return x + 1

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    class Model(nn.Linear):
        def forward(self, x):
            return Count.apply(super().forward(x), self.total)

    module = Model(4, 4)
    module.register_buffer("total", torch.zeros(1))
    assert assert_same_training(module, BATCHES).module.total.item() == 9


def test_nothing_outlives_its_step():
    alive = weakref.WeakSet()

    class State:
        pass

    class Stateful(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.state = State()
            alive.add(ctx.state)
            ctx.save_for_backward(result := x.exp())
            return result

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    wrapped = wrap(Formula(lambda w, x: Stateful.apply(x * w).sum(), (4,)))
    step(wrapped, BATCHES[0])
    gc.collect()
    gc.disable()
    try:
        for count in range(1000):
            loss = wrapped(*BATCHES[0])
            assert len(alive) == 1
            if count % 10:
                loss.backward()
                assert not alive
            del loss
    finally:
        gc.enable()
    assert not alive


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_an_exception_reaches_the_caller_and_the_next_step_works(where):
    failing = set()

    class Fragile(Function):
        @staticmethod
        def forward(ctx, x):
            if "forward" in failing:
                raise KeyError("forward")
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            if "backward" in failing:
                raise KeyError("backward")
            return grad * 3

    wrapped = wrap(Formula(lambda w, x: Fragile.apply(x * w).tanh(), (4,)))
    before = step(wrapped, BATCHES[0])
    failing.add(where)
    with pytest.raises(KeyError, match=where):
        step(wrapped, BATCHES[0])
    failing.clear()
    torch.testing.assert_close(step(wrapped, BATCHES[0]), before)


def test_graphs_do_not_depend_on_what_was_exported_before(tmp_path):
    fingerprints = []
    for folder in ("first", "second"):
        module = Formula(FORMULAS["several inputs and outputs"], (4,), (4,))
        files = ort.graph_files(assert_same_training(module, BATCHES[:1], tmp_path / folder))
        fingerprints.append({stage: graphs.summarize(graphs.load(file)).fingerprint for stage, file in files.items()})
    assert len(fingerprints[0]) == 5 and fingerprints[0] == fingerprints[1]


class SparseLabels(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.loss = nn.Linear(4, 3), nn.CrossEntropyLoss()

    def forward(self, x, labels):
        return self.loss(self.head(x), labels)


def test_input_density_is_printed_on_every_step(capsys, tmp_path):
    batches = [(randn(4, 4), torch.tensor(labels)) for labels in ([1, -100, -100, -100], [1, 2, 0, -100])]
    wrapped = assert_same_training(SparseLabels(), batches[:1], tmp_path, print_input_density=True)
    capsys.readouterr()
    for batch in batches:
        step(wrapped, batch)
    assert [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()] == [25, 75]
    assert "ShrunkenGather" in executed(wrapped)


def test_managed_gradients_arrive_during_backward():
    seen = []

    class Probe(Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            seen.append(module.weights[1].grad is not None)
            return grad

    for managed in (False, True):
        module = Formula(lambda w, v, x: Probe.apply(x @ w).tanh() @ v, (4, 4), (4, 4))
        step(wrap(module, enable_mem_efficient_grad_management=managed), BATCHES[0])
    assert seen == [False, True]


def test_managed_weights_are_never_overwritten():
    module = Formula(lambda w, v, u, x: w.tanh() * v.view(1, 4).relu() * x * (u.sigmoid() > 0.5), (4,), (4,), (4,))
    wrapped = assert_same_training(module, BATCHES, enable_mem_efficient_grad_management=True)
    wrapped.eval()(*BATCHES[0])
    torch.testing.assert_close(wrapped.state_dict(), module.state_dict())


def test_managed_gradients_with_frozen_weights_buffers_and_input_gradients():
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.BatchNorm1d(4))
    module[0].bias.requires_grad_(False)
    wrapped = assert_same_training(module, BATCHES[:2], enable_mem_efficient_grad_management=True)
    assert wrapped.eval()(*BATCHES[0]).shape == (5, 4)
    inputs = [randn(5, 4).requires_grad_() for _ in range(2)]
    step(module, inputs[:1])
    step(wrap(copy.deepcopy(module), enable_mem_efficient_grad_management=True), inputs[1:])
    torch.testing.assert_close(inputs[1].grad, inputs[0].grad, rtol=1e-4, atol=1e-4)


def test_a_function_with_a_symbolic_keeps_it_and_is_noted(tmp_path):
    class Negate(Function):
        @staticmethod
        def forward(ctx, x):
            return -x

        @staticmethod
        def backward(ctx, grad):
            return -grad

        @staticmethod
        def symbolic(g, x):
            return g.op("Neg", x)

    wrapped = assert_same_training(Formula(lambda w, x: Negate.apply(x * w), (4,)), BATCHES[:1], tmp_path)
    assert "workbench::python_call" not in executed(wrapped)
    assert ["never runs its backward" in note.text for note in ort.report(wrapped).trace_notes] == [True]


def test_the_results_of_one_function_keep_their_own_sizes():
    class Halves(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x[:1].clone(), x[1:].clone()

        @staticmethod
        def backward(ctx, first, rest):
            return torch.cat([first, rest])

    def means(w, x):
        return [part.sum() / part.shape[0] for part in Halves.apply(x * w)]

    assert_same_training(Formula(means, (4,)), [(randn(3, 4),), (randn(5, 4),)])

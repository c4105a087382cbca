"""With one seed, a graph draws the very numbers that eager does."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import distributions

from tests.ort.against_eager import Formula, mend_names, randn, step, wrap
from tests.ort.against_eager import quick_exports as quick_exports


class Jitter(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + torch.rand_like(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def plain_draws(w, x):
    """The results come in another order than the draws, and some draws give none."""
    rate = torch.full_like(x, 0.15)
    first, second = torch.bernoulli(rate), torch.bernoulli(rate)
    torch.rand(x.shape[0], 7)
    whole = torch.randint(-2, 2, x.shape)
    turned = torch.randn_like((x * w).transpose(0, 1))
    chosen = torch.multinomial(x.softmax(-1), 2)
    shuffled = (x * w)[torch.randperm(x.shape[0])]
    spread = torch.normal(x, 2.0) + torch.poisson(x.abs()) + torch.randint_like(x, 5) + torch.randn(3, 1, 1)
    torch.randn([])  # nothing but the tie to the first result keeps this one in forward
    return spread * w, shuffled, chosen, turned, whole, second * w, first


def draws_in_place(w, x):
    filled = [
        torch.empty_like(x).uniform_(-1, 1),
        x.new_empty(x.shape[0], 1).bernoulli_(0.8),
        torch.empty_like(x).normal_(1, 2),
        torch.zeros_like(x).exponential_(),
        torch.empty_like(x).random_(3, 9),
        torch.empty_like(x).bernoulli_(x.sigmoid()),
        torch.empty_like(x).geometric_(0.3),
    ]
    return [(w * filled[0]).mean(), *(w * each for each in reversed(filled))]


def layers_that_draw(w, x):
    hidden = x * w
    results = [
        F.gumbel_softmax(hidden, 0.5),
        F.rrelu(hidden, training=True),
        Jitter.apply(hidden),
        F.dropout1d(hidden, 0.5),
        F.alpha_dropout(hidden, 0.3, training=True),
        distributions.Normal(hidden, 1.0, validate_args=False).rsample(),
        distributions.Beta(w.exp(), 2.0, validate_args=False).rsample(),
    ]
    return results[::-1]


def run_seeded(module, batches):
    torch.manual_seed(3)
    return [step(module, batch) for batch in batches], torch.rand(4)


@pytest.mark.parametrize("recipe", ["stock", "safe"])
@pytest.mark.parametrize("function", [plain_draws, draws_in_place, layers_that_draw])
def test_one_seed_gives_eagers_numbers(function, recipe):
    module, batches = Formula(function, (20,)), [(randn(rows, 20, seed=rows),) for rows in (4, 4, 6)]
    wrapped = wrap(copy.deepcopy(module), recipe=recipe)
    torch.testing.assert_close(run_seeded(wrapped, batches), run_seeded(module, batches), rtol=1e-4, atol=1e-4)
    assert recipe == "safe" or "random_draws" in mend_names(wrapped)


def test_noise_goes_on_from_one_graph_to_the_next():
    module, x = Formula(lambda w, x: x * w + torch.randn_like(x), (20,)), randn(4, 20)

    def calls(model):
        torch.manual_seed(0)
        trained = model(x)
        with torch.no_grad():
            return trained, model(x), model(x[None])

    torch.testing.assert_close(calls(wrap(copy.deepcopy(module))), calls(module))


def test_a_generator_of_the_models_own_is_followed_or_refused():
    class Own(Formula):
        def forward(self, x):
            return self.weights[0] * torch.rand(x.shape, generator=self.generator)

    module, batches = Own(None, (20,)), [(randn(4, 20),)] * 2
    module.generator = torch.Generator().manual_seed(5)
    with pytest.raises(Exception, match="recipe=safe"):
        step(wrap(copy.deepcopy(module)), batches[0])
    wrapped = wrap(copy.deepcopy(module), recipe="safe")
    torch.testing.assert_close(run_seeded(wrapped, batches), run_seeded(module, batches))


def test_layers_that_are_off_leave_the_graph_alone():
    wrapped = wrap(Formula(lambda w, x: F.dropout1d(F.rrelu(x * w, training=False), 0.0), (20,)), torch_fallback=True)
    step(wrapped, (randn(4, 20),))
    assert "random_draws" not in mend_names(wrapped)

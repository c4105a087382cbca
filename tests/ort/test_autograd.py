"""What a training loop may ask of autograd and of the random generator, beyond one forward and one backward."""

import copy

import pytest
import torch
from torch import nn

from tests.ort.against_eager import Formula, randn, wrap
from tests.ort.test_random_draws import Jitter


def dropping(p=0.5):
    return nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Dropout(p), nn.Linear(32, 1, bias=False))


def gradients(module):
    found = [weight.grad for weight in module.parameters()]
    module.zero_grad()
    return found


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad])
def test_torchs_generator_governs_dropout(grad_mode):
    wrapped, x, state = wrap(dropping()), randn(16, 8), torch.get_rng_state()
    with grad_mode():
        first, second = wrapped(x), wrapped(x)
        torch.set_rng_state(state)
        assert torch.equal(wrapped(x), first)
    assert not torch.equal(first, second)


def test_dropout_that_is_off_draws_nothing():
    wrapped, state = wrap(nn.Sequential(dropping(0.0), nn.Dropout(0.5).eval())), torch.get_rng_state()
    wrapped(randn(4, 8))
    assert torch.equal(state, torch.get_rng_state())


def test_a_gradient_penalty_is_refused_with_the_cure():
    x = randn(4, 8).requires_grad_()
    with pytest.raises(RuntimeError, match=r"create_graph=True.*model\.module"):
        torch.autograd.grad(wrap(dropping())(x).sum(), x, create_graph=True)


@pytest.mark.parametrize("switches", [{}, {"torch_kernels": "dropout"}])
def test_a_retained_graph_gives_the_same_gradients_again_until_it_is_freed(switches):
    wrapped = wrap(dropping(), **switches)
    loss = wrapped(randn(16, 8)).sum()
    loss.backward(retain_graph=True)
    first = gradients(wrapped)
    loss.backward()
    torch.testing.assert_close(gradients(wrapped), first, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match=r"second time.*retain_graph=True"):
        loss.backward()


def test_a_retained_graph_keeps_its_noise():
    wrapped = wrap(Formula(lambda weight, x: weight * torch.randn_like(x), (4,)))
    loss = wrapped(randn(4)).sum()
    loss.backward(retain_graph=True)
    first = gradients(wrapped)
    loss.backward()
    torch.testing.assert_close(gradients(wrapped), first, rtol=0, atol=0)


def test_a_retained_graph_that_cannot_be_repeated_says_so():
    loss = wrap(Formula(lambda weight, x: Jitter.apply(weight * x), (4,)))(randn(4)).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="call backward once"):
        loss.backward()


def test_only_what_backward_reads_must_stay_unchanged():
    module = Formula(lambda weight, x, shift: ((weight * x.view(-1) + shift).exp(), weight.tanh()), (4,))
    eager, wrapped = copy.deepcopy(module), wrap(module)
    for model in (eager, wrapped):
        outputs = model(randn(2, 2), shift := randn(4))
        shift.zero_()
        sum(outputs).sum().backward()
    torch.testing.assert_close(gradients(wrapped), gradients(eager))
    for changed in range(3):
        tensors = [x := randn(2, 2), *wrapped(x, randn(4))]
        tensors[changed].mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            sum(tensors[1:]).sum().backward()


def test_recomputed_dropout_never_uses_the_mask_of_another_pass():
    wrapped, x = wrap(dropping(), recompute_plans="Gelu.Dropout"), randn(16, 8)
    wrapped(x)  # a skipped step
    loss = wrapped(x).sum()
    loss.backward()
    last = wrapped.module[-1].weight  # The loss is linear in it.
    torch.testing.assert_close((last * last.grad).sum(), loss)
    with pytest.raises(RuntimeError, match="backward after each forward"):
        (wrapped(x) + wrapped(x)).sum().backward()


def test_modes_restored_as_lightning_does_reach_the_wrapper_and_eval_mode_has_gradients():
    host = nn.ModuleList([wrap(dropping())])
    modes, x = {module: module.training for module in host.modules()}, randn(4, 8)
    host.eval()
    host[0](x).sum().backward()
    ours = gradients(host)
    host[0].module(x).sum().backward()
    torch.testing.assert_close(ours, gradients(host))
    for module, mode in modes.items():
        module.training = mode
    assert host[0].training
    assert host[0](x).requires_grad

import inspect
import itertools
from dataclasses import dataclass

import pytest
import torch

from tests.ort.models import Formula, rows
from workbench.engine.backends import ort


def branch(x, row):
    if x.sum() > 0:
        return x * row
    return x + row


def number(x, row):
    return x * row.max().item()


def harmless(x, row):
    with torch.no_grad():
        positions = torch.arange(x.shape[1]).type_as(x)
    return x * row + positions.detach()


def notes_of(module):
    wrapped = ort.wrap(module, {})
    wrapped(*rows())
    return ort.report(wrapped).trace_notes


@pytest.mark.parametrize(
    ("function", "kind", "source"),
    [
        (branch, "branch", "if x.sum() > 0:"),
        (number, "value", "return x * row.max().item()"),
    ],
)
def test_what_the_trace_loses_is_noted_at_the_users_line(function, kind, source):
    (note,) = notes_of(Formula(function))
    assert (note.kind, note.file, note.source, note.in_library) == (kind, __file__, source, False)


def test_a_no_grad_block_that_no_gradient_reaches_is_not_noted():
    assert notes_of(Formula(harmless)) == ()


def test_dropped_hooks_are_noted():
    class Hooked(Formula):
        def forward(self, x):
            hidden = self.linear(x)
            if hidden.requires_grad:
                hidden.register_hook(torch.neg)
            return hidden.sum()

    def watch(module, inputs, outputs):
        return None

    module = Hooked(None)
    module.linear.register_full_backward_hook(watch)
    found = [(note.kind, note.source) for note in notes_of(module)]
    assert found == [("hook", "def watch(module, inputs, outputs):"), ("hook", "hidden.register_hook(torch.neg)")]


def test_a_hook_that_cannot_be_traced_is_refused_with_its_line():
    def hooked(x, row):
        x.register_hook(torch.neg)
        return x * row

    with pytest.raises(Exception, match=r"test_trace_notes.py:\d+.*register_hook"):
        notes_of(Formula(hooked))


STEPS, STATE, TABLES = 0, {"run": {"steps": 0}}, {}


@dataclass(slots=True)
class Progress:
    steps: int = 0


class Twice(torch.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: 2 * x)


class Counting(torch.nn.Module):
    made = 0

    def __init__(self, count):
        super().__init__()
        self.count, self.weight = count, torch.nn.Parameter(torch.ones(8))
        self.n, self.plain, self.progress, self.ticks = 0, torch.zeros(()), Progress(), itertools.count()
        self.register_buffer("buffer", torch.zeros(()))

    def forward(self, x):
        self.count(self)
        return Twice.apply(x * self.weight).sum()


def in_an_attribute(model):
    model.n += 1


def in_a_buffer(model):
    model.buffer.add_(1)


def in_a_replaced_buffer(model):
    model.buffer = model.buffer + 1


def in_a_plain_tensor(model):
    model.plain += 1


def in_a_replaced_tensor(model):
    model.plain = model.plain + 1


def in_a_slot(model):
    model.progress.steps += 1


def in_an_iterator(model):
    next(model.ticks)


def in_the_class(model):
    Counting.made += 1


def in_a_global(model):
    global STEPS
    STEPS += 1


def in_a_global_dict(model):
    STATE["run"]["steps"] += 1


def closure():
    steps = 0

    def in_a_closure(model):
        nonlocal steps
        steps += 1

    return in_a_closure


@pytest.mark.parametrize(
    "count",
    [
        *(in_an_attribute, in_a_buffer, in_a_replaced_buffer, in_a_plain_tensor, in_a_replaced_tensor, in_a_slot),
        *(in_an_iterator, in_the_class, in_a_global, in_a_global_dict, closure()),
    ],
)
def test_a_counter_is_noted_at_the_line_that_moves_it(count):
    (note,) = notes_of(Counting(count))
    assert (note.kind, note.file, note.source) == ("value", __file__, inspect.getsourcelines(count)[0][-1].strip())


def test_a_cache_and_a_count_within_one_pass_are_not_noted():
    def fill(model):
        layers = 0

        def visit():
            nonlocal layers
            layers += 1

        visit()
        TABLES.setdefault(id(model), torch.ones(2))

    assert notes_of(Counting(fill)) == ()


@pytest.mark.parametrize("rate", [0.02, 0.0])
def test_a_librarys_layer_drop_is_noted_unless_it_drops_nothing(rate):
    from transformers import OPTConfig, OPTForCausalLM

    sizes = {"hidden_size": 8, "word_embed_proj_dim": 8, "ffn_dim": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    wrapped = ort.wrap(OPTForCausalLM(OPTConfig(vocab_size=20, layerdrop=rate, use_cache=False, **sizes)).train(), {})
    wrapped(torch.randint(3, 20, (2, 5)))
    found = [(note.kind, "layerdrop" in note.source, note.in_library) for note in ort.report(wrapped).trace_notes]
    assert found == [("branch", True, True)] * bool(rate)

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

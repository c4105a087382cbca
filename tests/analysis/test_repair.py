"""What cures a variant, and when that is offered."""

import pytest

from tests.analysis.outcomes import (
    CALM,
    FAST,
    NO_KERNEL,
    SAFE,
    broke,
    ran,
)
from workbench.experiment.check import Check, Freezes
from workbench.experiment.observations import OrtReport, TraceNote
from workbench.ui.forms.follow_ups import follow_ups


@pytest.mark.parametrize(
    ("measured", "verdict", "cure"),
    [
        (ran(50), "mismatch", "`recipe=safe` should cure it"),
        (broke(NO_KERNEL), "unchecked", "`torch_fallback=true` has PyTorch run that operator, and `recipe=safe`"),
        (broke("RuntimeError: no trace (at m.py:3)"), "unchecked", "(at m.py:3). `recipe=safe` should cure it"),
    ],
)
def test_what_the_repair_would_cure_says_so_and_is_run_next(compared, measured, verdict, cure):
    analysis = compared({"eager": ran(100), CALM: measured}, {CALM: verdict})
    assert cure in analysis.findings[0].text and analysis.recommendation.variant is None
    assert analysis.recommendation.paste == f"ort-workbench compare mlp -v eager -v {CALM},recipe=safe --device cpu"
    offered = follow_ups(analysis)[0]
    assert offered.advised and offered.experiment.variants[1].switches == {"allow_spinning": False, "recipe": "safe"}


def test_the_repair_of_a_function_is_a_python_call(compared):
    analysis = compared({"ort": broke(NO_KERNEL)}, model="callable:build")
    assert analysis.recommendation.paste == f"workbench.compare(build, variants=['{SAFE}'], device='cpu')"


@pytest.mark.parametrize(
    ("variants", "cure"),
    [
        ({"ort": broke(NO_KERNEL), SAFE: ran(50)}, f"`recipe=safe` cures it: {SAFE} trains correctly."),
        ({"ort": broke(NO_KERNEL), f"{CALM},recipe=safe": ran(50)}, f"{CALM},recipe=safe trains correctly."),
        ({"ort": broke(NO_KERNEL), SAFE: broke(NO_KERNEL)}, "these types."),
        ({"ort": broke(NO_KERNEL), FAST: broke(NO_KERNEL)}, "these types."),
        ({"ort": broke(NO_KERNEL), FAST: ran(150)}, f"`recipe=fast` cures it: {FAST} trains correctly."),
        ({CALM: broke(NO_KERNEL), "ort": ran(50)}, "Leave out `allow_spinning=false`: ort trains correctly."),
        ({"ort": broke("Use DistributedDataParallel.")}, "Use DistributedDataParallel."),
        ({"ort": broke("Too large.", "out_of_memory")}, "Too large."),
    ],
)
def test_the_repair_is_not_offered_where_it_was_tried_or_cannot_help(compared, variants, cure):
    analysis = compared({"eager": ran(100)} | variants)
    assert analysis.variants[1].message.endswith(cure)
    assert "repair" not in [offered.key for offered in follow_ups(analysis)]


def test_a_failure_on_a_later_batch_names_the_line_that_the_trace_froze(compared):
    frozen = TraceNote(kind="value", text="len() is kept", file="m.py", line=7, source="n = len(x)")
    failed = broke("ORT failed to run Reshape: bad shape", ort=OrtReport(trace_notes=(frozen,)))
    message = compared({"ort": failed}).variants[0].message
    assert "m.py:7 (`n = len(x)`), len() is kept. `recipe=safe`" in message


@pytest.mark.parametrize(("step_ms", "advice"), [(50, "Run again with the repair"), (130, "Stay with plain PyTorch")])
def test_a_frozen_line_that_can_go_the_other_way_is_repaired_if_that_can_pay(compared, step_ms, advice):
    check = Check(complete=True, freezes=Freezes(undecided=(TraceNote(kind="branch", text="t", file="m.py", line=3),)))
    analysis = compared({"eager": ran(100), "ort": ran(step_ms, check=check)}, {"ort": "unchecked"})
    assert analysis.recommendation.text.startswith(advice)

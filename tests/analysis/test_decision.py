"""The recommendation: what to use, or what to run next."""

import html
import re

import pytest
from typer.testing import CliRunner

from tests.analysis.outcomes import (
    CALM,
    ENABLE,
    FAST,
    PLAIN_FAST,
    broke,
    every_form,
    ran,
)
from workbench import runner
from workbench.experiment.check import Check
from workbench.experiment.search import Search
from workbench.ui.cli import app
from workbench.ui.forms.follow_ups import follow_ups
from workbench.ui.views import plots


def test_the_fastest_sound_variant_is_recommended_with_its_line(compared):
    variants = {"eager": ran(100, 877), "ort": ran(80), CALM: ran(50, 778), "ort:use_static_shape=true": ran(10)}
    analysis = compared(variants, {"ort:use_static_shape=true": "mismatch"})
    advised, line = analysis.to_dict()["recommendation"], f"{ENABLE}'ort', recipe='stock', allow_spinning=False)"
    assert "Do not use ort:use_static_shape=true" in advised["text"]
    assert advised["variant"] == CALM and advised["text"].endswith(f"`{line}`")
    assert "2.00× as fast as eager" in advised["text"] and "11% less memory (778 against 877 MiB)" in advised["text"]
    for text in map(html.unescape, every_form(analysis)[:-1]):
        assert text.index("Do not use") < text.index(line)


@pytest.mark.parametrize(
    ("variants", "chosen", "paste"),
    [
        ({"eager": ran(100), CALM: ran(50), "ort": ran(51)}, "ort", f"{ENABLE}'ort', recipe='stock')"),
        ({"eager": ran(100), "ort": ran(50), CALM: ran(51, 300)}, CALM, f"{ENABLE}'ort', recipe='stock', allow"),
        ({"eager": ran(100), "ort": ran(101, 300)}, "ort", f"{ENABLE}'ort', recipe='stock')"),
        ({"eager": ran(100), "compile": ran(50), "ort": ran(80)}, "compile", f"{ENABLE}'compile')"),
        ({"ort": ran(130), "eager": ran(100)}, "eager", f"ort-workbench compare mlp -v ort -v eager -v {PLAIN_FAST} "),
        (
            {"ort": ran(130), "eager": ran(100), FAST: ran(120), PLAIN_FAST: ran(101)},
            "eager",
            "ort-workbench tune mlp --device cpu",
        ),
        ({"ort": ran(100), CALM: ran(130)}, "ort", f"{ENABLE}'ort', recipe='stock')"),
        ({"eager": ran(100), "ort": ran((70, 95, 130))}, None, "ort-workbench refine 20260101-120000-00aa --budget"),
        ({"eager": ran(100)}, None, f"ort-workbench compare mlp -v eager -v {PLAIN_FAST} -v {FAST} "),
        ({CALM: ran(100)}, None, f"ort-workbench compare mlp -v eager -v {CALM} "),
        ({"eager": broke("KeyError: 'x'"), "ort": broke("KeyError: 'x'")}, None, ""),
        ({"ort": broke("No answer.", "timed_out")}, None, "ort-workbench compare mlp -v ort --device cpu --timeout"),
        (
            {"eager": ran(100), "ort": broke("The worker crashed with SIGABRT (Aborted).")},
            "eager",
            f"ort-workbench compare mlp -v eager -v ort -v {PLAIN_FAST} --",
        ),
        ({"eager": ran(100), FAST: ran(70), PLAIN_FAST: ran(50)}, PLAIN_FAST, f"{ENABLE}'eager', recipe='fast')"),
        ({"eager": ran(100), FAST: ran(50, first_step_s=9.0), PLAIN_FAST: ran(51)}, PLAIN_FAST, ENABLE),
    ],
)
def test_every_outcome_ends_in_a_decision(compared, variants, chosen, paste):
    advised = compared(variants).recommendation
    assert advised.variant == chosen and advised.paste.startswith(paste) and bool(advised.paste) == bool(paste)


def test_a_trainer_gets_a_line_for_a_trainer(compared):
    paste = compared({"eager": ran(100), FAST: ran(50)}, model="trainer:Net").recommendation.paste
    assert paste == "import workbench; workbench.enable(trainer, backend='ort', recipe='fast')"


def test_a_speed_up_beside_unchecked_carries_that_word_and_is_not_recommended(compared):
    done = Check(complete=True)
    variants = {"eager": ran(100), "ort": ran(50, check=done), CALM: ran(25, check=done)}
    analysis = compared(variants, {"ort": "unchecked", CALM: "unchecked"})
    assert analysis.recommendation.variant is None and "Do not switch" in analysis.recommendation.text
    labels = [note.text for note in plots.throughput(analysis).layout.annotations]
    for text in (*every_form(analysis)[:-1], analysis.headline, " ".join(labels)):
        flat = " ".join(re.sub(r"<[^>]+>", " ", text).split())
        after = re.findall(r"(?<!–)[24]\.00×(?=(.{0,160}))", flat)
        assert after and all("unchecked" in rest for rest in after), after


def test_measuring_more_is_offered_in_the_form_that_can_work(compared):
    undecided = {"eager": ran(100), "ort": ran((70, 95, 130))}
    (offered,) = follow_ups(compared(undecided))
    assert (offered.label, offered.advised, offered.experiment.budget_s) == ("Measure more", True, 120)
    assert compared(undecided, model="callable:f").recommendation.paste.startswith("workbench.refine('2026")
    released = compared(undecided, fingerprint="")
    assert released.recommendation.paste.startswith("ort-workbench compare mlp") and not follow_ups(released)


@pytest.mark.parametrize(
    ("verdict", "flags", "status"), [("unchecked", [], 0), ("unchecked", ["--strict"], 1), ("match", ["--strict"], 0)]
)
def test_strict_takes_unchecked_for_a_failure(compared, monkeypatch, verdict, flags, status):
    made = compared({"eager": ran(100), "ort": ran(50)}, {"ort": verdict}).record
    monkeypatch.setattr(runner, "run_experiment", lambda *_: made)
    assert CliRunner().invoke(app, ["compare", "mlp", *flags], catch_exceptions=False).exit_code == status


def test_checkpointing_is_a_rival_of_plain_pytorch_and_not_the_reference(compared):
    saver = "eager:gradient_checkpointing=true"
    slower = compared({saver: ran(130, mib=300), "eager": ran(100), "ort": ran(120)}, model="bert").recommendation
    assert slower.variant == "eager" and f"If memory is short, {saver} uses 40% less" in slower.advice
    free = compared({saver: ran(100, mib=300), "eager": ran(100)}, model="bert").recommendation
    assert free.variant == saver and free.paste == f"{ENABLE}'eager', gradient_checkpointing=True)"
    assert compared({saver: ran(100)}, model="bert").recommendation.advice.startswith("Run it beside eager")


def test_a_search_does_not_decide_for_pytorch_on_an_open_gain(compared):
    variants = {"eager": ran(100), "ort": ran(130), FAST: ran((50, 76, 110))}
    analysis = compared(variants, search=Search(goal="speed"))
    assert analysis.recommendation.next_step == "refine" and f"{FAST} is 1.34×" in analysis.recommendation.text
    assert not [text for text in every_form(analysis) if "Plain PyTorch is best" in text or "s choice" in text]


@pytest.mark.parametrize("check", [None, Check(failure="The reference ran out of memory.")])
def test_a_check_that_broke_is_no_reason_to_stay_with_pytorch(compared, check):
    verdicts = {FAST: "unchecked"}
    advised = compared({"eager": ran(100), FAST: ran(50, check=check)}, verdicts).recommendation
    assert advised.variant == FAST and "check_every=100" in advised.paste and "unchecked" in advised.text
    undecided = compared({"eager": ran(100), FAST: ran((70, 95, 130), check=check)}, verdicts).recommendation
    assert "measure more" in undecided.text
    beside = compared({"eager": ran(100), "ort": ran(80), FAST: ran(40, check=check)}, verdicts).recommendation
    assert beside.variant == "ort" and f"{FAST} may do better: it is 2.00× as fast as ort" in beside.text


@pytest.mark.parametrize(
    ("status", "advice"), [("timed_out", "Run again with a longer"), ("cancelled", "Run it again")]
)
def test_a_variant_that_ran_out_of_time_has_not_lost(compared, status, advice):
    analysis = compared({"eager": ran(100), "ort": ran(130), FAST: broke("No answer.", status)}, state="cancelled")
    assert analysis.recommendation.text.startswith(advice)

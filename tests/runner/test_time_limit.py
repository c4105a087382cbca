"""`--time-limit` ends a comparison with what it has. The tests move the deadline, rather than race the clock."""

import pytest

from tests.runner.helpers import said, workers
from workbench.runner import Watch, plan

pytestmark = pytest.mark.usefixtures("without_profiles")


def ending_at(activity):
    def on_progress(progress):
        if progress.activity.startswith(activity):
            watch.cancel.deadline = 0.0

    watch = Watch(on_progress=on_progress)
    return watch


def test_during_timing_it_keeps_the_verdicts(compare):
    result = compare(":ordinary", budget=0.5, time_limit=3600, watch=ending_at("Timing: series 3"))
    ort = result.variants[1]
    assert (result.record.state, ort.status, ort.parity.verdict, ort.timing.processes) == ("complete", "ok", "match", 2)
    assert "The time limit of 3600 s ended this comparison early" in said(result)
    assert not workers()


def test_before_the_check_it_gives_no_verdict_and_says_why(compare):
    ort = compare(":ordinary", time_limit=3600, watch=ending_at("Checking")).variants[1]
    assert (ort.status, ort.parity.verdict, ort.speedup) == ("cancelled", "unchecked", None)
    assert "time limit of 3600 s" in ort.message


def test_it_ends_a_model_that_hangs(compare):
    assert compare(":hangs", "ort", time_limit=1, timeout=500).variants[0].status == "cancelled"


def test_a_dear_set_up_with_long_steps_is_made_once(compare, monkeypatch):
    for name in ("DEAR_LAUNCH_S", "DEAR_SHARE", "SHORT_STEP_S"):
        monkeypatch.setattr(plan, name, 0.0)
    monkeypatch.setattr("workbench.results.analysis.timing.SHORT_STEP_S", 0.0)
    ort = compare(":ordinary", budget=0.3).variants[1]
    assert ort.timing.processes == 1
    assert ort.speedup.high / ort.speedup.ratio > 1.05

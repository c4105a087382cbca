import pytest

from workbench.experiment.search import Search
from workbench.experiment.spec import Variant
from workbench.runner import plan
from workbench.runner.tuning.searcher import Trial, beats, ranked


def test_a_turn_is_one_long_step_or_many_short_ones_behind_a_lead_in():
    assert plan.pace([0.6, 0.5], 20) == plan.Pace(lead_in=0, timed=1)
    assert plan.pace([0.008, 0.012], 20) == plan.Pace(lead_in=5, timed=12)
    assert plan.pace([0.001, 0.001], 0.2) == plan.Pace(lead_in=5, timed=5)


@pytest.mark.parametrize(("left", "fitted"), [(100, (9, 12)), (10, (5, 5)), (3, (1, 2)), (1, (0, 1))])
def test_the_last_turn_ends_at_the_last_step_and_still_times_one(left, fitted):
    assert plan.Pace(9, 12).within(left) == plan.Pace(*fitted)


@pytest.mark.parametrize(
    ("step_s", "budget_s", "launch_s", "count"),
    [
        (0.6, 20, 8.0, 3),  # Long steps: few processes, many rounds.
        (0.6, 60, 3.0, 13),
        (0.02, 20, 0.5, 25),
        (0.02, 20, 30.0, 5),  # Short steps need five, whatever they cost.
        (30.0, 20, 90.0, 2),  # An interval needs two, whatever the budget.
    ],
)
def test_there_are_more_series_where_they_are_cheap(step_s, budget_s, launch_s, count):
    assert plan.series_count([step_s] * 2, budget_s, launch_s) == count


@pytest.mark.parametrize(("launch_s", "rounds"), [(35.0, 4), (12.0, 2), (1.0, 1)])
def test_a_series_that_was_slow_to_start_takes_enough_rounds_for_an_interval(launch_s, rounds):
    assert plan.least_rounds([3.6, 1.0], launch_s) == rounds


def trial(step_ms, peak_bytes):
    return Trial(Variant(name=f"{step_ms} ms, {peak_bytes} B", backend="ort"), step_ms, peak_bytes)


@pytest.mark.parametrize(
    ("search", "challenger", "wins"),
    [
        (Search(goal="speed"), trial(96, 5000), True),
        (Search(goal="speed"), trial(98, 10), False),
        (Search(goal="speed", memory_cap_bytes=1200), trial(10, 1201), False),
        (Search(goal="speed", memory_cap_bytes=900), trial(500, 950), True),
        (Search(goal="memory"), trial(500, 960), True),
        (Search(goal="memory"), trial(100, 980), False),
        (Search(goal="memory"), trial(90, 1005), True),
        (Search(goal="memory"), trial(50, 1020), False),
    ],
)
def test_a_candidate_must_clearly_beat_the_leader_within_the_cap(search, challenger, wins):
    assert beats(search, challenger, trial(100, 1000)) == wins


def test_the_leader_comes_first_and_what_is_over_the_cap_last():
    leader, close, slow, large = trial(100, 900), trial(99, 950), trial(150, 500), trial(10, 2000)
    trials = [large, slow, leader, close]
    assert ranked(Search(goal="speed", memory_cap_bytes=1000), trials) == [leader, close, slow, large]
    assert ranked(Search(goal="memory"), trials) == [slow, leader, close, large]

import numpy as np
import pytest

from tests.analysis.records import noisy_series, series
from workbench.results.analysis.timing import Rounds, warm_up_of


def simulate(rng, ratio, most=12, **noise):
    """A comparison as the runner conducts it, early stop included."""
    variants = [[], []]
    while len(variants[0]) < most and not Rounds(variants).is_settled():
        variants[0].append(noisy_series(rng, 100, **noise))
        variants[1].append(noisy_series(rng, 100 / ratio, **noise))
    return Rounds(variants)


def test_exact_times_give_exact_figures():
    rounds = Rounds([[series([40] * 6)] * 3, [series([10] * 6)] * 3])
    timing, speedup = rounds.timing(1), rounds.speedup(1)
    assert (timing.step_ms, timing.samples_per_s) == pytest.approx((10, 800))
    assert (timing.forward_ms, timing.backward_ms, timing.optimizer_ms) == pytest.approx((3, 5, 2))
    assert (timing.steps, timing.processes, timing.warm_up_steps) == (18, 3, 2)
    assert (speedup.ratio, speedup.verdict) == (pytest.approx(4), "faster")


def test_a_bias_in_each_process_raises_few_false_alarms():
    rng = np.random.default_rng(0)
    speedups = [simulate(rng, 1.0, bias=0.05, noise=0.01).speedup(1) for _ in range(150)]
    assert sum(speedup.verdict in ("faster", "slower") for speedup in speedups) <= 4
    assert sum(speedup.low <= 1 <= speedup.high for speedup in speedups) >= 145


def test_a_tenth_slower_is_found_and_a_clear_result_stops_early():
    rng = np.random.default_rng(1)
    assert sum(simulate(rng, 1 / 1.1).speedup(1).verdict == "slower" for _ in range(40)) >= 38
    assert np.median([len(simulate(rng, 2)) for _ in range(20)]) <= 4


def test_same_needs_a_narrow_interval_and_inconclusive_names_a_budget():
    rng = np.random.default_rng(2)
    assert simulate(rng, 1.0, bias=0.005, noise=0.01).speedup(1).verdict == "same"
    rough = simulate(rng, 1.0, most=4, bias=0.1).speedup(1)
    assert rough.verdict == "inconclusive"
    assert rough.budget_to_settle_s > 8  # What it had.


def test_the_ratio_is_the_quotient_of_the_step_times():
    rounds = simulate(np.random.default_rng(3), 1.3)
    assert rounds.speedup(1).ratio == pytest.approx(rounds.timing(0).step_ms / rounds.timing(1).step_ms)


def test_warm_up_is_left_out_however_it_falls():
    for start in ([90, 50, 20], [30] * 7):
        slow = series(start + [10] * 8)
        assert warm_up_of(slow) == (2 + len(start), 10)
        assert Rounds([[slow] * 2]).timing(0).step_ms == pytest.approx(10)


def test_a_burst_is_dropped_but_a_cost_that_recurs_counts():
    even, struck = series([10] * 12), series([10] * 8 + [70] + [10] * 3)
    assert Rounds([[even] * 5, [even] * 4 + [struck]]).speedup(1).ratio == pytest.approx(1)
    assert Rounds([[even] * 5, [struck] * 5]).speedup(1).ratio == pytest.approx(10 / 15)


def test_a_heavy_batch_counts_for_both():
    rounds = Rounds([[series([10, 10, 10, 10, 70, 10])] * 3, [series([5, 5, 5, 5, 35, 5])] * 3])
    assert (rounds.timing(0).step_ms, rounds.timing(1).step_ms) == pytest.approx((20, 10))


def test_one_process_gives_no_interval():
    rounds = Rounds([[series([10] * 5)], [series([5] * 5)]])
    assert rounds.speedup(1) is None
    assert rounds.timing(0).step_low_ms is None


def long_steps(rng, count, rounds, bias):
    return [[noisy_series(rng, 600, rounds, bias, noise=0.083, bursts=0) for _ in range(count)] for _ in range(2)]


def test_with_long_steps_few_processes_give_a_narrow_interval_that_still_holds():
    rng = np.random.default_rng(4)
    samples = [long_steps(rng, 4, 12, bias=0.015) for _ in range(100)]
    pooled, by_series = ([Rounds(each, pooled).speedup(1) for each in samples] for pooled in (True, False))
    assert sum(speedup.low <= 1 <= speedup.high for speedup in pooled) >= 97
    widths = [np.median([np.log(speedup.high / speedup.low) for speedup in found]) for found in (pooled, by_series)]
    assert widths[0] < 0.65 * widths[1]


def test_the_interval_widens_where_processes_differ():
    rng = np.random.default_rng(5)
    found = [Rounds(long_steps(rng, 6, 8, bias=0.1)) for _ in range(100)]
    assert sum(rounds.speedup(1).low <= 1 <= rounds.speedup(1).high for rounds in found) >= 95


def test_refining_until_something_shows_raises_few_false_alarms():
    rng = np.random.default_rng(6)
    alarms = 0
    for _ in range(100):
        variants = [[noisy_series(rng, 10, rounds=2, bias=0.1) for _ in range(50)] for _ in range(2)]
        looks = (Rounds([each[: 5 + 5 * n] for each in variants], refinements=n).speedup(1) for n in range(10))
        alarms += any(not look.low <= 1 <= look.high for look in looks)
    assert alarms <= 3
    first, ninth = (Rounds(variants, refinements=n).speedup(1) for n in (0, 9))
    assert ninth.low < first.low < first.high < ninth.high


def test_pairs_are_quotients_of_the_ratios_to_the_baseline():
    rounds = Rounds([[series([ms] * 4)] * 3 for ms in (40, 20, 25)])
    assert (rounds.speedup(2, 1).ratio, rounds.speedup(2, 1).verdict) == (pytest.approx(0.8), "slower")


def test_a_lone_series_settles_a_clear_gain_only_where_it_was_planned_alone():
    rng = np.random.default_rng(0)
    clear, close = ([[noisy_series(rng, ms, bursts=0)] for ms in (400, other)] for other in (200, 390))
    assert Rounds(clear, least_series=1).is_settled()
    assert not Rounds(clear).is_settled() and not Rounds(close, least_series=1).is_settled()


def test_two_timings_that_disagree_ask_for_a_few_times_as_many():
    speedup = Rounds([[series([20_000]), series([30_000])], [series([30_000]), series([20_000])]], False).speedup(1)
    assert (speedup.verdict, speedup.budget_to_settle_s) == ("inconclusive", 400)

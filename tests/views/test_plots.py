import math

import pytest

from tests.views import comparisons as made
from workbench.experiment.samples import Curve
from workbench.runner.progress import Progress, VariantProgress
from workbench.ui.views import plots
from workbench.ui.views.palette import COLOURS
from workbench.ui.views.plots.style import literal, wrapped

RANKINGS = [
    plots.throughput,
    plots.step_times,
    plots.step_split,
    plots.memory_peaks,
    plots.memory_timeline,
    plots.speed_against_memory,
    plots.operator_families,
    plots.loss_by_time,
]
ALL = [*RANKINGS, plots.loss_by_step]


def test_throughput_draws_samples_a_second_with_their_interval(analysis):
    bars = plots.throughput(analysis).data
    assert [bar.x[0] for bar in bars] == pytest.approx([800, 1600, 1000])
    alone = made.failed(made.failed(analysis, 1), 2)
    (bar,), timing = plots.throughput(alone).data, alone.variants[0].timing
    assert bar.x[0] + bar.error_x.array[0] == pytest.approx(8000 / timing.step_low_ms)
    assert bar.x[0] - bar.error_x.arrayminus[0] == pytest.approx(8000 / timing.step_high_ms)


def test_the_phases_add_up_to_the_step(analysis):
    eager = [bar.x[0] for bar in plots.step_split(analysis).data if bar.y == (0,)]
    assert eager == pytest.approx([3, 6, 1])


def test_the_parts_of_a_peak_add_up_to_it(analysis):
    mib = sum(bar.x[0] for bar in plots.memory_peaks(analysis).data if bar.y == (1,))
    assert mib * made.MIB == pytest.approx(analysis.variants[1].memory.peak_bytes)


@pytest.mark.parametrize("draw", ALL)
def test_a_variant_keeps_its_colour_when_another_is_missing(analysis, draw):
    drawn = draw(made.failed(analysis, 1)).to_json()
    assert [colour in drawn for colour in COLOURS[:3]] == [True, False, True]


@pytest.mark.parametrize("spoil", [made.mismatched, made.fell_back])
@pytest.mark.parametrize("draw", RANKINGS)
def test_the_fastest_variant_is_not_ranked_if_it_ran_something_else(analysis, draw, spoil):
    assert COLOURS[1] in draw(analysis).to_json()
    assert COLOURS[1] not in draw(spoil(analysis, 1)).to_json()


def test_a_mismatch_is_named_in_its_row_and_on_its_loss_curve(analysis):
    analysis = made.mismatched(analysis, 1)
    assert any("mismatch" in note.text and note.y == 1 for note in plots.throughput(analysis).layout.annotations)
    assert "mismatch" in plots.loss_by_step(analysis).data[1].name


@pytest.mark.parametrize("draw", [*ALL, plots.frontier])
def test_without_data_there_is_no_figure(analysis, draw):
    for index in range(3):
        analysis = made.failed(analysis, index)
    assert draw(analysis) is None


def test_a_long_run_is_thinned_but_keeps_its_spike_and_its_ends(analysis):
    losses = [1 / (1 + step) for step in range(200_000)]
    losses[123_457], losses[150_000] = 9.0, math.nan
    analysis = made.with_measured(analysis, 0, curve=Curve(losses=losses, step_ms=[10.0] * len(losses)))
    by_step, by_time = plots.loss_by_step(analysis).data[0], plots.loss_by_time(analysis).data[0]
    points = dict(zip(by_step.x, by_step.y, strict=True))
    assert len(points) <= 600
    assert (points[0], points[123_457], points[150_000], by_step.x[-1]) == (1, 9, None, 199_999)
    assert by_time.x[-1] == pytest.approx(1999.99 + analysis.record.variants[0].first_step_s)
    assert len(plots.step_times(made.timed(analysis, 10, 5, 8, steps=500)).data[0].x) <= 201


def test_labels_are_not_plotly_markup():
    assert literal("<b>%{x}</b> $a$ &") == "&lt;b&gt;%&#123;x}&lt;/b&gt; &#36;a&#36; &amp;"


def test_long_names_fold_between_switches_and_end_somewhere():
    assert (
        wrapped("ort:use_static_shape=true,allow_spinning=false")
        == "ort:use_static_shape=true,<br>allow_spinning=false"
    )
    assert len(wrapped("x" * 4000)) < 140


def test_the_frontier_leaves_out_beaten_and_mismatched_candidates(analysis):
    analysis = made.tuned(analysis)
    traces = {trace.name: trace for trace in plots.frontier(analysis).data}
    assert list(zip(traces["frontier"].x, traces["frontier"].y, strict=True)) == [(300, 125), (500, 200)]
    assert 100 not in traces["candidate"].x
    assert [name for name, trace in traces.items() if trace.marker.symbol == "star"] == ["<b>B</b> ort (best)"]


def test_a_sweep_leaves_gaps_where_a_value_gave_no_valid_result(analysis):
    points = [(8, analysis), (16, made.mismatched(made.timed(analysis, 20, 5, 8), 1)), (32, None)]
    figure = plots.sweep_curve("batch_size", points)
    rates = [[y and round(y) for y in trace.y] for trace in figure.data if trace.yaxis == "y2"]
    assert rates == [[800, 400, None], [1600, None, None], [1000, 1000, None]]
    assert [note.text for note in figure.layout.annotations] == ["<i>B: mismatch</i>", "<i>did not fit</i>"]
    assert plots.sweep_curve("batch_size", [(8, None)]) is None


def test_live_figures_appear_once_there_is_something_to_draw():
    waiting = Progress("Starting", (VariantProgress("eager"), VariantProgress("ort")))
    assert plots.live_loss(waiting) is None and plots.live_throughput(waiting) is None
    running = Progress("Timing", (VariantProgress("eager"), VariantProgress("ort", "timing", (2.0, 1.0), 50.0)))
    (curve,), (bar,) = plots.live_loss(running).data, plots.live_throughput(running).data
    assert (curve.y, curve.line.color, bar.x) == ((2, 1), COLOURS[1], (50,))

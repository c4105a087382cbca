"""How a result reads in the terminal, on a page and in a report."""

import pytest

from tests.analysis.outcomes import CALM, FAST, SAFE, every_form, printed, ran, said
from tests.analysis.records import series
from workbench.experiment.observations import OrtReport
from workbench.experiment.samples import Curve
from workbench.results.analysis.schema import Parity
from workbench.runner import Progress, VariantProgress
from workbench.ui.views import plots, scores, sections
from workbench.ui.views.export import report_text
from workbench.ui.views.terminal_progress import live_progress

BRANCH = Parity(verdict="mismatch", reason="The loss differed.", causes=("/my code/m.py:12 (`if x.sum():`): a branch",))


def test_every_ratio_is_a_speed(compared):
    analysis = compared({"eager": ran(100), "ort": ran(130), CALM: ran(169)})
    assert analysis.headline == f"ort 0.77×, slower; {CALM} 0.59×, slower"
    assert "ort is only 0.77× as fast as eager" in said(analysis)
    for text in (*every_form(analysis)[:-1], printed(analysis, everything=True)):
        assert "0.77×" in text and "1.30×" not in text and "1.69×" not in text


def test_the_loss_curve_starts_after_the_set_up_that_the_table_gives(compared):
    analysis = compared({"ort": ran(100, first_step_s=3.1, curve=Curve(losses=(2, 1), step_ms=(400, 100)))})
    assert analysis.variants[0].setup_s == pytest.approx(3)
    assert plots.loss_by_time(analysis).data[0].x == (3.1, 3.2)


def test_a_running_comparison_shows_each_figure_as_it_lands(compared, capsys):
    def so_far(steps, verdict):
        timed = {name: ran(ms, status="cancelled") for name, ms in (("eager", 100), ("ort", 50))}
        if steps:
            timed = {
                n: v.model_copy(update={"series": (series([v.series[0].turns[0].step_ms[0]]),)})
                for n, v in timed.items()
            }
        analysis = compared(timed, {"eager": "unchecked", "ort": verdict}, state="running")
        return Progress("Timing", (VariantProgress("eager"), VariantProgress("ort")), analysis=analysis)

    expected = [
        (True, "unchecked", "about 2.0× the speed, provisional, unchecked (a few steps, no interval yet)"),
        (False, "match", "2.00×, faster (99% interval"),
        (False, "mismatch", "mismatch (A reason.)"),
    ]
    with live_progress() as show:
        for few, verdict, line in expected:
            show(progress := so_far(few, verdict))
            assert f"ort: {line}" in capsys.readouterr().err
            page = sections.progress(progress)
            assert ("99%" in page, "provisional" in page, "mismatch" in page) == (
                verdict == "match",
                few,
                verdict == "mismatch",
            )


def test_a_mismatch_leads_with_its_line_even_where_more_timing_is_advised(compared):
    analysis = compared({"eager": ran(100), SAFE: ran((70, 95, 130)), "ort": ran(50)}, {"ort": BRANCH})
    assert analysis.recommendation.next_step == "refine" and analysis.headline.startswith("ort mismatch at m.py:12;")
    assert analysis.recommendation.text.startswith("Do not use ort: it does not train the same model as PyTorch. /my")
    for text in every_form(analysis):
        assert text.index("m.py:12") < text.index("measure more")
    assert analysis.recommendation.warning.endswith(f"`recipe=safe` cures it: {SAFE} trains correctly.")
    assert "m.py:12" in sections.summary(analysis)
    assert scores.training(scores.Measured(analysis, 2)).note.startswith("m.py:12")


def test_a_report_names_no_command_that_needs_this_store(compared):
    analysis = compared({"eager": ran(100), "ort": ran((70, 95, 130))})
    assert "ort-workbench refine" in printed(analysis)
    for name in ("r.md", "r.html"):
        assert "Not settled yet" in (text := report_text(analysis, name)) and "workbench refine" not in text


def test_five_findings_are_shown_with_the_reason_among_them_and_the_rest_is_folded(compared):
    skipping = ran(40, ort=OrtReport(skipped_share=0.45))
    variants = {"eager": ran(100), "ort": ran(80, 900), CALM: ran(70), FAST: skipping}
    analysis = compared(variants, notes=tuple(f"Note {number}." for number in range(7)))
    shown = [finding.text for finding in analysis.findings if not finding.folded]
    assert len(shown) == 5 and any(f"{FAST} saves time in" in text and "skips 45%" in text for text in shown)
    assert not [text for text in shown if "a step." in text or "trained the same" in text]
    before, _, folded = sections.grounds(analysis).partition("<details>")
    assert before.count("<li") == 5 and "Note 6." in folded and "torch_fallback" not in before
    assert "Note 6." not in printed(analysis) and "Note 6." in printed(analysis, everything=True)
    assert len(printed(analysis).splitlines()) < 35


def test_drift_that_cancels_in_the_ratio_is_not_shown_beside_it(compared):
    analysis = compared({"eager": ran((1000, 2000, 3000)), "ort": ran((500, 1000, 1500))})
    timing = analysis.variants[1].timing
    assert analysis.variants[1].speedup.verdict == "faster" and timing.step_high_ms > 10 * timing.step_low_ms
    assert sections.summary(analysis).count("interval") == 1
    assert max(bar.error_x.array[0] / bar.x[0] for bar in plots.throughput(analysis).data) < 0.05


def test_a_terminal_that_cannot_redraw_still_gives_the_stage_and_the_time_left(capsys):
    with live_progress() as show:
        show(Progress("Timing", seconds_left=130))
    assert capsys.readouterr().err == "Timing (up to about 2 min left)\n"

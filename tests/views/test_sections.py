import shlex
import time
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from tests.views import comparisons as made
from tests.views.reading import Page
from workbench import words
from workbench.errors import InputError
from workbench.results.analysis import Analysis
from workbench.results.store import Folder, Store
from workbench.runner.progress import Progress, VariantProgress
from workbench.ui.cli import app
from workbench.ui.views import facts, sections, side_by_side
from workbench.ui.views.graph_choices import telling_pairs

OF_A_COMPARISON = sorted(
    set(sections.__all__) - {"CSS", "advice", "findings", "graph_diff", "notice", "progress", "swept"}
)


def everything(analysis):
    return "".join(getattr(sections, name)(analysis) for name in OF_A_COMPARISON)


def test_the_findings_are_all_there_and_in_order(analysis):
    text = Page(sections.grounds(analysis)).text
    places = [text.index(f.text.replace("`", "")) for f in sorted(analysis.findings, key=lambda f: f.folded)]
    assert places == sorted(places)
    assert "Results ort is 2.00× as fast as eager" in text


def test_only_a_win_opens_in_green(analysis):
    assert "ow-lead ow-good" in sections.recommendation(analysis)
    assert "ow-good" not in sections.recommendation(made.timed(analysis, 10, 20, 30))
    assert "ow-lead ow-bad" in sections.recommendation(made.mismatched(made.mismatched(analysis, 1), 2))


def test_the_table_gives_each_figure_with_its_unit(analysis):
    rows = Page(sections.grounds(analysis)).rows
    assert rows["Samples a second"] == ["800", "1,600", "1,000"]
    assert rows["Speed-up"][1].startswith("2.00× faster 99% interval")
    assert rows["Step time"][2].startswith("8.00 ms")
    assert rows["Peak memory"] == [words.size(variant.memory.peak_bytes) for variant in analysis.variants]
    assert "Status" not in rows and "Tokens a second" not in rows


def test_the_table_shows_the_switches_that_differ_and_where_their_values_came_from(analysis):
    rows = Page(sections.grounds(analysis)).rows
    assert [name for name in rows if "_" in name and ":" not in name] == [
        "memory_optimization_level",
        "recompute_probe_config",
    ]
    effect = analysis.variants[2].switches["memory_optimization_level"]
    assert rows["memory_optimization_level"] == ["–", "0 (default)", f"1 applied {effect.reason}"]
    assert rows["recompute_probe_config"][2] == "1:1 follows from memory_optimization_level"


def test_the_table_shows_what_a_recipe_set_on_this_device(analysis):
    fast = made.with_variant(made.with_experiment(analysis, device="cpu"), 2, switches={"recipe": "fast"})
    rows = Page(sections.grounds(fast)).rows
    assert rows["fused_attention"] == ["false (default)", "false (default)", "true follows from recipe"]
    assert "aten_sdpa_fallback" not in rows


def test_a_stored_comparison_outlives_its_files_and_its_switches(analysis, tmp_path):
    switches = {"json_config_path": str(tmp_path / "gone.json"), "since_removed": 3}
    analysis = made.with_variant(analysis, 1, switches=switches)
    page = Page(everything(Analysis(analysis.record, Folder(tmp_path))))
    assert page.rows["since_removed"][1].startswith("3 unknown")
    assert page.rows["memory_optimization_level"][1] == "the default, unless its JSON file sets it"


def test_a_failed_variant_explains_itself_above_the_table(analysis):
    html = sections.grounds(made.failed(analysis, 1, "No kernel for Foo."))
    assert Page(html).rows["Status"] == ["ok", "failed", "ok"] and "No kernel for Foo." in html.partition("<table")[0]


@pytest.mark.parametrize("spoil", [made.mismatched, made.fell_back])
def test_a_variant_that_ran_something_else_gets_no_speed_up_and_no_bar(analysis, spoil):
    html = sections.summary(spoil(analysis, 1))
    assert "2.00×" not in html and '<td style="--ow-c: #e69f00"' not in html
    assert '<td style="--ow-c: #e69f00"' in sections.summary(analysis)
    assert Page(html).rows["Step time"][1] == "5.00 ms not comparable"


def test_parity_sets_the_error_beside_the_tolerance(analysis):
    analysis = made.failed(made.mismatched(analysis, 1), 2)
    worst = analysis.variants[1].parity.gradients[0]
    row = Page(sections.parity(analysis)).rows[worst.name]
    assert row == [f"{worst.error:.1e}", f"{worst.tolerance:.1e}", "beyond", str(worst.step)]


def test_operator_counts_say_what_changed(analysis):
    plain, recomputing = (measured.graphs["execution"].operators for measured in analysis.record.variants[1:])
    name = next(name for name in plain if recomputing.get(name, 0) > plain[name])
    expected = [f"{plain[name]}", f"{recomputing[name]} +{recomputing[name] - plain[name]}"]
    assert Page(sections.graphs(analysis)).rows[name] == expected


def test_the_telling_diffs_are_the_switch_and_then_the_fusions(analysis):
    pairs = [(before.label, after.label) for before, after in telling_pairs(analysis)]
    assert pairs == [("ort · execution", f"{made.RECOMPUTING} · execution"), ("ort · exported", "ort · pre_grad")]


def test_a_missing_graph_is_a_message(tmp_path):
    assert "gone.onnx" in Page(sections.graph_diff(tmp_path / "gone.onnx", tmp_path / "gone.onnx", "a", "b")).text


def test_candidates_name_the_winner_and_hide_the_figures_of_a_mismatch(analysis):
    assert sections.candidates(analysis) == ""
    rows = Page(sections.candidates(made.tuned(analysis))).rows
    assert rows["ort"] == ["5.00 ms", "500 MiB", "best"]
    assert rows[made.RECOMPUTING][2] == "on the frontier"
    assert rows["ort:use_static_shape=true"] == ["–", "–", "mismatch"]


def test_a_flooded_log_shows_its_start_and_its_end(analysis, tmp_path):
    folder = Folder(tmp_path)
    folder.variant(1).mkdir(parents=True)
    folder.log(1).write_bytes(b"\x1b[31mfirst <b>\xff\n" + b"noise\n" * 500_000 + b"last")
    html = sections.logs(Analysis(analysis.record, folder))
    text = Page(html).text
    assert len(html) < 45_000 and "first <b>" in text and "[31m" not in text and text.endswith("last")


def test_users_text_stays_text(analysis):
    analysis = made.hostile(analysis)
    progress = Progress(made.HOSTILE, (VariantProgress(made.HOSTILE, made.HOSTILE),))
    for html in (
        everything(analysis),
        sections.progress(progress),
        side_by_side.side_by_side([(analysis, 1), (analysis, 2)]),
    ):
        page = Page(html)
        assert made.HOSTILE in page.text
        assert not page.tags & {"script", "img"} and "onerror" not in page.attributes and "<b>bold" not in html


def test_a_comparison_that_never_got_going_still_has_a_page(analysis):
    unstarted = type(analysis.record.variants[0])()
    analysis = made.with_record(analysis, variants=(unstarted,) * 3, workload=None, state="interrupted")
    assert "The comparison was interrupted" in Page(everything(analysis)).text


def test_progress_shows_each_variant_and_the_time_left():
    variants = (VariantProgress("ort", "timing", (2.0, 1.5), 1234.0),)
    page = Page(sections.progress(Progress("Timing", variants, fraction=0.5, seconds_left=600)))
    assert page.rows["Aort"] == ["–", "–", "timing", "1.5 at step 1", "1,234"] and "about 10 min left" in page.text


def test_variants_of_different_comparisons_get_a_warning_and_no_speed_up(analysis):
    environment = analysis.record.environment.model_copy(update={"cpu": "Other", "cores": 64})
    other = made.with_experiment(made.with_record(analysis, id="other", environment=environment), precision="bf16")
    page = Page(side_by_side.side_by_side([(analysis, 0), (other, 1)]))
    assert "not timed together" in page.text and "×" not in page.text
    assert page.rows["Precision"] == ["fp32", "bf16"] and page.rows["CPU"][1] == "Other, 64 cores"
    assert "Seed" not in page.rows


def test_variants_of_one_comparison_get_a_speed_up_against_the_first_of_them(analysis):
    page = Page(side_by_side.side_by_side([(analysis, 2), (analysis, 1)]))  # Steps of 8 ms and of 5 ms.
    assert "not timed together" not in page.text
    baseline, faster = page.rows["Speed-up"]
    assert baseline == "the baseline" and "1.60×" in faster and "against A" in faster
    assert "×" not in Page(side_by_side.side_by_side([(analysis, 2), (made.mismatched(analysis, 1), 1)])).text


def test_history_and_results_tell_the_time_in_this_machines_zone(analysis, monkeypatch):
    noon = datetime(2030, 1, 2, 12, tzinfo=UTC)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        said = facts.when(noon), facts.stamp(made.with_record(analysis, created=noon))
    time.tzset()
    assert all(text.startswith("2030-01-02 21:00 JST") for text in said)


def test_eight_variants_stand_in_one_table(analysis):
    assert side_by_side.side_by_side([(analysis, 1)] * 8).count("<table") == 1
    with pytest.raises(InputError, match="At most 16"):
        side_by_side.side_by_side([(analysis, 1)] * 17)


def test_the_terminal_ranks_the_switches_and_gives_a_command_for_a_graphs_changes(analysis):
    id, run = made.with_each_switch(analysis, Store()).record.id, CliRunner().invoke
    lines = [" ".join(line.split()) for line in run(app, ["show", id]).stdout.splitlines()]
    alike = "recomputes 3 nodes; the same as memory_optimization_level=1"
    assert f"memory_optimization_level=2 0.91× 25% less {alike}" in lines
    assert "No effect, so not timed: torch_fallback=true." in lines and "tune" not in " ".join(lines)
    (command,) = (line.partition("ort-workbench")[2] for line in lines if "ort-workbench diff" in line)
    assert "recomputed" in run(app, shlex.split(command)).stdout

import csv
import json

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import workbench
from tests.views import comparisons as made
from tests.views.reading import Page
from workbench.errors import InputError
from workbench.experiment.samples import Curve
from workbench.inputs.reproduce import command
from workbench.results.store import Store
from workbench.ui.cli import app
from workbench.ui.comparison import Comparison
from workbench.ui.views.export import report_text, write_report


def as_github_shows(markdown):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


def test_json_is_what_the_command_prints(analysis, tmp_path):
    assert json.loads(Comparison(analysis).report(tmp_path / "r.JSON").read_text()) == analysis.to_dict()


def test_csv_and_the_data_frame_hold_the_same_numbers(analysis, tmp_path):
    with write_report(analysis, tmp_path / "r.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    frame = Comparison(analysis).to_dataframe()
    assert list(frame.columns) == list(rows[0])
    assert [float(row["step_ms"]) for row in rows] == list(frame.step_ms) == pytest.approx([10, 5, 8])
    assert (rows[0]["speedup"], float(rows[1]["speedup"])) == ("", pytest.approx(2))
    assert rows[2]["switches"] == "memory_optimization_level=1"


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_no_cell_becomes_a_formula(analysis, name):
    analysis = made.with_variant(analysis, 1, name=name)
    assert f'\r\n"\'{name}",' in report_text(analysis, "r.csv")
    assert Comparison(analysis).to_dataframe().name[1] == name


def test_a_negative_number_stays_a_number(analysis):
    analysis = made.with_measured(analysis, 0, curve=Curve(losses=(-1.5,), step_ms=(1,)))
    assert ",-1.5," in report_text(analysis, "r.csv")


def test_markdown_has_the_findings_the_table_and_the_command(analysis):
    page = as_github_shows(report_text(analysis, "r.md"))
    assert all(finding.text.replace("`", "") in page.text for finding in analysis.findings)
    assert page.rows["Samples a second"] == ["800", "1,600", "1,000"]
    assert " ".join(command(analysis.record.experiment).split()) in page.text


def test_markdown_keeps_users_text_as_text(analysis):
    page = as_github_shows(report_text(made.hostile(analysis), "r.md"))
    assert not page.tags & {"script", "img", "a", "b"}
    assert page.rows[""] == ["eager", made.HOSTILE, made.RECOMPUTING]


@pytest.mark.parametrize(
    "note", ["a\n\n# b <i>c</i>", "``<i>`x`", "\\`<i>`", "`a` <i>b</i> `c", "12. _a_ ~~b~~", "> a"]
)
def test_no_sentence_breaks_out_of_its_markdown_list(analysis, note):
    plain = as_github_shows(report_text(made.with_record(analysis, notes=("`plain`",)), "r.md"))
    assert as_github_shows(report_text(made.with_record(analysis, notes=(note,)), "r.md")).tags <= plain.tags


@pytest.mark.parametrize(
    ("name", "message"),
    [("r.pdf", r"End the name in \.html"), ("r", "End the name"), ("gone/r.md", "No such"), ("taken.md", "directory")],
)
def test_a_bad_path_is_refused_and_leaves_nothing_behind(analysis, tmp_path, name, message):
    (tmp_path / "taken.md").mkdir()
    with pytest.raises(InputError, match=message):
        write_report(analysis, tmp_path / name)
    assert [path.name for path in tmp_path.rglob("*")] == ["taken.md"]


def test_the_html_of_four_long_runs_is_under_8_mb(analysis):
    record = analysis.record
    analysis = made.with_experiment(analysis, variants=(*record.experiment.variants, record.experiment.variants[0]))
    analysis = made.timed(made.with_record(analysis, variants=(*record.variants, record.variants[0])), 9, 5, 8, 9)
    curve = Curve(losses=[1 + step % 97 / 101 for step in range(200_000)], step_ms=[1.2345] * 200_000)
    for index in range(4):
        analysis = made.with_measured(analysis, index, curve=curve)
    assert len(report_text(analysis, "r.html").encode()) < 8_000_000


def test_the_rich_display_is_light_and_needs_no_script(analysis):
    html = Comparison(analysis)._repr_html_()
    page = Page(html)
    assert len(html) < 100_000 and "script" not in page.tags
    assert page.rows["Samples a second"] == ["800", "1,600", "1,000"]


@pytest.mark.browser
def test_the_html_report_draws_offline_keeps_text_as_text_and_fits_paper(analysis, page, tmp_path):
    report = write_report(made.hostile(made.tuned(analysis)), tmp_path / "report.html")
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(report.as_uri())

    assert page.locator("figure").count() == page.locator("figure:has(.cartesianlayer .trace)").count() == 10
    assert page.locator("#graph-diff svg").count() > 0
    assert page.title().startswith(made.HOSTILE)
    assert "</script><script>" in "".join(page.locator("#speed .annotation-text").all_text_contents())
    assert page.locator("main img, main script, .modebar-btn[data-title*='loud'], [data-title*='Share']").count() == 0
    assert page.evaluate("window.hacked") is None

    bar = page.locator("#speed figure .point path").nth(1)
    bar.hover(force=True)
    assert "<b>bold</b>" in page.locator(".hovertext").text_content()

    page.set_viewport_size({"width": 688, "height": 1000})  # A4 within its margins.
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert page.eval_on_selector_all("figure .main-svg", "all => all.every(svg => svg.clientWidth <= 688)")
    assert (requests, errors) == ([report.as_uri()], [])


def test_a_report_first_measures_the_evidence_that_is_missing(analysis, tmp_path):
    store, file = Store(), tmp_path / "r.json"
    record = made.stored_without_evidence(analysis, store)

    def activations(*flags):
        CliRunner().invoke(app, ["report", record.id, "-o", str(file), *flags], catch_exceptions=False)
        return json.loads(file.read_text())["variants"][0]["memory"]["activation_bytes"]

    assert activations("--as-is") is None and activations() > 0
    assert store.load(record.id).has_all_evidence

    store.save(record.model_copy(update={"environment": record.environment.model_copy(update={"cpu": "another"})}))
    assert "the machine has changed" in workbench.load(record.id).report(tmp_path / "r.md").read_text()

import re

import psutil
import pytest

from tests.web.driving import RUN_MS, cancel, choose, expect, go_to, press, unfold, upload, visit

pytestmark = pytest.mark.browser


def test_pick_a_model_toggle_a_switch_and_compare(app, page):
    visit(page, app.url)
    choose(page, "Size", "tiny")
    unfold(page, "Budget and training")
    page.get_by_label("Budget (s)").fill("1")
    page.get_by_role("checkbox", name="enable_label_sparse_optimizer").click()
    press(page, "Run comparison")

    expect(page.locator("#progress")).to_contain_text("ort:enable_label_sparse_optimizer=false")
    page.wait_for_url(re.compile("show=run-"))
    page.reload()
    expect(page.locator("#progress")).to_contain_text("Running bert-mlm")

    other = visit(page.context.new_page(), app.url)
    expect(other.get_by_role("link", name="Go to it")).to_be_visible()
    expect(other.locator("#variants .wb-chip")).to_have_count(0)
    press(other, "Add variant")
    expect(other.locator("#variants li")).to_have_count(3)
    other.close()

    page.locator("#progress .scatterlayer .trace").first.wait_for(state="attached", timeout=RUN_MS)
    page.locator("#results").wait_for(timeout=RUN_MS)
    record = app.store.load("latest")
    assert [variant.status for variant in record.variants] == ["ok", "ok"]
    assert record.experiment.variants[1].switches == {"enable_label_sparse_optimizer": False}
    assert (record.experiment.workload.size, record.experiment.budget_s) == ("tiny", 1)
    for row in ("Samples a second", "Peak memory", "enable_label_sparse_optimizer"):
        expect(page.locator("#verdict")).to_contain_text(row)
    expect(page.locator("#speed .gtitle").first).to_have_text("Throughput")
    expect(page.locator("#memory .barlayer .trace").first).to_be_attached()
    expect(page.locator("#loss .ow-plot").first.locator(".scatterlayer .trace")).to_have_count(2)
    expect(page.locator("#graphs")).to_contain_text("Operator counts")
    page.wait_for_url(re.compile(f"show={record.id}"))

    requests = []
    page.wait_for_timeout(1500)
    page.on("request", requests.append)
    page.wait_for_timeout(2500)
    assert not requests, "an idle page must not poll"
    assert not [
        part.path for part in psutil.Process(app.pid).memory_maps() if re.search("libtorch|onnxruntime", part.path)
    ]

    press(page.locator("#verdict"), "Measure more")
    expect(page.locator("#progress tbody tr").last).to_contain_text("match")
    assert cancel(page, app.store).id == record.id
    go_to(page, "Experiment")
    expect(page.locator("#variants li")).to_have_count(2)
    expect(page.get_by_role("checkbox", name="enable_label_sparse_optimizer")).not_to_be_checked()


def test_uploaded_data_asks_for_its_column_and_is_there_for_a_rerun(app, page, tmp_path):
    file = tmp_path / "my reviews.csv"
    file.write_text("title,blurb\n" + "".join(f"a short title {n},some more words on number {n}\n" for n in range(40)))
    visit(page, app.url)
    unfold(page, "Your own data")
    upload(page, "Upload data", file)
    expect(page.locator("#data-summary")).to_contain_text("Choose one with “Text column”")
    choose(page, "Text column", "blurb")
    expect(page.locator("#data-summary")).to_contain_text("40 texts from column 'blurb', of 6 to 6 words")

    press(page, "Run comparison")
    first = cancel(page, app.store)
    assert first.state == "cancelled"
    assert first.experiment.workload.text_column == "blurb"
    file.unlink()
    press(page.locator("#verdict"), "Rerun")
    page.wait_for_url(re.compile("show=run-"))
    second = cancel(page, app.store)
    assert second.id != first.id and second.experiment == first.experiment


def test_tune_checks_its_cap_and_searches(app, page):
    visit(page, app.url)
    choose(page, "Model", "mlp")
    choose(page, "Size", "tiny")
    unfold(page, "Find the best switches")
    page.get_by_label("Memory cap").fill("plenty")
    press(page, "Tune")
    expect(page.locator("#run-bar [role=alert]")).to_contain_text("plenty")

    page.get_by_label("Memory cap").fill("4GiB")
    page.get_by_label("Search time (s)").fill("1")
    page.get_by_role("radio", name="memory").check()
    press(page, "Tune")
    page.locator("#search .ow").wait_for(timeout=RUN_MS)
    search = app.store.load("latest").search
    assert (search.goal, search.memory_cap_bytes) == ("memory", 4 << 30)


def test_no_event_makes_the_browser_track_the_status_of_its_outputs(app, page):
    """Otherwise each poll refreshes hundreds of controls, and the browser takes half a core from the measurement."""
    events = visit(page, app.url).evaluate("gradio_config.dependencies.filter(event => event.backend_fn)")
    tracked = {
        output
        for event in events
        for output in (event["outputs"] if event["show_progress_on"] is None else event["show_progress_on"])
    }
    assert len(tracked) == 1, "only the graph diff shows that it is being computed"

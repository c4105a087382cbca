"""The Graphs screen, with the real Netron on the real graphs of a transformer."""

import json
import re
import shutil

import pytest

import workbench
from tests.stores import shared_store
from tests.web.driving import cancel, download, expect, go_to, press
from workbench.experiment.graph import RecomputePlan
from workbench.experiment.observations import STAGES, InPyTorch
from workbench.results.store import Store

pytestmark = pytest.mark.browser

RECOMPUTING, GUARDED = "ort:memory_optimization_level=1", "ort:capture=guarded"


@pytest.fixture
def bert(app, tmp_path_factory):
    """The id of a comparison of a tiny BERT, put in the app's store."""

    def fill():
        workbench.compare(
            "bert", ["eager", "ort", RECOMPUTING, GUARDED], size="tiny", steps=3, device="cpu", progress=False
        )

    store = Store(shared_store(tmp_path_factory.getbasetemp(), "web-graphs", fill))
    shutil.copytree(store.home / "comparisons", app.store.home / "comparisons", dirs_exist_ok=True)
    return store.find("latest")


def panes(page):
    return [page.frame_locator(f'iframe[title="Netron: {side}"]') for side in ("before", "after")]


def ringed(pane, kind, operator):
    """A node of the change that is chosen."""
    return pane.locator(f".node.{kind}:has(> .ring)").filter(has=pane.get_by_text(operator, exact=True)).first


def pick(page, side, label, start):
    """Choose the option whose text starts so, and wait for the screen to follow."""
    select = page.locator(f"#{side}").get_by_label(label, exact=True)
    select.select_option(select.locator("option", has_text=re.compile(f"^{start}")).first.get_attribute("value"))
    expect(page.locator("#graph-screen")).to_have_attribute("aria-busy", "false")


def test_changes_are_coloured_timed_and_walked_through(app, bert, page):
    page.set_viewport_size({"width": 1280, "height": 900})
    page.goto(f"{app.url}?screen=graphs&show={bert}")
    (before, after), current = panes(page), page.locator(".owx-change[aria-current=true]")
    expect(page.locator(".wb-questions [aria-pressed=true]")).to_have_text(
        "What did memory_optimization_level=1 change?"
    )
    expect(current).to_contain_text(re.compile(r"recomputed.*0 → [1-9]"))
    expect(after.locator(".node.added:has(> .ring)").first).to_be_attached()
    expect(before.locator(".ring.beside").first).to_be_attached()
    expect(before.locator(".marked")).to_have_count(0)
    press(page, "Next")
    expect(current).to_contain_text("Add and FusedMatMul are recomputed")
    expect(ringed(after, "added", "FusedMatMul")).to_be_in_viewport()
    page.get_by_label("Place").select_option(index=1)
    expect(ringed(after, "added", "FusedMatMul")).to_have_id(re.compile(r"layer\.1/"))
    press(page, "Previous")
    expect(page.locator(".owx-position")).to_contain_text("1 of")

    press(page, "What did ORT fuse?")
    expect(current).to_contain_text(re.compile(r"became one BiasGelu.*\d → [\d.]+ [µm]s"))
    expect(ringed(before, "removed", "Erf")).to_be_in_viewport()
    expect(ringed(after, "added", "BiasGelu")).to_be_in_viewport()
    fills = [
        ringed(*found).locator(".node-item path").first
        for found in ((before, "removed", "Erf"), (after, "added", "BiasGelu"))
    ]
    expect(fills[0]).to_have_css("fill", "rgb(194, 84, 10)")
    expect(fills[1]).to_have_css("fill", "rgb(26, 115, 196)")
    page.locator(".owx-change", has_text="became one ConcatTraining").first.click()
    expect(ringed(before, "removed", "Concat")).to_be_attached()
    expect(ringed(after, "added", "ConcatTraining")).to_be_in_viewport()
    assert page.evaluate("document.activeElement.tagName") != "IFRAME"

    # Find reaches what the excerpt leaves out.
    side, loss = page.locator(".owx-side").last, after.locator(".graph-node[id*='SoftmaxCrossEntropyLoss']")
    expect(loss).to_have_count(0)
    press(side, "Find")
    expect(after.locator("#search")).to_be_focused()
    page.keyboard.type("SoftmaxCrossEntropyLoss")
    after.locator(".sidebar-find-content li").last.click()
    expect(loss).to_be_in_viewport()
    page.keyboard.press("Escape")
    press(side, "Whole graph")
    expect(side).to_contain_text(re.compile(r"All \d{3} nodes"))
    added = int(re.search(r"(\d+) added", page.locator(".owx-counts").inner_text())[1])
    expect(after.locator(".node.added")).to_have_count(added)
    expect(ringed(after, "added", "ConcatTraining")).to_be_in_viewport()

    expect(after.locator("#sidebar")).to_have_css("background-color", "rgb(236, 236, 236)")
    page.evaluate("document.body.classList.add('dark')")  # What Gradio does for ?__theme=dark.
    expect(after.locator("#target")).to_have_css("background-color", "rgb(20, 25, 34)")
    expect(after.locator("#sidebar")).to_have_css("background-color", "rgb(45, 45, 45)")

    press(page, "What did capture=guarded change?")
    expect(page.locator(".owx-label").last).to_have_text(f"{GUARDED} · execution")
    page.locator(".owx-change", has_text="Unsqueeze").first.click()
    expect(current).to_contain_text(re.compile(r"[1-9][\d.]* → "))
    expect(before.locator(".node.removed:has(> .ring)").first).to_be_attached()
    press(page, "What does backward add?")
    expect(current).to_contain_text(re.compile(r"added in the backward pass.*0 → [1-9]"))
    expect(after.locator(".node.added:has(> .ring)").first).to_be_attached()


def test_back_and_reload_keep_graphs_captions_and_diff_together(app, stored, bert, page):
    newest = "29990101-000000-0001"
    shutil.copytree(app.store.folder(stored.failed).path, app.store.folder(newest).path)
    page.goto(f"{app.url}?screen=graphs")
    labels, (_, after) = page.locator(".owx-label"), panes(page)
    expect(page.locator("#graph-pickers")).to_contain_text(f"{newest} has no graphs")
    pick(page, "after", "Comparison", "bert")
    expect(labels).to_have_text(["ort · execution", f"{RECOMPUTING} · execution"])

    pick(page, "before", "Stage", "pre_grad")
    pick(page, "after", "Stage", "training")
    expect(page.locator(".owx-list")).to_contain_text("added in the backward pass")
    expect(after.locator(".node.added").first).to_be_attached()
    pick(page, "after", "Stage", "pre_grad")
    expect(page.locator(".owx-list")).to_contain_text("same structure")
    expect(after.locator(".node.added")).to_have_count(0)
    page.go_back()
    expect(labels).to_have_text(["ort · pre_grad", f"{RECOMPUTING} · training"])
    expect(page.locator("#after").get_by_label("Stage")).to_have_value(f"{bert}/2/training")
    expect(page.locator(".owx-list")).to_contain_text("added in the backward pass")
    expect(after.locator(".node.added").first).to_be_attached()
    press(page, "Next")
    page.reload()
    expect(labels).to_have_text(["ort · pre_grad", f"{RECOMPUTING} · training"])
    expect(page.locator(".owx-position")).to_contain_text("2 of")

    folder, files = app.store.folder(bert), page.locator("#graph-files tr").nth(1)
    for name, path in [*((stage, folder.graph(1, stage)) for stage in STAGES), ("Perfetto trace", folder.trace(1))]:
        assert download(page, files.get_by_role("link", name=name)).read_bytes() == path.read_bytes()

    pick(page, "before", "Comparison", "models.py")
    expect(page.locator("#graph-pickers")).to_contain_text("has no graphs")
    expect(page.locator("#netron")).to_be_hidden()
    pick(page, "before", "Comparison", "mlp")
    expect(labels.first).to_have_text(f"{stored.good} · ort · execution")
    go_to(page, "History")
    press(page.locator(f'[data-id="{stored.good}"]'), "Graphs")
    expect(page.locator("#plans")).to_contain_text("listed no plan")

    page.evaluate(f"workbench.go({{screen: 'graphs', show: '{bert}', variant: 1}})")
    expect(labels).to_have_text(["ort · post_processed", "ort · pre_grad"])
    press(page, "Run the ticked plans as a new variant")
    expect(page.get_by_text("Tick at least one plan")).to_be_visible()
    plan = page.locator("#plans").get_by_role("checkbox").first
    plan.click()
    ticked = plan.get_attribute("value")
    press(page, "Run the ticked plans as a new variant")
    variants = cancel(page, app.store).experiment.variants
    assert [variant.switches for variant in variants] == [{}, {}, {"recompute_plans": (ticked,)}]


def test_the_viewer_agrees_with_the_results_and_keeps_nothing_stale(app, stored, bert, page):
    page.set_viewport_size({"width": 1000, "height": 900})
    page.goto(f"{app.url}?before={stored.good}/1/exported&after={stored.good}/1/training&show={bert}")
    counted = page.locator("#graphs tr", has_text="post_processed").locator("td").first.inner_text().strip()
    press(page, "See the changes in Netron")
    expect(page.locator("#after")).to_have_attribute("data-address", re.compile(f"^{bert}/"))

    page.evaluate(f"workbench.go({{screen: 'graphs', show: '{bert}', variant: 1}})")
    (before, _), side = panes(page), page.locator(".owx-side").first
    expect(side).to_contain_text(re.compile(f"post_processed.*of {counted} nodes", re.S))
    ringed(before, "removed", "Erf").locator(".node-item").first.click()
    expect(before.locator("#sidebar")).to_have_css("opacity", "1")
    places, with_list = set(), set()
    for _ in range(6):
        press(page, "Next")
        places.add(tuple(page.get_by_role("button", name="Next").bounding_box().values()))
        with_list.add(page.get_by_label("Place").is_visible())
    assert len(places) == 1 and with_list == {True, False}
    expect(before.locator("#sidebar")).to_have_css("opacity", "0")

    press(side, "Find")
    expect(before.locator("#search")).to_be_focused()
    page.keyboard.type("encoder.layer.1.intermediate.intermediate_act_fn")
    expect(before.locator(".sidebar-find-content li", has_text="layer.1/").filter(has_text="Erf").first).to_be_visible()


def test_several_graphs_say_where_they_end_and_keep_the_times_that_fit(app, bert, page):
    record, trace = app.store.load(bert), app.store.folder(bert).trace(3)
    *others, guarded = record.variants
    end = InPyTorch(reason="it branches on a tensor", file="m.py", line=7)
    plan = RecomputePlan(id="Transpose", subgraph="Transpose", count=30, saved_bytes=480)
    report = guarded.ort.model_copy(update={"graph_count": 2, "in_pytorch": (end,)})
    guarded = guarded.model_copy(update={"ort": report, "recompute_plans": (plan,)})
    app.store.save(record.model_copy(update={"variants": (*others, guarded)}))
    events = json.loads(trace.read_text())["traceEvents"]
    trace.write_text(json.dumps({"traceEvents": [*events, {"dur": 5, "args": {"node": "graph2:/not/stored"}}]}))

    page.goto(f"{app.url}?screen=graphs&before={bert}/3/training&after={bert}/3/execution")
    expect(page.locator(".owx-ends")).to_contain_text(re.compile(r"runs 2 graphs.*m\.py:7 \(it branches on a tensor"))
    expect(page.locator(".owx-note").first).to_contain_text(re.compile(r"All nodes: – → \d"))
    expect(page.locator("#plans tr", has_text="Transpose")).to_contain_text("size unknown")

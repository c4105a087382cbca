import re
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graphs.building import diff, model, node, tangle, transformer
from workbench.ui.views.graph_layout import lay_out
from workbench.ui.views.graph_picture import diff_html


def drawn(html):
    return [re.findall(r'<text y="\d+">([^<]*)', svg) for svg in re.findall(r"<svg.*?</svg>", html, re.DOTALL)]


def test_a_region_is_drawn_once_with_its_neighbours_and_marks():
    html = diff_html(diff(transformer(4), transformer(4, fused=True)), "plain", "fused")
    assert drawn(html) == [
        ["MatMul", "− Div", "− Erf", "− Add", "− Mul", "− Mul", "Add"],
        ["MatMul", "+ Gelu", "Add"],
    ]
    assert "5 nodes became one Gelu, in each of 4 layers." in html
    assert "× 4" in html


def test_equal_graphs_say_so():
    html = diff_html(diff(transformer(1), transformer(1)), "a", "b")
    assert "same structure" in html
    assert not drawn(html)


def test_size_is_bounded():
    before, after = (model([node(f"{op}{i}", "x", f"/m{i}/out") for i in range(400)]) for op in ("Old", "New"))
    html = diff_html(diff(before, after), "a" * 10**5, "b", max_regions=5)
    assert html.count("<details") == 5
    assert "more changes are not shown" in html
    assert len(html) < 60_000


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.integers(1, 30), st.integers(0, 1000))
def test_boxes_never_overlap_and_edges_run_down(size, seed):
    nodes = tangle(size, seed).graph.node
    edges = {(int(name[1:]), i) for i, n in enumerate(nodes) for name in n.input if name.startswith("t")}
    widths = {i: 40.0 + 7 * (i % 9) for i in range(size)}
    boxes = lay_out(widths, edges).boxes
    assert all(boxes[source][1] < boxes[target][1] for source, target in edges)
    for a, b in combinations(boxes, 2):
        assert boxes[a][1] != boxes[b][1] or abs(boxes[a][0] - boxes[b][0]) >= (widths[a] + widths[b]) / 2


@pytest.mark.browser
def test_names_stay_text_and_the_picture_fits_a_narrow_page(page):
    markup = '"><u id=x>'
    before = model([node(markup, markup, "y", name=f"/{markup}/n", mode=markup)])
    after = model([node(markup, markup, "y", name=f"/{markup}/n", mode="plain")])
    page.set_viewport_size({"width": 800, "height": 600})
    page.set_content(
        diff_html(diff(before, after), markup, markup) + diff_html(diff(tangle(60, 1), tangle(60, 2)), "a", "b")
    )
    assert page.locator("u, script").count() == 0
    assert markup in page.locator(".owg-name").first.inner_text()
    assert page.locator("svg rect").first.is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 800

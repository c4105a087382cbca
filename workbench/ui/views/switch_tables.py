"""The effect of each switch in words and figures, the same in the chart, the terminal and Markdown."""

from workbench.experiment.search import Search
from workbench.results.analysis.switch_ranking import Flip, ranking
from workbench.ui.views.tables import Cell, Row, Table
from workbench.words import listing

LEFT_OUT = "Left out"


def figures(flip: Flip) -> tuple[str, str]:
    change = round(100 * (flip.memory - 1))
    return f"{flip.speed:.2f}×", f"{abs(change)}% {'more' if change > 0 else 'less'}" if change else "the same"


def note(flip: Flip) -> str:
    return "; ".join(filter(None, [flip.graph_change, f"the same as {listing(flip.alike)}" * bool(flip.alike)]))


def caption(search: Search) -> str:
    if not ranking(search):
        return f"No switch of {search.base} was timed."
    return (
        f"Each switch was changed alone in {search.base}. The trials are short and not checked against PyTorch, so a "
        "few percent mean nothing: compare a variant before you use it."
    )


def ranking_table(search: Search) -> Table:
    rows = [Row(flip.change, [*map(Cell, figures(flip)), Cell(note=note(flip))], code=True) for flip in ranking(search)]
    return Table(["Speed", "Peak memory", "Graph"], [("", rows)], "Switch")


def unranked(search: Search) -> dict[str, dict[str, str]]:
    """Under each title, why each switch has no figures."""
    in_a_row = {change for flip in ranking(search) for change in flip.alike}
    tried = [each for each in search.candidates if each.outcome != "measured" and each.change not in in_a_row]
    groups = {
        "No effect, so not timed": {c.change: c.detail for c in tried if c.outcome == "duplicate"},
        "Failed, or trained something else": {c.change or c.name: c.detail for c in tried if c.outcome != "duplicate"},
        "Left untried": dict.fromkeys(search.untried_changes, "The search ended first. Give it more time."),
        LEFT_OUT: {name: f"{why[0].upper()}{why[1:]}." for name, why in search.left_out.items()},
    }
    return {title: why for title, why in groups.items() if why}

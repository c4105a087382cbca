"""Every variant's speed against every earlier one's."""

from dataclasses import replace

from workbench.results.analysis import Analysis, speeds
from workbench.ui.views.palette import badges
from workbench.ui.views.summary_table import speed_cell
from workbench.ui.views.tables import Cell, Row, Table

TITLE = "Every pair"
CAPTION = "The speed of each row's variant against each column's."


def pairs_table(analysis: Analysis) -> Table | None:
    """Nothing where the side-by-side table says it all, with each variant against the baseline."""
    variants = analysis.variants
    pairs = {(analysis.index(pair.variant), analysis.index(pair.baseline)): pair for pair in analysis.pairs}
    columns = sorted({baseline for _, baseline in pairs})
    if columns in ([], [0]):
        return None

    def cell(index: int, baseline: int) -> Cell:
        if (index, baseline) not in pairs:
            return Cell()
        found = speed_cell(pairs[index, baseline], variants[index], variants[baseline])
        without, added = speeds.lacking(analysis.record.experiment.variants, index) or (None, "")
        return replace(found, note=f"{found.note} · the effect of {added}") if without == baseline else found

    rows = [Row(v.name, [cell(index, baseline) for baseline in columns], code=True) for index, v in enumerate(variants)]
    return Table([badges(analysis)[baseline] for baseline in columns], [("", rows)], "Against").filled()

"""How a variant is told from the others: a letter and a colour, the same in every table and figure."""

from dataclasses import dataclass
from string import ascii_uppercase

from workbench.results.analysis import Analysis
from workbench.results.analysis.schema import VariantResult

# After Okabe and Ito's set for colour-blind readers, with its blue lightened and its yellow darkened to suit any page.
COLOURS = ("#2f81c7", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#b5a800", "#8c8c8c")


@dataclass(frozen=True)
class Badge:
    index: int
    name: str
    fault: str = ""
    """Why its speed and memory must not be ranked with the others', in a word or two."""

    @property
    def letter(self) -> str:
        turn, place = divmod(self.index, len(ascii_uppercase))
        return f"{ascii_uppercase[place]}{turn or ''}"

    @property
    def colour(self) -> str:
        return COLOURS[self.index % len(COLOURS)]


def badges(analysis: Analysis) -> list[Badge]:
    return [Badge(index, variant.name, fault_of(variant)) for index, variant in enumerate(analysis.variants)]


def fault_of(variant: VariantResult) -> str:
    if variant.status not in ("ok", "cancelled"):
        return variant.status.replace("_", " ")
    if variant.parity.verdict == "mismatch":
        return "mismatch"
    return "unfinished" if variant.status == "cancelled" else ""

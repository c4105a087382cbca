"""How a variant is told from the others: a letter and a colour, the same in every table and figure."""

from dataclasses import dataclass
from string import ascii_uppercase

from workbench.experiment.letters import letters_of
from workbench.results.analysis import Analysis
from workbench.results.analysis.schema import VariantResult
from workbench.runner import Progress

# After Okabe and Ito's set for colour-blind readers, with its blue lightened and its yellow darkened to suit any page.
COLOURS = ("#2f81c7", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#b5a800", "#8c8c8c")


@dataclass(frozen=True)
class Badge:
    index: int
    name: str
    fault: str = ""
    """Why its speed and memory must not be ranked with the others', in a word or two."""
    kept: int | None = None
    """The number of its letter and colour, where that is not its place."""

    @property
    def number(self) -> int:
        return self.index if self.kept is None else self.kept

    @property
    def letter(self) -> str:
        if self.number < 0:
            return "·"
        turn, place = divmod(self.number, len(ascii_uppercase))
        return f"{ascii_uppercase[place]}{turn or ''}"

    @property
    def colour(self) -> str:
        return COLOURS[self.number % len(COLOURS)]


def badges(analysis: Analysis) -> list[Badge]:
    letters = letters_of(analysis.record.experiment.variants)
    return [Badge(at, variant.name, fault_of(variant), letters[at]) for at, variant in enumerate(analysis.variants)]


def live_badges(progress: Progress) -> list[Badge]:
    return [Badge(index, variant.name, kept=variant.letter) for index, variant in enumerate(progress.variants)]


def fault_of(variant: VariantResult) -> str:
    if variant.status not in ("ok", "cancelled"):
        return variant.status.replace("_", " ")
    if variant.parity.verdict == "mismatch":
        return "mismatch"
    return "unfinished" if variant.status == "cancelled" else ""

"""Which graphs a comparison has, and which pairs of them are worth a look."""

from dataclasses import dataclass, field
from pathlib import Path

from workbench.experiment.observations import STAGES, Stage
from workbench.experiment.record import VariantRecord
from workbench.experiment.search import GRAPHS_FROM
from workbench.results.analysis import Analysis, speeds
from workbench.ui.views.palette import Badge, badges

STAGE_HELP: dict[Stage, str] = {
    "exported": "the traced forward pass",
    "post_processed": "after ORTModule's own edits",
    "pre_grad": "after fusions, before gradients",
    "training": "with the backward pass",
    "execution": "what really ran",
}
_OF_ONE_VARIANT: dict[str, tuple[Stage, Stage]] = {
    "What did ORT fuse?": ("post_processed", "pre_grad"),
    "What does backward add?": ("pre_grad", "training"),
    "What was fused for the device?": ("training", "execution"),
}


@dataclass(frozen=True)
class GraphChoice:
    variant: str
    index: int
    stage: Stage
    path: Path
    analysis: Analysis = field(compare=False, repr=False)

    @property
    def label(self) -> str:
        return f"{self.variant} · {self.stage}"

    @property
    def badge(self) -> Badge:
        """A search's candidate has a letter only if it was also among the variants compared."""
        named = (badge for badge in badges(self.analysis) if badge.name == self.variant)
        return next(named, Badge(-1, self.variant))

    @property
    def measured(self) -> VariantRecord:
        """Of a search's candidate, only the graph is kept."""
        return self.analysis.record.variants[self.index] if self.index < GRAPHS_FROM else VariantRecord()


@dataclass(frozen=True)
class Question:
    """Something that people ask of the graphs, and the two whose diff answers it."""

    text: str
    before: GraphChoice
    after: GraphChoice


def choices(analysis: Analysis) -> list[GraphChoice]:
    """The variants', and then those of a search's candidates."""
    search = analysis.record.search
    tried = [
        GraphChoice(candidate.name, index, "execution", analysis.folder.graph(index, "execution"), analysis)
        for index, candidate in enumerate(search.candidates if search else (), GRAPHS_FROM)
    ]
    return _of_variants(analysis) + [choice for choice in tried if choice.path.is_file()]


def _of_variants(analysis: Analysis) -> list[GraphChoice]:
    return [
        GraphChoice(variant.name, index, stage, Path(variant.graphs[stage]), analysis)
        for index, variant in enumerate(analysis.variants)
        for stage in STAGES
        if stage in variant.graphs
    ]


def telling_pairs(analysis: Analysis) -> list[tuple[GraphChoice, GraphChoice]]:
    """What the switches did to the first executed graph; then what ORT's fusions did to the exported one."""
    offered = _of_variants(analysis)
    executed: dict[str, GraphChoice] = {}
    for choice in offered:
        if choice.stage == "execution":
            executed.setdefault(_fingerprint(choice), choice)
    distinct = list(executed.values())
    pairs = [(distinct[0], other) for other in distinct[1:]]
    first = {choice.stage: choice for choice in offered if choice.index == offered[0].index}
    if "exported" in first and "pre_grad" in first:
        pairs.append((first["exported"], first["pre_grad"]))
    return pairs


def questions(analysis: Analysis, about: int) -> list[Question]:
    """What each variant's switches changed; then what ORT did, stage by stage, to the variant at `about`."""
    asked = [found for index in range(len(analysis.variants)) if (found := switch_question(analysis, index))]
    stages = {choice.stage: choice for choice in choices(analysis) if choice.index == about}
    return asked + [
        Question(text, stages[before], stages[after])
        for text, (before, after) in _OF_ONE_VARIANT.items()
        if before in stages and after in stages
    ]


def switch_question(analysis: Analysis, index: int, against: int | None = None) -> Question | None:
    """By default against the nearest variant that lacks some of its switches, or else against the first."""
    executed = {choice.index: choice for choice in _of_variants(analysis) if choice.stage == "execution"}
    if index not in executed:
        return None
    origin, switches = speeds.lacking(analysis.record.experiment.variants, index) or (None, "")
    other = next((place for place in (against, origin) if place in executed), min(executed))
    if other == index or other is None:
        return None
    if other == origin:
        return Question(f"What did {switches} change?", executed[other], executed[index])
    before, after = executed[other], executed[index]
    return Question(f"How does {after.variant} differ from {before.variant}?", before, after)


def first_pair(analysis: Analysis, about: int | None = None) -> tuple[GraphChoice, GraphChoice] | None:
    """The first question whose graphs differ; if `about` is given, the first about that variant."""
    if not (offered := [choice for choice in choices(analysis) if about in (None, choice.index)]):
        return None
    for question in questions(analysis, offered[0].index):
        if question.after in offered and _fingerprint(question.before) != _fingerprint(question.after):
            return question.before, question.after
    return offered[0], offered[-1]


def _fingerprint(choice: GraphChoice) -> str:
    return choice.analysis.record.variants[choice.index].graphs[choice.stage].fingerprint

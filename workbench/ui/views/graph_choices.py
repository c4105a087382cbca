"""Which graphs a comparison has, and which two are most worth a look."""

from dataclasses import dataclass
from pathlib import Path

from workbench.experiment.observations import STAGES, Stage
from workbench.results.analysis import Analysis

STAGE_HELP: dict[Stage, str] = {
    "exported": "the traced forward pass",
    "post_processed": "after ORTModule's own edits",
    "pre_grad": "after fusions, before gradients",
    "training": "with the backward pass",
    "execution": "what really ran",
}


@dataclass(frozen=True)
class GraphChoice:
    variant: str
    index: int
    stage: Stage
    path: Path

    @property
    def label(self) -> str:
        return f"{self.variant} · {self.stage}"


def choices(analysis: Analysis) -> list[GraphChoice]:
    return [
        GraphChoice(variant.name, index, stage, Path(variant.graphs[stage]))
        for index, variant in enumerate(analysis.variants)
        for stage in STAGES
        if stage in variant.graphs
    ]


def telling_pairs(analysis: Analysis) -> list[tuple[GraphChoice, GraphChoice]]:
    """What the switches did to the first executed graph; then what ORT's fusions did to the exported one."""
    offered = choices(analysis)
    executed: dict[str, GraphChoice] = {}
    for choice in offered:
        if choice.stage == "execution":
            executed.setdefault(analysis.record.variants[choice.index].graphs["execution"].fingerprint, choice)
    distinct = list(executed.values())
    pairs = [(distinct[0], other) for other in distinct[1:]]
    first = {choice.stage: choice for choice in offered if choice.index == offered[0].index}
    if "exported" in first and "pre_grad" in first:
        pairs.append((first["exported"], first["pre_grad"]))
    return pairs


def telling_pair(analysis: Analysis) -> tuple[GraphChoice, GraphChoice] | None:
    return next(iter(telling_pairs(analysis)), None)

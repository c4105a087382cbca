"""A record together with everything derived from it."""

from functools import cached_property
from typing import Any

from workbench.errors import InputError, did_you_mean
from workbench.experiment.record import Record
from workbench.results.analysis import findings
from workbench.results.analysis.gate import Gate, gate
from workbench.results.analysis.recommendation import recommend
from workbench.results.analysis.repair import with_cures
from workbench.results.analysis.schema import Finding, Pair, Recommendation, VariantResult
from workbench.results.analysis.timing import Rounds
from workbench.results.analysis.variants import pairs, steady_rounds, variant_results
from workbench.results.analysis.winner import winner
from workbench.results.store import Folder, Store

JSON_FORMAT = 1


class Analysis:
    """What views draw on. `variants`, `record.variants` and `record.experiment.variants` are in the same order."""

    def __init__(self, record: Record, folder: Folder, label: str = "") -> None:
        self.record = record
        self.folder = folder
        self.label = label

    @cached_property
    def variants(self) -> list[VariantResult]:
        return with_cures(self.record, variant_results(self.record, self.folder, self._rounds))

    @cached_property
    def pairs(self) -> list[Pair]:
        """Each variant against each one before it, where both trained the same model."""
        return pairs(self.record, self._rounds)

    @cached_property
    def findings(self) -> list[Finding]:
        """Grouped by kind, the problems first."""
        return findings.findings(self.record, self.variants, self.pairs, self.recommendation)

    @cached_property
    def recommendation(self) -> Recommendation:
        return recommend(self.record, self.variants, self.pairs)

    @cached_property
    def gate(self) -> Gate:
        return gate(self.record.experiment, self.variants)

    @property
    def headline(self) -> str:
        """The outcome in a few words, for lists."""
        return findings.headline(self.variants)

    @property
    def ok(self) -> bool:
        """Whether every variant trained to the end, and none trained something else or missed the gate."""
        return not self.gate.missed and all(v.status == "ok" and v.parity.verdict != "mismatch" for v in self.variants)

    @property
    def best(self) -> str | None:
        """The winner, where `tune` chose the variants."""
        best = winner(self.record, self.variants)
        return best.name if best else None

    def index(self, name: str) -> int:
        names = [variant.name for variant in self.record.experiment.variants]
        if name not in names:
            raise InputError(
                f"Comparison {self.record.id} has no variant '{name}'.{did_you_mean(name, names)} "
                f"Its variants are: {', '.join(names)}."
            )
        return names.index(name)

    def steady_steps_ms(self, index: int) -> list[float]:
        """The time of every step that a variant's figures rest on."""
        if index not in self._rounds:
            return []
        rounds, place = self._rounds[index]
        return [ms for turn in rounds.turns(place) for ms in turn.step_ms]

    def to_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        record = self.record.model_dump(
            mode="json", include={"id", "created", "state", "environment", "workload", "sources"}
        )
        return {
            "format": JSON_FORMAT,
            **record,
            "experiment": self.record.experiment.as_typed().model_dump(mode="json", exclude={"typed_paths"}),
            "gate": self.gate.model_dump(mode="json"),
            "label": self.label,
            "recommendation": self.recommendation.model_dump(mode="json"),
            "variants": [variant.model_dump(mode="json") for variant in self.variants],
            "pairs": [pair.model_dump(mode="json") for pair in self.pairs],
            "findings": [finding.model_dump(mode="json") for finding in self.findings],
            **({"best": self.best, "search": search.model_dump(mode="json")} if (search := self.record.search) else {}),
        }

    @cached_property
    def _rounds(self) -> dict[int, tuple[Rounds, int]]:
        return steady_rounds(self.record)


def analyse(record: Record, store: Store) -> Analysis:
    return Analysis(record, store.folder(record.id), store.label(record.id))

"""Which switches matter? A search in which the base never gives way, so that each trial shows one switch's effect."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

from workbench.experiment.graph import GraphSummary
from workbench.experiment.search import GRAPHS_FROM, Candidate, Search
from workbench.experiment.spec import Variant
from workbench.experiment.switches.recipes import REWRITES
from workbench.results.analysis import Analysis
from workbench.results.analysis.effects import brief_graph_change
from workbench.runner.run import Run
from workbench.runner.tuning import moves
from workbench.runner.tuning.searcher import ORT, Searcher, Trial, beats, ranked
from workbench.runner.worker import Worker

PEAK_STEPS = 3
_PASSES = {*REWRITES, "fast_dropout", "onednn_linear"}
"""Without a runtime there is no graph to compare, but each of these reports whether it found work."""


class Flipper(Searcher):
    _hopeless_after = (math.inf,) * 4  # A loss is as much of an answer as a gain.

    def __init__(self, run: Run, search: Search) -> None:
        super().__init__(run, search)
        self._weighs_memory = True
        self._move: moves.Move = {}
        self._summaries: dict[int, GraphSummary] = {}
        self._files: dict[int, Path] = {}
        """The graphs of the base and of those that differ from it, by the candidate's position."""
        self._base_rewrites: set[str] = set()

    def flip_each(self) -> list[list[Variant]]:
        """Returns one group for the confirming comparison: those that beat the base, the best first."""
        base = self._run.variant(ORT)
        flips, left_out = moves.flips(self._run.record, base)
        self._update(left_out=left_out)
        self._try(base.backend, base.switches)
        if self._best is None:
            return []
        self._try_moves(flips, lambda _: base)
        better = [trial for trial in self._trials if beats(self._search, trial, self._best[0])]
        return [[trial.variant for trial in ranked(self._search, better)]] if better else []

    def take_confirmed_speed(self) -> None:
        """The full comparison overrules the winner's short trial, or one result would give two speeds for it."""
        run, search = self._run, self._run.record.search
        if not (search and search.candidates and (base_ms := search.candidates[0].step_ms)):
            return
        pairs = Analysis(run.record, run.folder).pairs
        confirmed = {pair.variant: {"step_ms": base_ms / pair.ratio} for pair in pairs if pair.baseline == search.base}
        candidates = tuple(each.model_copy(update=confirmed.get(each.name)) for each in search.candidates)
        run.update(search=search.model_copy(update={"candidates": candidates}))

    def store_graphs(self) -> None:
        """Last of all, since a comparison that begins again clears its folders."""
        with self._run.optional(ORT, "The candidates' graphs"):
            for position, file in self._files.items():
                place = self._run.folder.graph(GRAPHS_FROM + position, "execution")
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, place)

    def _try_move(self, base: Variant, move: moves.Move) -> None:
        self._move = move
        super()._try_move(base, move)

    def _takes_the_lead(self, trial: Trial, leader: Trial) -> bool:
        return False

    def _duplicate_of(self, variant: Variant, worker: Worker) -> str | None:
        if variant.backend == "ort":
            return super()._duplicate_of(variant, worker)
        report = worker.call("report")
        rewrites = set(report.rewrites if report else ())
        if not self._move:
            self._base_rewrites = rewrites
        is_idle = self._move and self._move.keys() <= _PASSES and rewrites == self._base_rewrites
        return self._search.base if is_idle else None

    def _saw_graph(self, summary: GraphSummary, file: Path) -> None:
        position, base = len(self._search.candidates), self._summaries.get(0)
        if not position or (base and summary.fingerprint != base.fingerprint):
            self._summaries[position] = summary
            with self._run.optional(ORT, "A candidate's graph"):
                self._files[position] = Path(shutil.copyfile(file, self._run.scratch / f"candidate-{position}.onnx"))

    def _measure(self, variant: Variant, worker: Worker) -> Trial:
        worker.call("train", PEAK_STEPS)  # On the same batches for all, since later ones may be longer.
        peak_bytes = max(peaks.steady_bytes for peaks in worker.call("peaks"))
        return replace(super()._measure(variant, worker), peak_bytes=peak_bytes)

    def _described(self, candidate: Candidate) -> Candidate:
        position = len(self._search.candidates)
        if candidate.outcome != "measured":
            self._files.pop(position, None)
        own = self._summaries.get(position) if position and candidate.outcome == "measured" else None
        said = brief_graph_change(self._summaries[0], own) if own else ""
        return candidate.model_copy(update={"change": moves.text_of(self._move), "graph_change": said})

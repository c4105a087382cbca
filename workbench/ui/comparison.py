"""The result that `workbench.compare`, `tune` and `load` return."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.errors import InputError
from workbench.inputs import factories
from workbench.inputs.request import prepare
from workbench.results.analysis import Analysis, analyse
from workbench.results.analysis.gate import Gate
from workbench.results.analysis.schema import Finding, Pair, Recommendation, VariantResult
from workbench.results.store import Store
from workbench.runner import Watch, explainer, lacks_evidence
from workbench.ui.views.facts import reuse
from workbench.words import printable

if TYPE_CHECKING:
    import pandas


class Comparison:
    """The stored result of one experiment. It displays itself in a notebook."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    @property
    def id(self) -> str:
        return self._analysis.record.id

    @property
    def variants(self) -> list[VariantResult]:
        """In the order given. Their attributes are the keys of `compare --json`."""
        return self._analysis.variants

    @property
    def recommendation(self) -> Recommendation:
        """What to use (`variant`), or what to run next. `text` says it in words, and `paste` is the line to paste."""
        return self._analysis.recommendation

    @property
    def pairs(self) -> list[Pair]:
        """Each variant's speed against each earlier one's."""
        return self._analysis.pairs

    @property
    def findings(self) -> list[Finding]:
        return self._analysis.findings

    @property
    def ok(self) -> bool:
        """Whether every variant trained to the end, and none trained something else than PyTorch or missed the gate."""
        return self._analysis.ok

    @property
    def gate(self) -> Gate:
        """Sentences on where `min_speedup` or `max_memory` is `missed`, or still `unsettled`."""
        return self._analysis.gate

    @property
    def best(self) -> str | None:
        """The name of the winning variant, for a result of `tune`."""
        return self._analysis.best

    def __getitem__(self, name: str) -> VariantResult:
        return self.variants[self._analysis.index(name)]

    def to_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        return self._analysis.to_dict()

    def to_dataframe(self) -> "pandas.DataFrame":
        """One row for each variant, with the columns of the CSV report."""
        from workbench.ui.views.export import to_dataframe

        return to_dataframe(self._analysis)

    def report(self, path: str | Path, *, as_is: bool = False) -> Path:
        """Write a report. The file's ending chooses its form: .html, .md, .csv or .json.

        Unless `as_is`, it first measures the evidence that the comparison had no time for, if it still can.
        """
        from workbench.ui.views.export import write_report, writer_for
        from workbench.ui.views.terminal_progress import live_progress

        writer_for(str(path))
        if not as_is and lacks_evidence(self._analysis.record):
            with brief_interrupt(), live_progress() as show:
                self._analysis = with_evidence(self._analysis, Watch(on_progress=show))
        return write_report(self._analysis, Path(path))

    def __repr__(self) -> str:
        shown = (f"- {found.text}" for found in self.findings if not found.folded)
        lines = [f"Comparison {self.id}: {self._analysis.headline}", self.recommendation.in_python().text, *shown]
        return printable("\n".join(filter(None, [*lines, reuse(self._analysis)])))

    def _repr_html_(self) -> str:
        from workbench.ui.views.export import notebook_html

        return notebook_html(self._analysis)


def with_evidence(analysis: Analysis, watch: Watch) -> Analysis:
    """Where it cannot be measured any more, as on another machine, the comparison stays as it is and says why."""
    record, store = analysis.record, Store()
    try:
        run = explainer(record)
        return analyse(run(prepare(record.experiment, factories.recall(record.id)), store, watch), store)
    except InputError as error:
        note = f"Some evidence, such as the time by operator, is missing. {error}"
        noted = record.model_copy(update={"notes": tuple(dict.fromkeys((*record.notes, note)))})
        return Analysis(noted, analysis.folder, analysis.label)


@contextlib.contextmanager
def brief_interrupt(outcome: str = "") -> Iterator[None]:
    """IPython shows an interrupt in a line, since its traceback would say only where the workbench was waiting."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        said = " ".join(filter(None, ["Interrupted.", *getattr(interrupt, "__notes__", ()), outcome]))
        interrupt._render_traceback_ = lambda: [said]  # type: ignore[attr-defined]
        raise


def analysis_of(comparison: Comparison) -> Analysis:
    """For the front ends, whose views need more than the public attributes."""
    return comparison._analysis


def comparison_of(given: Comparison | str) -> Comparison:
    """A comparison, or the stored one that an id or `"latest"` names."""
    if isinstance(given, Comparison):
        return given
    if not isinstance(given, str):
        raise InputError(f'Give a comparison, the id of a stored one, or "latest", not a {type(given).__name__}.')
    store = Store()
    return Comparison(analyse(store.load(given), store))

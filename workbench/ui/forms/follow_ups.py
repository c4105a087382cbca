"""The runs that a result offers with one click."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from workbench.experiment.record import Record
from workbench.experiment.spec import DEFAULT_TUNE_BUDGET_S, Experiment, Prepared
from workbench.inputs.request import name_variants, with_more_time
from workbench.results.analysis import Analysis, repair
from workbench.results.analysis.recommendation import RunNext
from workbench.results.analysis.schema import Recommendation
from workbench.results.store import Store
from workbench.runner import Watch, explainer, lacks_evidence, refiner, run_experiment
from workbench.runner.background import RunFunction
from workbench.runner.tuning import tuner
from workbench.ui.forms import tune_form
from workbench.ui.forms.draft import MAX_DRAFT_VARIANTS, Draft

MOST_ADDED_S = 120
"""A verdict can need hours of timing. One click adds no more than this, or than the comparison's own budget."""


@dataclass(frozen=True)
class FollowUp:
    key: str
    label: str
    help: str
    advised: bool
    """Whether it is the recommendation's next step."""
    experiment: Experiment
    runner: Callable[[], RunFunction]
    """Called at the click, since it may refuse: the model's file can have changed by then."""

    @property
    def adds_to_it(self) -> bool:
        """Whether it goes on with the stored comparison, rather than making a new one."""
        return self.key in ("refine", "explain")


def follow_ups(analysis: Analysis, advised: Recommendation | None = None) -> list[FollowUp]:
    """`advised` stands in for the comparison's own recommendation."""
    if analysis.record.state == "running":
        return []
    advised = advised or analysis.recommendation
    next_run = _advised_run(advised) or _suggested_run(analysis)
    offers = filter(None, [_repair(analysis), next_run, measure_more(analysis), _explain(analysis)])
    return [replace(offer, advised=True) if offer.key == advised.next_step else offer for offer in offers]


def run_afresh(prepared: Prepared, store: Store, watch: Watch) -> Record:
    return run_experiment(replace(prepared, fresh=True), store, watch)


def _advised_run(advised: Recommendation) -> FollowUp | None:
    if not isinstance(advised, RunNext):
        return None
    if advised.tune:
        searched = with_more_time(advised.experiment, DEFAULT_TUNE_BUDGET_S)
        return FollowUp("tune", "Search for better switches", tune_form.ABOUT, True, searched, tuner)
    return FollowUp("run", advised.label, advised.advice, True, advised.experiment, lambda: run_experiment)


def _suggested_run(analysis: Analysis) -> FollowUp | None:
    experiment = analysis.record.experiment
    found = next((finding for finding in analysis.findings if finding.suggests and not finding.folded), None)
    if found is None or len(experiment.variants) >= MAX_DRAFT_VARIANTS:
        return None
    larger = experiment.model_copy(update={"variants": name_variants([*experiment.variants, found.suggests])})
    return FollowUp("add", f"Run again with {found.suggests}", found.text, False, larger, lambda: run_experiment)


def _repair(analysis: Analysis) -> FollowUp | None:
    if not repair.to_repair(analysis.record, analysis.variants):
        return None
    return FollowUp(
        "repair",
        "Run again with the repair",
        "Runs the same comparison with recipe=safe, which leaves to PyTorch what ORT cannot run as written.",
        False,
        repair.repaired_experiment(analysis.record, analysis.variants),
        lambda: run_experiment,
    )


def measure_more(analysis: Analysis) -> FollowUp | None:
    record = analysis.record
    compared = analysis.pairs or any(variant.provisional_ratio for variant in analysis.variants)
    checked = all(measured.check.complete for measured in record.variants if measured.check and measured.series)
    if not (compared and checked and record.state != "running" and record.fingerprint and record.stored):
        return None
    needed_s = max((pair.budget_to_settle_s or 0 for pair in analysis.pairs), default=0)
    seconds = max(record.experiment.budget_s, min(needed_s, MOST_ADDED_S))
    return FollowUp(
        "refine",
        "Measure more",
        f"Adds {seconds:g} s of timed steps to this comparison, to narrow its intervals.",
        False,
        with_more_time(record.experiment, seconds),
        partial(refiner, record),
    )


def _explain(analysis: Analysis) -> FollowUp | None:
    if not (analysis.record.stored and lacks_evidence(analysis.record)):
        return None
    about = "Measures what there was no time for: activations, the time by operator, and what each switch changed."
    return FollowUp(
        "explain", "Find out why", about, False, analysis.record.experiment, partial(explainer, analysis.record)
    )


def continued(edited: Draft, source: Experiment, workload: str | None, experiment: Experiment) -> Draft:
    """`edited` with the variants of `experiment`, which `source` led to. Another workload takes the form over.

    `workload` is `Draft.workload` of the draft that started `source`, if that is known. It differs from the record's
    where the record spells out what the form left open, such as a file's whole path.
    """
    draft, before = Draft.from_stored(experiment), Draft.from_stored(source).workload
    own = workload if workload and draft.workload == before else draft.workload
    return edited.including(experiment.variants) if own == edited.workload else draft

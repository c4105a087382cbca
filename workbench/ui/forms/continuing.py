"""What a form holds once it goes on from a result."""

from workbench.experiment.spec import Experiment
from workbench.ui.forms.draft import MAX_DRAFT_VARIANTS, Draft


def continued(edited: Draft, source: Experiment, workload: str | None, experiment: Experiment) -> Draft:
    """`edited` with the variants of `experiment`, which `source` led to. Another workload takes the form over.

    `workload` is `Draft.workload` of the draft that started `source`, if that is known. It differs from the record's
    where the record spells out what the form left open, such as a file's whole path.
    """
    draft, before = _stored(experiment), _stored(source).workload
    own = workload if workload and draft.workload == before else draft.workload
    return edited.including(experiment.variants) if own == edited.workload else draft


def _stored(experiment: Experiment) -> Draft:
    return Draft.from_stored(experiment.model_copy(update={"variants": experiment.variants[:MAX_DRAFT_VARIANTS]}))

"""Stored comparisons as the choices of a list."""

from workbench.experiment.workload import short_name
from workbench.results.analysis import history
from workbench.results.store import Store

MAX_LISTED = 200


def stored_choices(store: Store) -> list[tuple[str, str]]:
    """The newest comparisons, each as a line of text and its id."""
    choices = []
    for found in history.listed(store, limit=MAX_LISTED):
        model = ", ".join([short_name(found.model), *found.settings])
        about = (found.label[:60], model, found.id, found.headline or found.state)
        choices.append((" · ".join(filter(None, about))[:200], found.id))
    return choices

"""Has the libraries that a draft will need imported while its user is still editing."""

import contextlib

from workbench import runner
from workbench.errors import InputError
from workbench.inputs import catalog
from workbench.inputs.request import build_experiment
from workbench.ui.forms.draft import Draft


def needs(draft: Draft) -> tuple[str, str]:
    """The model and the device to warm up for. A Hub is asked nothing before a run, so a built-in model stands in."""
    return "bert" if catalog.model_kind(draft.model) == "hf" else draft.model, str(draft.value("device"))


def warm_up(draft: Draft) -> None:
    """Returns at once."""
    model, device = needs(draft)
    with contextlib.suppress(InputError):  # A run would say what is wrong.
        runner.warm_up(build_experiment(model, device=device))

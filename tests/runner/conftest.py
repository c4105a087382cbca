import pytest

from tests.runner.helpers import MODELS
from workbench.inputs.preparing import build_experiment, prepare
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.runner import Watch, run_experiment


@pytest.fixture
def compare():
    """Runs a comparison. `:name` stands for a function in models.py."""

    def run(model, *variants, watch=None, save_weights=None, runner=run_experiment, fresh=False, **settings):
        if "steps" not in settings:
            settings.setdefault("budget", 0.05)
        if isinstance(model, str) and model.startswith(":"):
            model = f"{MODELS}{model}"
        experiment = build_experiment(model, variants or None, **{"device": "cpu"} | settings)
        prepared = prepare(experiment, model if callable(model) else None, save_weights, fresh)
        store, watch = Store(), watch or Watch()
        record = runner(prepared, store, watch)
        return analyse(record, store)

    return run

import pytest

from tests.runner.helpers import MODELS
from workbench.inputs.request import build_experiment, prepare
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.runner import Watch, run_experiment
from workbench.runner.lifecycle import open_run, recording
from workbench.runner.parity import check_parity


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


@pytest.fixture
def without_profiles(monkeypatch):
    """Spares a comparison the workers that split memory, profile operators and count arithmetic."""
    monkeypatch.setattr("workbench.runner.evidence._inspect", lambda *_: None)
    monkeypatch.setattr("workbench.runner.evidence._count_arithmetic", lambda *_: None)


@pytest.fixture
def check(compare):
    """Runs the parity pass alone, on `ort` unless variants are given."""

    def only_parity(prepared, store, watch):
        with open_run(prepared, store, watch) as run, recording(run):
            assert run.build()
            check_parity(run, run.live)
            for index in run.live:
                run.finish(index)
        return run.record

    return lambda model, *variants, **settings: compare(model, *(variants or ["ort"]), runner=only_parity, **settings)

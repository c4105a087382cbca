"""The comparisons that the app started. They belong to the server, so they outlive a page."""

import contextlib
import secrets
import threading

from workbench.errors import InputError
from workbench.experiment.spec import Experiment
from workbench.inputs.request import build_experiment
from workbench.runner import run_experiment
from workbench.runner.background import BackgroundRun, RunFunction
from workbench.ui.forms import Draft, warm_start
from workbench.ui.web.permissions import Permissions

MAX_UNFINISHED = 16
MAX_REMEMBERED = 64


class Jobs:
    """A job goes by a key of its own, since a comparison has no id while it waits for its turn."""

    def __init__(self, permissions: Permissions) -> None:
        self.permissions, self.store = permissions, permissions.store
        self._runs: dict[str, BackgroundRun] = {}
        self._lock = threading.Lock()

    def start(self, experiment: Experiment, runner: RunFunction = run_experiment, key: str = "") -> str:
        """The app's only way to a run. Returns the job's key."""
        prepared = self.permissions.admit(experiment)
        with self._lock:
            if len(self.unfinished()) >= MAX_UNFINISHED:
                raise InputError(f"{MAX_UNFINISHED} comparisons are waiting already. Let one finish, or cancel one.")
            finished = [old for old, run in self._runs.items() if run.done]
            for old in finished[:-MAX_REMEMBERED]:
                del self._runs[old]
            key = key or f"run-{secrets.token_hex(6)}"
            self._runs[key] = BackgroundRun(prepared, self.store, runner=runner, on_change=_derive_figures)
        return key

    def warm_up(self, draft: Draft) -> None:
        """Not for a model that a browser may not run, and not while something is measured."""
        if not self.unfinished():
            with contextlib.suppress(InputError):
                self.permissions.check(build_experiment(draft.model))
                warm_start.warm_up(draft)

    def find(self, key: str) -> BackgroundRun | None:
        """The job with this key, or the unfinished one that makes the comparison with this id."""
        making = (run for run in self.unfinished().values() if run.progress.id == key)
        return self._runs.get(key) or next(making, None)

    def unfinished(self) -> dict[str, BackgroundRun]:
        return {key: run for key, run in self._runs.copy().items() if not run.done}

    def cancel_all(self) -> None:
        """Cancel, and give each job a moment to store what it has."""
        runs = self.unfinished().values()
        for run in runs:
            run.cancel()
        for run in runs:
            run.wait(5)


def _derive_figures(run: BackgroundRun) -> None:
    """Now, while no worker computes. The analysis keeps them for the page, whose polls come during timed steps."""
    if analysis := run.progress.analysis:
        _ = analysis.variants, analysis.pairs

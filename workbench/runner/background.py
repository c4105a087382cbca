"""Runs a comparison in a thread, for front ends that must stay responsive."""

import threading
import traceback
from collections.abc import Callable
from functools import partial

from workbench.errors import InputError
from workbench.experiment.record import Record
from workbench.experiment.spec import Prepared
from workbench.inputs.request import prepare
from workbench.results.analysis import Analysis, analyse
from workbench.results.store import Store
from workbench.runner import Cancel, CancelledError, Progress, Watch, run_experiment

RunFunction = Callable[[Prepared, Store, Watch], Record]


class BackgroundRun:
    """Starts at once. Read `progress` at any time; once `done`, either `result` or `error` is set."""

    def __init__(
        self,
        prepared: Prepared,
        store: Store,
        *,
        runner: RunFunction = run_experiment,
        on_change: Callable[["BackgroundRun"], None] = lambda _: None,
    ) -> None:
        """`on_change` is called from the run's thread, while no worker computes, and a last time when done."""
        self.experiment = prepared.experiment
        self.progress = Progress("Starting")
        self.result: Analysis | None = None
        self.error: str | None = None
        self.done = False
        self._cancel, self._on_change = Cancel(), on_change
        self._thread = threading.Thread(target=self._run, args=(runner, prepared, store), daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        self._cancel.request()

    def wait(self, timeout_s: float | None = None) -> bool:
        self._thread.join(timeout_s)
        return self.done

    def _run(self, runner: RunFunction, prepared: Prepared, store: Store) -> None:
        try:
            if self.experiment.workload.model.startswith("script:") and not prepared.factory:
                self._show(Progress("Running the script until it trains"))
                waiting = partial(self._cancel.wait_for, None, 0)
                prepared = prepare(prepared.experiment, None, prepared.weights_dir, prepared.fresh, waiting=waiting)
            self.result = analyse(runner(prepared, store, Watch(self._cancel, self._show)), store)
        except CancelledError:
            self.error = "Cancelled before it began."
        except InputError as error:
            self.error = str(error)
        except Exception as error:
            traceback.print_exc()
            self.error = f"The workbench itself failed: {type(error).__name__}: {error}"
        self.done = True
        self._on_change(self)

    def _show(self, progress: Progress) -> None:
        self.progress = progress
        self._on_change(self)

"""Downloads a Hub model's weights before a comparison begins, so that no time limit counts the wait."""

import io
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any

from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import catalog
from workbench.inputs.catalog.hub import hub_model
from workbench.inputs.catalog.repository import Repository
from workbench.runner.progress import Progress, Watch
from workbench.words import size

_REDRAW_S = 0.2


def download(spec: WorkloadSpec, watch: Watch) -> None:
    if catalog.model_kind(spec.model) != "hf" or not (hub := hub_model(spec)).repository.commit:
        return
    names = hub.repository.weight_files() + ["tokenizer.json"] * bool(hub.shape.vocabulary)
    for name in (name for name in names if not hub.repository.is_known(name)):
        _fetch(hub.repository, name, watch)


def _fetch(repository: Repository, name: str, watch: Watch) -> None:
    """In a thread, since the Hub's client has no way to cancel."""
    from tqdm import tqdm

    bars: list[Any] = []
    fetched: Future[object] = Future()

    class Bar(tqdm):
        monitor_interval = 0

        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"file": io.StringIO(), "disable": False})
            bars.append(self)

        def update(self, count: float = 1) -> None:
            watch.cancel.wait_for(None, 0)
            self.n += count

    def fetch() -> None:
        try:
            fetched.set_result(repository.file(name, tqdm_class=Bar))
        except BaseException as error:
            fetched.set_exception(error)

    Thread(target=fetch, daemon=True).start()
    while not wait([fetched], _REDRAW_S).done:
        watch.cancel.wait_for(None, 0)
        if bar := max((bar for bar in bars if bar.total), key=lambda bar: bar.n / bar.total, default=None):
            share = min(1.0, bar.n / bar.total)
            activity = f"Downloading {name} of {repository.name}: {int(share * 10) * 10}% of {size(bar.total)}"
            watch.on_progress(Progress(activity, fraction=share))
    fetched.result()

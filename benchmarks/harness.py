"""What the benchmarks share. Run them on a machine that is otherwise idle."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from workbench.inputs.request import build_experiment, prepare
from workbench.results.analysis import Analysis, analyse
from workbench.results.store import Store
from workbench.runner import Watch, run_experiment
from workbench.runner.background import RunFunction

MODELS = Path(__file__).with_name("models.py")


@contextlib.contextmanager
def comparing() -> Iterator[Callable[..., Analysis]]:
    """`compare` on the CPU with a throw-away store."""
    with tempfile.TemporaryDirectory() as home:
        store = Store(Path(home))

        def compare(
            model: str,
            *variants: str,
            watch: Watch | None = None,
            runner: RunFunction = run_experiment,
            **settings: object,
        ) -> Analysis:
            prepared = prepare(build_experiment(model, variants or None, device="cpu", **settings))
            return analyse(runner(prepared, store, watch or Watch()), store)

        yield compare


def conclude(text: str, met: bool) -> bool:
    print(f"{text}: target {'met' if met else 'MISSED'}", flush=True)
    return met

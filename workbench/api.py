"""The functions that `import workbench` offers."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.inputs.preparing import Factory, build_experiment, prepare
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.runner import Watch, run_experiment
from workbench.runner.tuning import parse_bytes, run_sweep, tuner
from workbench.ui.comparison import Comparison
from workbench.ui.sweep import Sweep
from workbench.ui.views.terminal_progress import live_progress

if TYPE_CHECKING:
    from torch import nn


def compare(
    model: str | Factory,
    variants: Iterable[str] | None = None,
    *,
    size: str | None = None,
    batch_size: int | None = None,
    seq_len: int | None = None,
    data: str | Path | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    optimizer: str | None = None,
    lr: float | None = None,
    grad_accum: int | None = None,
    seed: int | None = None,
    nproc: int | None = None,
    balance_lengths: bool = False,
    budget: float | None = None,
    steps: int | None = None,
    timeout: float | None = None,
    save_weights: str | Path | None = None,
    progress: bool = True,
) -> Comparison:
    """Train `model` under each variant, and store and return the comparison.

    `model` is a built-in name, `hf:ID`, `FILE.py:FUNCTION`, or such a function itself. The variants default to
    `["eager", "ort"]`. The other arguments are the flags of `ort-workbench compare`, with the same defaults.
    A variant that fails is a result, not an exception; input that cannot run raises `InputError`.
    """
    settings = dict(locals())
    for name in ("model", "variants", "save_weights", "progress"):
        del settings[name]
    experiment = build_experiment(model, variants, **settings)
    prepared, store = prepare(experiment, model if callable(model) else None, save_weights), Store()
    with live_progress(progress) as show:
        return Comparison(analyse(run_experiment(prepared, store, Watch(on_progress=show)), store))


def tune(
    model: str | Factory,
    *,
    goal: str = "speed",
    budget: float | None = None,
    max_memory: int | str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Search for the switches that suit `model`, and return the comparison that confirms the winner, its `best`.

    `goal` is `"speed"` or `"memory"`. `budget` bounds the search, in seconds. `max_memory` caps the peak, in bytes or
    as text such as `"4GiB"`. The other settings describe the workload, as for `compare`.
    """
    runner = tuner(goal, max_memory)
    prepared = prepare(build_experiment(model, budget=budget, **settings), model if callable(model) else None)
    with live_progress(progress) as show:
        return Comparison(analyse(runner(prepared, store := Store(), Watch(on_progress=show)), store))


def sweep(
    model: str | Factory,
    over: str,
    values: Iterable[object],
    variants: Iterable[str] | None = None,
    *,
    max_memory: int | str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Sweep:
    """Run a comparison for each value of `over`: `"batch_size"`, `"seq_len"`, or a switch. Settings are `compare`'s."""
    experiment, factory = build_experiment(model, variants, **settings), model if callable(model) else None
    cap_bytes = parse_bytes(max_memory)
    with live_progress(progress) as show:
        points = run_sweep(experiment, over, list(values), Store(), Watch(on_progress=show), factory, cap_bytes)
    return Sweep(over, points, cap_bytes)


def load(id: str) -> Comparison:
    """A stored comparison, by its id, the start or end of its id, or `"latest"`."""
    store = Store()
    return Comparison(analyse(store.load(id), store))


def wrap(module: "nn.Module", /, **switches: Any) -> "nn.Module":
    """An ORTModule around `module`, with these switches and the workbench's mends, for your own training loop."""
    from workbench.engine import bridge

    return bridge.wrap(module, switches)


def panel(*models: str | Factory) -> Any:
    """The workbench as notebook widgets. `models` are offered beside the built-in ones, the first one chosen."""
    from workbench.notebook import Panel

    return Panel(*models)

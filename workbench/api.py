"""The functions that `import workbench` offers."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from workbench.experiment.spec import DEFAULT_TUNE_BUDGET_S, Experiment, Prepared
from workbench.inputs import factories, objects
from workbench.inputs.request import Factory, build_experiment, parse_bytes, prepare, with_more_time
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.runner import Progress, Watch, refiner, run_experiment
from workbench.runner.background import RunFunction
from workbench.runner.tuning import run_sweep, tuner
from workbench.ui.comparison import Comparison, brief_interrupt
from workbench.ui.sweep import Sweep
from workbench.ui.views.terminal_progress import live_progress

if TYPE_CHECKING:
    from torch import nn
    from transformers import Trainer

Model: TypeAlias = "str | Factory | nn.Module | Trainer"
Batches: TypeAlias = Iterable[Any] | Callable[[], Iterable[Any]]
Loss: TypeAlias = Callable[[Any, Any], Any]
_Target = TypeVar("_Target")


def compare(
    model: Model,
    variants: Iterable[str] | None = None,
    *,
    batches: Batches | None = None,
    loss_fn: Loss | None = None,
    size: str | None = None,
    lora: int | None = None,
    dtype: str | None = None,
    batch_size: int | None = None,
    seq_len: int | None = None,
    padding: str | None = None,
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
    time_limit: float | None = None,
    min_speedup: float | None = None,
    max_memory: int | str | None = None,
    save_weights: str | Path | None = None,
    progress: bool = True,
    fresh: bool = False,
    on_update: Callable[[Comparison], object] | None = None,
) -> Comparison:
    """Train `model` under each variant, and store and return the comparison.

    `model` is a built-in name, `hf:ID`, `FILE.py:FUNCTION`, or such a function itself. It can also be a transformers
    Trainer, or a module with its `batches` and, if each is (input, target), a `loss_fn`. Copies of those are trained.
    The variants default to `["eager", "ort"]`. The other arguments are the flags of `ort-workbench compare`, with the
    same defaults, or with the Trainer's.
    A variant that fails is a result, not an exception; input that cannot run raises `InputError`.
    `on_update` is called with the comparison so far whenever a figure lands, while nothing is being timed.
    """
    settings = dict(locals())
    for name in ("model", "variants", "batches", "loss_fn", "save_weights", "progress", "fresh", "on_update"):
        del settings[name]
    experiment, factory = _request(model, batches, loss_fn, variants, settings)
    return _run(run_experiment, prepare(experiment, factory, save_weights, fresh), factory, progress, on_update)


def refine(
    id: str,
    *,
    budget: float | None = None,
    progress: bool = True,
    on_update: Callable[[Comparison], object] | None = None,
) -> Comparison:
    """Add `budget` seconds of timed steps to a stored comparison, and return it with its narrower intervals.

    The budget defaults to the comparison's own. Raises `InputError` if the workload or the machine has changed.
    """
    record = Store().load(id)
    runner, factory = refiner(record), factories.recall(record.id)
    return _run(runner, prepare(with_more_time(record.experiment, budget), factory), factory, progress, on_update)


def tune(
    model: Model,
    *,
    batches: Batches | None = None,
    loss_fn: Loss | None = None,
    goal: str = "speed",
    budget: float | None = None,
    max_memory: int | str | None = None,
    progress: bool = True,
    fresh: bool = False,
    on_update: Callable[[Comparison], object] | None = None,
    **settings: Any,
) -> Comparison:
    """Search for the switches that suit `model`, and return the comparison that confirms the winner, its `best`.

    `goal` is `"speed"` or `"memory"`. `budget` bounds the search, in seconds. `max_memory` caps the peak, in bytes or
    as text such as `"4GiB"`. The other settings describe the workload, as for `compare`.
    """
    runner = tuner(goal, max_memory)
    settings["budget"] = DEFAULT_TUNE_BUDGET_S if budget is None else budget
    experiment, factory = _request(model, batches, loss_fn, settings.pop("variants", None) or "eager", settings)
    return _run(runner, prepare(experiment, factory, fresh=fresh), factory, progress, on_update)


def sweep(
    model: Model,
    over: str,
    values: Iterable[object],
    variants: Iterable[str] | None = None,
    *,
    batches: Batches | None = None,
    loss_fn: Loss | None = None,
    max_memory: int | str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Sweep:
    """Run a comparison for each value of `over`: `"batch_size"`, `"seq_len"`, or a switch. Settings are `compare`'s."""
    experiment, factory = _request(model, batches, loss_fn, variants, settings)
    cap_bytes = parse_bytes(max_memory)
    with brief_interrupt(), live_progress(progress) as show:
        points, cut_short = run_sweep(
            experiment, over, list(values), Store(), Watch(on_progress=show), factory, cap_bytes
        )
    sweep = Sweep(over, points, cap_bytes, cut_short)
    if factory:
        for id in sweep.ids:
            factories.remember(id, factory)
    return sweep


def load(id: str) -> Comparison:
    """A stored comparison, by its id, the start or end of its id, or `"latest"`."""
    store = Store()
    return Comparison(analyse(store.load(id), store))


def wrap(module: "nn.Module", /, *, check_every: int | None = None, **switches: Any) -> "nn.Module":
    """An ORTModule around `module`, with these switches and the workbench's mends, for your own training loop.

    The recipe is `safe`, which trains as PyTorch does. `recipe="stock"` gives ORTModule's plain trace, with a warning
    of whatever that freezes. With `check_every=N`, the first training step and every N-th also run in PyTorch, and a
    difference raises `workbench.errors.MismatchError`.
    """
    from workbench.engine.backends import ort
    from workbench.experiment.switches.recipes import for_training

    return ort.wrap(module, for_training(switches), check_every=check_every)


def enable(target: _Target, /, backend: str = "ort", check_every: int | None = None, **switches: Any) -> _Target:
    """Run the training steps under `backend` (`ort`, `eager` or `compile`) with these switches, and return `target`.

    That is a module, a LightningModule, or any Trainer of transformers. It is changed in place, as by
    `module.compile()`: it keeps its class, methods and `state_dict`, and a copy of it is plain. The default recipe is
    `safe`. `check_every` is as in `wrap`.
    """
    from workbench.engine import in_place

    in_place.enable(target, backend, check_every, switches)
    return target


def install() -> None:
    """Make `onnxruntime.training` importable and usable, its optimizers included. `wrap` does this too."""
    from workbench.engine.backends import ort

    ort.install()


def panel(*models: Model, batches: Batches | None = None, loss_fn: Loss | None = None, **settings: Any) -> Any:
    """The workbench as notebook widgets. `models` are offered beside the built-in ones, the first one chosen.

    `batches` and `loss_fn` are for the modules among them. A list of variants and any settings fill in the form.
    """
    from workbench.notebook import Panel

    return Panel(*objects.adopt_all(models, batches, loss_fn), **settings)


def _request(
    model: Model,
    batches: Batches | None,
    loss_fn: Loss | None,
    variants: Iterable[str] | None,
    settings: dict[str, Any],
) -> tuple[Experiment, Factory | None]:
    adopted = objects.adopt(model, batches, loss_fn)
    return build_experiment(adopted, variants, **settings), adopted if callable(adopted) else None


def _run(
    runner: RunFunction,
    prepared: Prepared,
    factory: Factory | None,
    progress: bool,
    on_update: Callable[[Comparison], object] | None,
) -> Comparison:
    store, told = Store(), None

    def report(update: Progress) -> None:
        nonlocal told
        show(update)
        if on_update and update.analysis and update.analysis is not told:
            on_update(Comparison(told := update.analysis))

    with brief_interrupt(), live_progress(progress) as show:
        result = Comparison(analyse(runner(prepared, store, Watch(on_progress=report)), store))
    if factory:
        factories.remember(result.id, factory)
    if on_update:
        on_update(result)
    return result

"""The commands that train."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.errors import InputError
from workbench.ui.cli import flags

if TYPE_CHECKING:
    from workbench.experiment.spec import Prepared
    from workbench.runner import Progress, Watch
    from workbench.runner.background import RunFunction

app = typer.Typer()

SaveWeights = Annotated[
    str | None, typer.Option(metavar="DIR", help="Save each variant's trained state_dict or adapter there.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Reuse nothing from earlier comparisons of this workload.")]


@app.command()
def ui(
    host: Annotated[str, typer.Option(metavar="H", help="Any host but loopback needs a password.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(metavar="P", min=0, max=65535, help="[default: 7860, or the next free]")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODEL", help="Offer this model of yours too: script:FILE.py, FILE.py:FUNCTION or hf:FOLDER."
        ),
    ] = None,
    root_path: Annotated[
        str, typer.Option(metavar="PREFIX", help="The path under which a proxy serves the app, such as /proxy/7860.")
    ] = "",
    arguments: flags.Arguments = None,
) -> None:
    """Open the app in a browser."""
    from workbench.inputs.catalog.names import with_arguments
    from workbench.ui.web import serve

    models = model or []
    scripts = [each for each in models if each.startswith("script:")] or models or ["ui"]
    given = {each: with_arguments(each, arguments) for each in scripts}
    serve(host, port, [given.get(each, each) for each in models], root_path)


@app.command()
@flags.with_workload
def compare(
    model: flags.Model,
    variant: flags.Variants = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Time for timed steps, all variants together. [default: 20]")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Instead, train every variant exactly this far.")
    ] = None,
    min_speedup: flags.MinSpeedup = None,
    max_memory: flags.MaxMemory = None,
    save_weights: SaveWeights = None,
    fresh: Fresh = False,
    strict: flags.Strict = False,
    as_json: flags.Json = False,
    arguments: flags.Arguments = None,
    **settings: Any,
) -> None:
    """Train a model under each variant, and compare them.

    Exits with 1 when a variant fails, trains something else than PyTorch, or misses --min-speedup or --max-memory.
    """
    from workbench.inputs.catalog.names import with_arguments
    from workbench.inputs.request import build_experiment, prepare
    from workbench.runner import run_experiment

    settings |= {"budget": budget, "steps": steps, "min_speedup": min_speedup, "max_memory": max_memory}
    experiment = build_experiment(with_arguments(model, arguments), variant or None, **settings)
    _run(run_experiment, prepare(experiment, save_weights=save_weights, fresh=fresh), as_json, strict)


@app.command()
@flags.with_workload
def tune(
    model: flags.Model,
    goal: Annotated[str, typer.Option(metavar="speed|memory", help="What to optimise.")] = "speed",
    max_memory: flags.MaxMemory = None,
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="Time for the search. [default: 60]")] = None,
    fresh: Fresh = False,
    strict: flags.Strict = False,
    as_json: flags.Json = False,
    arguments: flags.Arguments = None,
    **settings: Any,
) -> None:
    """Search for the best switches, and confirm them against eager and stock ORTModule."""
    from workbench.experiment.spec import DEFAULT_TUNE_BUDGET_S
    from workbench.inputs.catalog.names import with_arguments
    from workbench.inputs.request import build_experiment, prepare
    from workbench.runner.tuning import tuner

    runner, budget = tuner(goal, max_memory), DEFAULT_TUNE_BUDGET_S if budget is None else budget
    _run(
        runner,
        prepare(build_experiment(with_arguments(model, arguments), ["eager"], budget=budget, **settings), fresh=fresh),
        as_json,
        strict,
    )


@app.command()
@flags.with_workload
def switches(
    model: flags.Model,
    variant: Annotated[
        str, typer.Option("--variant", "-v", metavar="VARIANT", help="The variant whose switches are changed.")
    ] = "ort",
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="Time for the trials. [default: 300]")] = None,
    fresh: Fresh = False,
    as_json: flags.Json = False,
    arguments: flags.Arguments = None,
    **settings: Any,
) -> None:
    """Find out which switches matter: change each one alone, and rank them by their effect on time and memory."""
    from workbench.experiment.search import EACH_SWITCH_BUDGET_S
    from workbench.inputs.catalog.names import with_arguments
    from workbench.inputs.request import build_experiment, prepare
    from workbench.runner.tuning import try_each_switch

    budget = EACH_SWITCH_BUDGET_S if budget is None else budget
    experiment = build_experiment(with_arguments(model, arguments), [variant], budget=budget, **settings)
    _run(try_each_switch, prepare(experiment, fresh=fresh), as_json, strict=False)


@app.command()
@flags.with_workload
def sweep(
    model: flags.Model,
    over: Annotated[
        str, typer.Option(metavar="NAME=V,V,...", help="batch_size, seq_len or a switch, with its values.")
    ],
    variant: flags.Variants = None,
    max_memory: flags.MaxMemory = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Time for timed steps, for each value. [default: 20]")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.html", help="Draw the curve there.")
    ] = None,
    strict: flags.Strict = False,
    as_json: flags.Json = False,
    arguments: flags.Arguments = None,
    **settings: Any,
) -> None:
    """Compare at each value of a switch, the batch size or the sequence length, and find the largest that fits."""
    from workbench.inputs.catalog.names import with_arguments
    from workbench.inputs.request import build_experiment, parse_bytes
    from workbench.results.store import Store
    from workbench.runner.tuning import run_sweep
    from workbench.ui.cli.output import show, show_json
    from workbench.ui.sweep import Sweep
    from workbench.ui.views.terminal import sweep_table

    if output and (output.suffix.lower() != ".html" or not os.path.isdir(output.absolute().parent)):
        raise InputError(f"Cannot draw the curve in {output}. Name an .html file in a folder that exists.")
    name, _, listed = over.partition("=")
    values = [value.strip() for value in listed.split(",") if value.strip()]
    experiment = build_experiment(with_arguments(model, arguments), variant or None, budget=budget, **settings)
    name, cap_bytes = name.strip().replace("-", "_"), parse_bytes(max_memory)
    with watching() as watch:
        points, cut_short = run_sweep(experiment, name, values, Store(), watch, None, cap_bytes)
    result = Sweep(name, points, cap_bytes, cut_short)
    if cut_short:
        typer.echo(f"The sweep was cut short. {cut_short}", err=True)
    if as_json:
        show_json(result.to_dict())
    else:
        show(sweep_table(result.to_dict()))
    if output:
        result.draw(output)
    raise typer.Exit(0 if result.ok and not (strict and result.unchecked) else 1)


@app.command()
def run(
    experiment: Annotated[
        str,
        typer.Argument(metavar="FILE|ID", help="An experiment's JSON file (see `export`), or a comparison to repeat."),
    ],
    min_speedup: flags.MinSpeedup = None,
    max_memory: flags.MaxMemory = None,
    save_weights: SaveWeights = None,
    fresh: Fresh = False,
    strict: flags.Strict = False,
    as_json: flags.Json = False,
) -> None:
    """Run a saved experiment."""
    from workbench.inputs.request import MAX_EXPERIMENT_BYTES, parse_experiment, prepare, with_gate
    from workbench.results.store import Store
    from workbench.runner import run_experiment
    from workbench.runner.tuning import rerun

    runner: RunFunction = run_experiment
    if experiment.endswith(".json") or os.path.isfile(experiment):
        try:
            with open(experiment, "rb") as file:
                saved = parse_experiment(file.read(MAX_EXPERIMENT_BYTES + 1))
        except OSError as error:
            raise InputError(f"Cannot read {experiment}: {error.strerror}.") from error
    else:
        saved, runner = rerun(Store().load(experiment))
    saved = with_gate(saved, min_speedup, max_memory)
    _run(runner, prepare(saved, save_weights=save_weights, fresh=fresh), as_json, strict)


@app.command()
def refine(
    id: Annotated[str, typer.Argument(metavar="ID", help="A comparison's id, or `latest`.")],
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Time for more timed steps. [default: its own budget]")
    ] = None,
    strict: flags.Strict = False,
    as_json: flags.Json = False,
) -> None:
    """Add timing to a stored comparison, to narrow its intervals."""
    from workbench.inputs.request import prepare, with_more_time
    from workbench.results.store import Store
    from workbench.runner import refiner

    record = Store().load(id)
    _run(refiner(record), prepare(with_more_time(record.experiment, budget)), as_json, strict)


def _run(runner: "RunFunction", prepared: "Prepared", as_json: bool, strict: bool) -> None:
    from workbench.results.analysis import analyse
    from workbench.results.analysis.speeds import is_unchecked
    from workbench.results.store import Store
    from workbench.ui.cli.output import show_comparison

    store = Store()
    with watching() as watch:
        analysis = analyse(runner(prepared, store, watch), store)
    show_comparison(analysis, as_json)
    unchecked = strict and (analysis.gate.unsettled or any(map(is_unchecked, analysis.variants)))
    raise typer.Exit(0 if analysis.ok and not unchecked and not analysis.record.unsaved else 1)


@contextlib.contextmanager
def watching() -> Iterator["Watch"]:
    """Shows progress, and lets Ctrl-C, `kill` and a closed terminal cancel, so that what was finished is kept."""
    from workbench.runner import Cancel, CancelledError, Watch
    from workbench.ui.views.terminal_progress import live_progress

    cancel = Cancel()
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not under_nohup))
    before = {number: signal.signal(number, lambda *_: cancel.request()) for number in numbers}
    try:
        with live_progress() as show:

            def show_while_possible(progress: "Progress") -> None:
                with contextlib.suppress(OSError):  # The terminal has been closed.
                    show(progress)

            yield Watch(cancel, show_while_possible)
    except CancelledError:
        typer.echo("Cancelled before it began.", err=True)
        raise typer.Exit(1) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

"""The commands that read stored comparisons and graphs."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.errors import InputError, did_you_mean
from workbench.ui.cli import flags

if TYPE_CHECKING:
    from workbench.results.analysis import Analysis

app = typer.Typer()


OfModel = Annotated[
    str | None, typer.Option("--model", metavar="MODEL", help="Only comparisons of this model, or of this file's.")
]


@app.command("list")
def list_comparisons(
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the newest N.")] = None,
    model: OfModel = None,
    as_json: flags.Json = False,
) -> None:
    """List the stored comparisons, newest first."""
    from workbench.results.analysis import history
    from workbench.results.store import Store
    from workbench.ui.cli import output
    from workbench.ui.views.terminal import history_table, plain

    store = Store()
    summaries = history.listed(store, model, limit)
    if as_json:
        output.show_json([summary.model_dump(mode="json") for summary in summaries])
    elif summaries:
        output.show(history_table(summaries))
    elif model:
        output.show(plain(f"No comparison of {model} in {store.home}."))
    else:
        output.show(plain(f"No comparisons in {store.home} yet. Try: ort-workbench compare mlp"))


@app.command()
def delete(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Ids, their starts or ends, or `latest`.")],
) -> None:
    """Delete stored comparisons, with their graphs and logs. If one of them cannot be found, none is deleted."""
    from workbench.results.store import Store

    for id in Store().delete(*ids):
        typer.echo(f"Deleted {id}")


@app.command()
def prune(
    keep: Annotated[int | None, typer.Option(metavar="N", min=0, help="Keep the newest N.")] = None,
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", min=0, help="Delete only those older than this.")
    ] = None,
    model: OfModel = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which would be deleted.")] = False,
) -> None:
    """Delete old comparisons. Those that have a label, or are running or being refined, stay."""
    from workbench.results.analysis import history
    from workbench.results.store import Store
    from workbench.ui.cli import output
    from workbench.ui.views.terminal import history_table, plain
    from workbench.words import count

    store = Store()
    stale = history.stale(store, model, keep, older_than)
    if not dry_run:
        stale = [summary for summary in stale if store.delete_unless_in_use(summary.id)]
    if stale:
        output.show(history_table(stale))
    output.show(plain(f"{'Would delete' if dry_run else 'Deleted'} {count(len(stale), 'comparison')}."))


@app.command()
def show(
    id: flags.Id,
    everything: Annotated[bool, typer.Option("--all", help="Also every finding, figure and switch.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Show a stored comparison."""
    from workbench.ui.cli.output import show_comparison

    show_comparison(load_analysis(id), as_json, everything)


@app.command()
def report(
    id: flags.Id,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Ends in .html, .md, .csv or .json.")],
    as_is: Annotated[bool, typer.Option("--as-is", help="Measure nothing more.")] = False,
) -> None:
    """Write a report of a stored comparison. It first measures the evidence that the comparison had no time for."""
    from workbench.runner import lacks_evidence
    from workbench.ui.cli.run_commands import watching
    from workbench.ui.comparison import with_evidence
    from workbench.ui.views.export import write_report, writer_for

    writer_for(str(output))
    analysis = load_analysis(id)
    if not as_is and lacks_evidence(analysis.record):
        with watching() as watch:
            analysis = with_evidence(analysis, watch)
    typer.echo(f"Wrote {write_report(analysis, output)}", err=True)


@app.command()
def diff(
    before: Annotated[str, typer.Argument(metavar="GRAPH", help="An .onnx file, or ID/VARIANT/STAGE.")],
    after: Annotated[str, typer.Argument(metavar="GRAPH", help="The graph to compare it with.")],
    as_json: flags.Json = False,
) -> None:
    """Say what differs between two graphs.

    The stages are exported, post_processed, pre_grad, training and execution.
    """
    from workbench.results import graphs
    from workbench.ui.cli import output
    from workbench.ui.views.terminal import plain, table

    result = graphs.diff(graphs.load(_graph_file(before)), graphs.load(_graph_file(after)))
    if as_json:
        output.show_json(result.to_json())
        return
    counts = ", ".join(f"{getattr(result, kind):,} {kind}" for kind in ("added", "removed", "changed", "unchanged"))
    output.show(plain(f"Nodes: {counts}.", "bold"))
    if result.changes:
        output.show(
            table(["module", "change"], [(change.module, change.text) for change in result.changes], keep_whole=0)
        )


def load_analysis(id: str) -> "Analysis":
    from workbench.results.analysis import analyse
    from workbench.results.store import Store

    store = Store()
    return analyse(store.load(id), store)


def _graph_file(reference: str) -> Path:
    from workbench.experiment.observations import STAGES
    from workbench.ui.views.graph_choices import choices

    id, _, rest = reference.partition("/")
    variant, _, stage = rest.rpartition("/")  # A variant's name may hold a path, and so slashes.
    if not (id and variant) or reference.endswith(".onnx") or os.path.exists(reference):
        return Path(reference)
    analysis = load_analysis(id)
    for choice in choices(analysis):  # A search's candidates are among them.
        if (choice.variant, choice.stage) == (variant, stage):
            return choice.path
    found = analysis.variants[analysis.index(variant)]
    if stage not in STAGES:
        raise InputError(
            f"There is no stage '{stage}'.{did_you_mean(stage, STAGES)} The stages are {', '.join(STAGES)}."
        )
    why = "only ort variants have graphs" if found.status == "ok" else f"its status is {found.status}"
    raise InputError(f"{variant} has no {stage} graph: {why}.")

"""The commands that take switches and experiments in and out."""

import os
import sys
from typing import Annotated

import typer

from workbench.errors import InputError, did_you_mean
from workbench.ui.cli import flags

app = typer.Typer()

FORMS = ("experiment", "enable", "wrap", "env", "json")
MAX_IMPORT_BYTES = 1_000_000


@app.command()
def export(
    what: Annotated[str, typer.Argument(metavar="ID|ID/VARIANT|VARIANT", help="A stored comparison, or a variant.")],
    form: Annotated[
        str | None,
        typer.Option("--as", metavar="|".join(FORMS), help="[default: experiment, wrap or enable]"),
    ] = None,
) -> None:
    """Print an experiment for `run`, or a variant's switches for your own training.

    Any variant comes as a workbench.enable line. One of ort also comes as a workbench.wrap call, as ORTMODULE_*
    variables, or as ORTModule's JSON configuration.
    """
    from workbench.experiment.switches import (
        BACKENDS,
        export_env,
        export_json,
        export_wrap_call,
        parse_variant,
    )
    from workbench.results.analysis.enable_line import enable_line
    from workbench.ui.cli.store_commands import load_analysis

    if form not in (None, *FORMS):
        raise InputError(f"There is no form '{form}'.{did_you_mean(str(form), FORMS)} Use {', '.join(FORMS)}.")
    if what.partition(":")[0] in BACKENDS:
        (backend, switches), model, info = parse_variant(what), "", None
    else:
        id, _, name = what.partition("/")
        analysis = load_analysis(id)
        if not name and form in (None, "experiment"):
            print(analysis.record.experiment.saved())
            return
        if not (name := name or analysis.best or ""):
            raise InputError(f"Name the variant, as in {id}/{analysis.variants[-1].name}.")
        variant = analysis.record.experiment.variants[analysis.index(name)]
        backend, switches, model = variant.backend, variant.switches, analysis.record.experiment.workload.model
        info = analysis.record.workload
    if form == "experiment":
        raise InputError("An experiment is exported from a comparison: give its id alone.")
    if form == "enable" or (form is None and backend != "ort"):
        print(enable_line(backend, switches, model, info=info))
        return
    if backend != "ort":
        raise InputError(f"Only ort variants come as {form}, and this one is {backend}. Use --as enable.")

    exporters = {"wrap": export_wrap_call, "env": export_env, "json": export_json}
    exported = exporters[form or "wrap"](switches)
    print(exported.text, end="")
    if exported.left_out:
        typer.echo(f"This form cannot carry {', '.join(exported.left_out)}. Use --as wrap.", err=True)
    if exported.needs_wrap:
        typer.echo(f"Only workbench.wrap, not stock ORTModule, honours {', '.join(exported.needs_wrap)}.", err=True)


@app.command("import")
def import_switches(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="An enable line, ORTMODULE_* lines or ORTModule's JSON; - for stdin."),
    ],
) -> None:
    """Print the variant that a configuration stands for, to pass to `compare -v`.

    Each setting that cannot be imported is named on stderr, with the reason.
    """
    from workbench.experiment.switches import format_variant, read_switches
    from workbench.results.analysis.enable_line import read_enable_line
    from workbench.ui.views.terminal import plain

    try:
        with open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-") as source:
            content = source.read(MAX_IMPORT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    if len(content) > MAX_IMPORT_BYTES:
        raise InputError(f"{file} is over {MAX_IMPORT_BYTES:,} bytes, too large for a configuration.")
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    text = content.decode(encoding, errors="replace")
    if line := read_enable_line(text):
        print(format_variant(*line))
        return
    found = read_switches(text)
    if found.has_faults and not found.switches:
        raise InputError(" ".join(("Nothing was imported.", *found.skipped)))
    for sentence in found.skipped:
        typer.echo(plain(sentence).plain, err=True)
    print(format_variant("ort", found.switches))


@app.command()
def effective(
    variant: Annotated[str, typer.Argument(metavar="VARIANT", help="The switches that you would pass.")] = "ort",
    as_json: flags.Json = False,
) -> None:
    """Show the value that workbench.wrap would give each switch in this shell, and where it comes from."""
    from workbench.doctor import choose_device
    from workbench.experiment.switches import (
        parse_variant,
        resolve,
        value_text,
    )
    from workbench.experiment.switches.recipes import for_training
    from workbench.ui.cli import output
    from workbench.ui.views.terminal import table

    backend, switches = parse_variant(variant)
    found = resolve(for_training(switches), os.environ, choose_device("auto")[0], backend)
    if as_json:
        output.show_json({name: vars(each) for name, each in found.items()})
    else:
        rows = [(name, value_text(each.value), each.source, each.detail) for name, each in found.items()]
        output.show(table(["switch", "value", "from", ""], rows))

"""The commands that describe the workbench and this machine."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.ui.cli import flags

app = typer.Typer()


@app.command()
def options(
    device: Annotated[str, typer.Option(metavar="D", help="Say what is available on this device.")] = "auto",
    as_json: flags.Json = False,
) -> None:
    """List the switches."""
    from rich.padding import Padding

    from workbench.doctor import choose_device
    from workbench.experiment import switches
    from workbench.experiment.switches.switch import value_text
    from workbench.experiment.switches.table import ALL_SWITCHES
    from workbench.ui.cli import output
    from workbench.ui.views.terminal import plain

    # A GPU's switches can be looked up on a machine that has none.
    device = device if device.startswith("cuda") else choose_device(device)[0]
    if as_json:
        output.show_json(switches.describe(device))
        return
    group = None
    for switch in ALL_SWITCHES.values():
        if switch.group != group:
            group = switch.group
            output.show(plain(f"\n{group}", "bold underline"))
        facts = ["|".join(switch.choices) or switch.type, f"default {value_text(switch.default) or 'none'}", switch.env]
        facts.append("the workbench's own" if switch.origin == "workbench" else None)
        facts.append(f"for {', '.join(switch.backends)}")
        output.show(plain(switch.name, "bold") + plain(f"  {'; '.join(filter(None, facts))}", "dim"))
        output.show(Padding.indent(plain(switch.help), 4))
        if reason := switches.unavailable_reason(switch.name, device):
            output.show(Padding.indent(plain(f"Unavailable on {device}: {reason}.", "yellow"), 4))


@app.command()
def models(as_json: flags.Json = False) -> None:
    """List the built-in models."""
    from workbench.inputs import catalog
    from workbench.ui.cli import output
    from workbench.ui.views.terminal import plain, table

    if as_json:
        output.show_json(catalog.describe())
        return
    output.show(
        table(["model", "task", "description"], [(m.name, m.task, m.description) for m in catalog.BUILTINS.values()])
    )
    output.show(plain("\nEach comes in --size tiny, small and base. Your own: hf:ID, or FILE.py:FUNCTION.", "dim"))


@app.command()
def doctor(
    device: Annotated[str, typer.Option(metavar="D", help="The device to test: auto, cpu, cuda or cuda:N.")] = "auto",
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write the report.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Check the installation with a real training step, and say how to fix what is wrong.

    For a GPU, or if a check fails, it writes one file to attach to a bug report. Exits with 1 when a check fails.
    """
    from workbench.doctor import run_checks, write_report
    from workbench.results.store import Store
    from workbench.ui.cli import output
    from workbench.ui.views.terminal import plain, table

    diagnosis = run_checks(device)
    if report is None and (diagnosis.device != "cpu" or not diagnosis.ok):
        report = Store().home / "doctor-report.txt"
    if as_json:
        output.show_json(diagnosis.model_dump(mode="json") | {"ok": diagnosis.ok, "report": report and str(report)})
    else:
        rows = [
            (
                plain("ok", "green") if check.ok else plain("FAILED", "red"),
                check.name,
                check.detail + (f"\nFix: {check.fix}" if check.fix else ""),
            )
            for check in diagnosis.checks
        ]
        output.show(table(["", "check", "result"], rows, keep_whole=2))
    if report:  # last, so that a folder that cannot be written to does not cost the results
        write_report(diagnosis, report)
        if not as_json:
            output.show(plain(f"For a bug report, attach {report}"))
    raise typer.Exit(0 if diagnosis.ok else 1)

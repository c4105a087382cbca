"""Writes the table in docs/switches.md: `python -m workbench.experiment.switches.docs_table docs/switches.md`."""

import sys
from itertools import groupby
from pathlib import Path

from workbench.experiment.switches.switch import Switch, value_text
from workbench.experiment.switches.table import ALL_SWITCHES

MARKER = "<!-- Generated from here on by `python -m workbench.experiment.switches.docs_table docs/switches.md`. -->"
_NEEDS = {"cuda": "Needs CUDA.", "triton": "Needs CUDA and Triton.", "": ""}


def with_current_table(page: str) -> str:
    """Return the page with all that follows its marker written afresh."""
    lines = [page.partition(MARKER)[0] + MARKER]
    for group, switches in groupby(ALL_SWITCHES.values(), key=lambda switch: switch.group):
        lines += ["", f"## {group}", "", "| switch and variable | values | what it does |", "| --- | --- | --- |"]
        lines += map(_row, switches)
    return "\n".join(lines) + "\n"


def _row(switch: Switch) -> str:
    name = f"`{switch.name}`" + (f"<br>`{switch.env}`" if switch.env else "")
    values: str = switch.type
    if switch.choices:
        values = ("list of " if switch.type == "list" else "") + ", ".join(switch.choices)
    elif switch.minimum is not None:
        values = f"{switch.minimum} to {switch.maximum}"
    default = value_text(switch.default)
    values += f"<br>default `{default}`" if default else "<br>default empty"
    labels = [
        "" if switch.backends == ("ort",) else f"For {', '.join(switch.backends)}.",
        "Added by the workbench." if switch.origin == "workbench" else "",
        _NEEDS.get(switch.needs, "Unavailable."),
    ]
    text = " ".join([*(f"**{label}**" for label in labels if label), switch.help])
    return f"| {name} | {values} | {text} |"


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(with_current_table(file.read_text(encoding="utf-8")), encoding="utf-8")

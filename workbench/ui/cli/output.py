"""Prints results and refusals."""

import json
import re
import sys
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType

from workbench.ui.views.terminal import comparison, plain

if TYPE_CHECKING:
    from workbench.results.analysis import Analysis


def show(renderable: RenderableType) -> None:
    # Without a terminal there is no width to fit, and folded names would defeat grep.
    console = Console(width=None if sys.stdout.isatty() else 200, highlight=False)
    with console.capture() as captured:
        console.print(renderable, crop=False)
    print(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE), end="")  # Tables pad their last column too.


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show_comparison(analysis: "Analysis", as_json: bool, everything: bool = False) -> None:
    if as_json:
        show_json(analysis.to_dict())
    else:
        show(comparison(analysis, everything))


def refuse(message: str) -> None:
    Console(stderr=True).print(plain(f"error: {message}", "red"), soft_wrap=True)

"""The `ort-workbench` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import io
import os
import sys

import typer

from workbench.errors import InputError
from workbench.ui.cli import configuration, info_commands, run_commands, store_commands

app = typer.Typer(
    name="ort-workbench",
    help="Find out what ONNX Runtime's ORTModule does for your PyTorch model: same training? faster? why?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _commands in (run_commands.app, store_commands.app, configuration.app, info_commands.app):
    app.add_typer(_commands)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Not every locale has ×, or the letters of a user's label.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app()
    except BrokenPipeError:  # As in `ort-workbench list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        from workbench.ui.cli.output import refuse

        refuse("\n".join([str(error), *getattr(error, "__notes__", ())]))
        sys.exit(2 if isinstance(error, InputError) else 1)

"""`python -m workbench` is the `ort-workbench` command."""

from workbench.ui.cli import main

main()

"""`python -m workbench` is the `ort-workbench` command."""

from workbench.cli import main

main()

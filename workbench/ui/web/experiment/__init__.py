"""The first screen: the switches, and a scoreboard that fills in as they are run."""

from workbench.ui.web.experiment.screen import ExperimentScreen

__all__ = ["ExperimentScreen"]

"""The workbench as notebook widgets. `Panel` is the whole workflow, and each of its parts works on its own."""

from workbench.notebook.editor import VariantEditor
from workbench.notebook.graphs import GraphExplorer
from workbench.notebook.panel import Panel
from workbench.notebook.picker import ModelPicker
from workbench.notebook.results import Results
from workbench.notebook.run_widget import Runner
from workbench.ui.netron.widget import NetronView

__all__ = ["GraphExplorer", "ModelPicker", "NetronView", "Panel", "Results", "Runner", "VariantEditor"]

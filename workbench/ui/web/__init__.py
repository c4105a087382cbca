"""The Gradio app."""

from workbench.ui.web.server import serve

__all__ = ["serve"]

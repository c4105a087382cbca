"""The Gradio app."""

from workbench.web.server import serve

__all__ = ["serve"]

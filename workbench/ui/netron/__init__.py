"""Netron from the installed package, without its outside requests, its consent dialog or its expiry date.

The notebook's `NetronView` is in `workbench.ui.netron.widget`.
"""

from workbench.ui.netron.router import netron_router, pane_url

__all__ = ["netron_router", "pane_url"]

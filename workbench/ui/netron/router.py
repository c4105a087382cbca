"""Serves Netron on the app's own port."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse, Response

from workbench.ui.netron import files
from workbench.ui.netron.weights import graph_for_display

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src data: blob:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_STATIC_HEADERS = _HEADERS | {"Cache-Control": "private, max-age=3600"}


def pane_url(prefix: str, key: str) -> str:
    """The address of a page that shows the graph with this key. It names no host, so it works through a tunnel."""
    return f"{prefix.rstrip('/')}/view?{urlencode({'key': key})}"


def netron_router(resolve: Callable[[str], Path | None]) -> APIRouter:
    """Routes to mount under a prefix.

    `resolve` turns a key into a graph's file, or `None` if it knows no such key. The key comes from the browser:
    look it up, and never join it to a path. The routes have no authentication of their own.
    """
    router = APIRouter(include_in_schema=False)

    @router.get("/view")
    def view() -> Response:
        return HTMLResponse(files.page('<script type="module" src="served.js"></script>'), headers=_HEADERS)

    @router.get("/graph")
    def graph(key: str) -> Response:
        path = resolve(key)
        if path is None or not path.is_file():
            raise HTTPException(404, "No such graph.")
        headers = _HEADERS | {"Cache-Control": "private, no-cache"}
        return Response(graph_for_display(path), media_type="application/octet-stream", headers=headers)

    @router.get("/{name}")
    def static(name: str) -> Response:
        if name == files.METADATA:
            return Response(files.metadata(), media_type="application/json", headers=_STATIC_HEADERS)
        if name in (*files.PANE_MODULES, "served.js", "frame.js", "explorer.js"):
            return Response(files.own_file(name), media_type="text/javascript", headers=_HEADERS)
        if name in (f"{module}.js" for module in files.NETRON_MODULES):
            return Response(files.netron_file(name), media_type="text/javascript", headers=_STATIC_HEADERS)
        raise HTTPException(404, "No such file.")

    return router

"""The files that a browser can fetch. Each is looked up by a comparison's id; no request names a path."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, Response

from workbench.errors import InputError
from workbench.experiment.observations import STAGES, Stage
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.ui.netron import pane_url
from workbench.ui.views import export
from workbench.ui.web.lookup import load

PREFIX = "/files"
NETRON_PREFIX = "/netron"
_BYTES = "application/octet-stream"


def url(id: str, *names: object) -> str:
    """Relative, so that it also holds behind a proxy."""
    return "/".join([f".{PREFIX}", id, *map(str, names)])


def pane(id: str, index: int, stage: Stage) -> str:
    """Netron with this graph, in a window of its own."""
    return pane_url(f".{NETRON_PREFIX}", f"{id}/{index}/{stage}.onnx")


def find_file(store: Store, key: str) -> Path | None:
    """The file for `ID/VARIANT/NAME`: a graph, the trace or the log."""
    try:
        id, index, name = key.split("/")
        folder, position = store.folder(store.find(id)), int(index)
    except ValueError:
        return None
    known = [*(folder.graph(position, stage) for stage in STAGES), folder.trace(position), folder.log(position)]
    return next((path for path in known if path.name == name and path.is_file()), None)


def router(store: Store) -> APIRouter:
    routes = APIRouter()

    @routes.get("/{id}/{name}")
    def report(id: str, name: str) -> Response:
        if name not in (f"report{ending}" for ending in export.ENDINGS):
            raise HTTPException(404, "No such file.")
        try:
            record = load(store, id)
        except InputError as error:
            raise HTTPException(404, str(error)) from error
        text = export.report_text(analyse(record, store), name)
        headers = {"Content-Disposition": f'attachment; filename="{record.id}-{name}"'}
        return Response(text.encode(), media_type=_BYTES, headers=headers)

    @routes.get("/{id}/{index}/{name}")
    def evidence(id: str, index: int, name: str) -> Response:
        path = find_file(store, f"{id}/{index}/{name}")
        if path is None:
            raise HTTPException(404, "No such file. Its comparison may have been deleted.")
        return FileResponse(path, media_type=_BYTES, filename=f"{id}-{index}-{name}")

    return routes

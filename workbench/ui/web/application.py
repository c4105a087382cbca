"""Puts the page, the downloads and Netron behind one filter, on one port."""

import asyncio
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
import uvicorn
from fastapi import Depends, FastAPI

from workbench.ui.netron import netron_router
from workbench.ui.web import downloads, graphs_screen, theme
from workbench.ui.web.jobs import Jobs
from workbench.ui.web.page import build_page
from workbench.ui.web.request_filter import RequestFilter, refuse_remote_files
from workbench.ui.web.uploads import MAX_UPLOAD_BYTES

_NO_DOCS: dict[str, Any] = {"docs_url": None, "redoc_url": None, "openapi_url": None}


class Server(uvicorn.Server):
    def __init__(self, jobs: Jobs, host: str, password: str, root_path: str, on_ready: Callable[[], None]) -> None:
        self._jobs, self._on_ready = jobs, on_ready
        app = FastAPI(**_NO_DOCS)
        app.include_router(downloads.router(jobs.store), prefix=downloads.PREFIX)
        app.include_router(graphs_screen.router(jobs), prefix=downloads.PREFIX)
        app.include_router(netron_router(partial(downloads.find_file, jobs.store)), prefix=downloads.NETRON_PREFIX)
        gr.mount_gradio_app(
            app,
            build_page(jobs),
            "/",
            root_path=root_path or None,
            theme=theme.THEME,
            head=theme.head(),
            favicon_path=str(Path(__file__).with_name("static") / "icon.svg"),
            footer_links=[],
            max_file_size=MAX_UPLOAD_BYTES,
            app_kwargs={"dependencies": [Depends(refuse_remote_files)]},
            # Each of these is spelt out because an environment variable would otherwise turn it on.
            run_history=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
        )
        self._gradio = app.routes[-1].app  # type: ignore[attr-defined]
        filtered = RequestFilter(app, host, password, root_path)
        # Gradio's start-up only starts its queue, which no event uses. Idle, it would wake a thousand times a second.
        config = uvicorn.Config(filtered, log_level="warning", ws="none", lifespan="off", timeout_graceful_shutdown=3)
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._gradio.stop_event.set()  # Ends the streams that open pages hold.
        await asyncio.to_thread(self._jobs.cancel_all)
        await super().shutdown(sockets)

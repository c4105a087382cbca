"""Decides which HTTP requests reach the app at all. What a request may then run is for `permissions` to say."""

import asyncio
import base64
import hmac
import ipaddress
import re
from typing import Any
from urllib.parse import quote, unquote

from fastapi import HTTPException, Request
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

WRONG_PASSWORD_DELAY_S = 0.5

# Gradio has many more routes, which serve files, proxy requests or edit code. The page needs none of them.
_SERVED = re.compile(
    r"/(|config|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte|files|netron)/.+"
    r"|gradio_api/(info|app_id|upload|upload_progress|run/predict|component_server/|heartbeat/\w+))"
)
# Gradio's page needs inline scripts and eval. What matters here is that nothing comes from or goes to another host.
_POLICY = (
    "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval' blob:; "
    "style-src 'self' 'unsafe-inline'; form-action 'self'; frame-ancestors 'self'"
)


class RequestFilter:
    """ASGI middleware around everything that the port serves. Gradio's own login guards only Gradio's routes."""

    def __init__(self, app: ASGIApp, host: str, password: str, root_path: str = "") -> None:
        self._app, self._host, self._root = app, host.lower(), root_path
        self._password = password.encode(errors="surrogateescape")
        self._wrong_guess = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("Content-Security-Policy", _POLICY)
                headers.setdefault("X-Content-Type-Options", "nosniff")
            await send(message)

        # Some proxies take the prefix off, and others leave it on.
        if self._root and f"{scope['path']}/".startswith(f"{unquote(self._root)}/"):
            if not (path := scope["path"].removeprefix(unquote(self._root))):  # The page's addresses are relative.
                return await RedirectResponse(f"{self._root}/")(scope, receive, send_with_policy)
            scope = {**scope, "path": path, "raw_path": quote(path).encode()}
        return await (await self._refusal(scope) or self._app)(scope, receive, send_with_policy)

    async def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        # A web page can point a name of its own at this machine, but it cannot know the password.
        if not self._password and not self._is_local(host):
            return PlainTextResponse("Open the app as localhost, or start it with ORT_WORKBENCH_PASSWORD set.", 403)
        if _is_from_another_site(headers, host, scope["path"]):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        if self._password and not await self._knows_password(headers.get("authorization", "")):
            challenge = {"WWW-Authenticate": 'Basic realm="ORT Workbench", charset="UTF-8"'}
            return PlainTextResponse("Sign in with any user name and the app's password.", 401, challenge)
        if not _SERVED.fullmatch(scope["path"]):
            return PlainTextResponse("Not found.", 404)
        return None

    def _is_local(self, host: str) -> bool:
        """Any port will do, since a tunnel may change it."""
        name = re.sub(r":\d+$", "", host).removeprefix("[").removesuffix("]")
        try:
            return ipaddress.ip_address(name).is_loopback
        except ValueError:
            return name in ("localhost", self._host)

    async def _knows_password(self, authorization: str) -> bool:
        scheme, _, credentials = authorization.partition(" ")
        if scheme.lower() != "basic":
            return False
        try:
            given = base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return False
        # Every answer waits for the wrong guesses before it, so that guessing in parallel is no quicker.
        async with self._wrong_guess:
            if hmac.compare_digest(given, self._password):
                return True
            await asyncio.sleep(WRONG_PASSWORD_DELAY_S)
        return False


def _is_from_another_site(headers: Headers, host: str, path: str) -> bool:
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site == "same-origin":  # The browser's own word, which also holds behind a proxy that rewrites Host.
        return False
    if site in ("cross-site", "same-site"):
        return not (path == "/" and headers.get("sec-fetch-mode") == "navigate")  # A link to the app is fine.
    return origin is not None and origin.lower().partition("://")[2] != host


async def refuse_remote_files(request: Request) -> None:
    """Gradio downloads any URL that an event names as its file. Here a file is an upload or nothing."""
    if request.method == "POST" and not request.url.path.endswith("/gradio_api/upload"):
        try:
            remote = _names_remote_file(await request.json())
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, "The request is not JSON.") from error
        if remote:
            raise HTTPException(403, "Upload the file itself.")


def _names_remote_file(data: Any) -> bool:
    if isinstance(data, dict):
        return not str(data.get("path", "/")).startswith("/") or any(map(_names_remote_file, data.values()))
    return isinstance(data, list) and any(map(_names_remote_file, data))

"""Starts the app: checks the launch arguments, takes a port, and serves until it is interrupted."""

import contextlib
import errno
import ipaddress
import os
import re
import signal
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Sequence

from workbench.errors import InputError
from workbench.results.store import Store
from workbench.ui.web.jobs import Jobs
from workbench.ui.web.permissions import Permissions

PASSWORD_VARIABLE = "ORT_WORKBENCH_PASSWORD"
USUAL_PORTS = range(7860, 7960)


def serve(host: str = "127.0.0.1", port: int | None = None, models: Sequence[str] = (), root_path: str = "") -> None:
    """Serve the app. `models` are the user's own files and folders that a browser may run."""
    # Taken out of the environment, so that no model's code and no log can show it.
    password = os.environ.pop(PASSWORD_VARIABLE, "")
    host = host.strip().removeprefix("[").removesuffix("]")
    root_path = _checked_prefix(root_path)
    family, address = _look_up(host)
    if not password and not ipaddress.ip_address(address).is_loopback:
        raise InputError(
            f"Other machines could reach the app on {host}, so it needs a password: set {PASSWORD_VARIABLE}. "
            "Or leave --host out, and use an SSH tunnel."
        )
    jobs = Jobs(Permissions(Store(), models))
    with _listen(family, address, port) as listener, tempfile.TemporaryDirectory(prefix="ort-workbench-") as scratch:
        # Gradio trusts every file in its folder, which by default it shares with all other Gradio apps.
        os.environ["GRADIO_TEMP_DIR"] = scratch
        os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
        from workbench.ui.web.application import Server  # Gradio takes seconds to import; a refusal should not.

        name = "localhost" if ipaddress.ip_address(address).is_unspecified else f"[{host}]" if ":" in host else host
        url = f"http://{name}:{listener.getsockname()[1]}{root_path}/"
        server = Server(jobs, host, password, root_path, on_ready=lambda: _announce(url, bool(password)))
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that `kill` also removes the scratch folder.
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])


def _checked_prefix(given: str) -> str:
    parts = [part for part in given.strip().split("/") if part]
    if not all(re.fullmatch(r"[\w.~@%+-]+", part, re.ASCII) and part.strip(".") for part in parts):
        raise InputError(f"--root-path takes only the path of an address, such as /user/me/proxy/7860, not {given!r}.")
    return "".join(f"/{part}" for part in parts)


def _look_up(host: str) -> tuple[socket.AddressFamily, str]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"There is no host '{host}'. Give a name or an address of this machine.") from error
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, str(address[0])


def _listen(family: socket.AddressFamily, address: str, port: int | None) -> socket.socket:
    for candidate in USUAL_PORTS if port is None else [port]:
        try:
            return socket.create_server((address, candidate), family=family)
        except OverflowError as error:
            raise InputError(f"There is no port {port}. Ports go up to 65535.") from error
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                cause = os.strerror(error.errno or 0)
                raise InputError(f"Cannot listen on {address}, port {candidate}: {cause}.") from error
    if port is None:
        raise InputError(f"Ports {USUAL_PORTS[0]} to {USUAL_PORTS[-1]} are all in use. Name another with --port.")
    raise InputError(f"Port {port} is in use. Name another with --port, or leave it out to take a free one.")


def _announce(url: str, has_password: bool) -> None:
    print(f"ORT Workbench is at {url}", flush=True)
    if has_password:
        print("Sign in with any user name and the password.", flush=True)
    print("Press Ctrl-C to stop it.", flush=True)
    # Without a display, `webbrowser` would start a text browser in this terminal.
    if sys.stdout.isatty() and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

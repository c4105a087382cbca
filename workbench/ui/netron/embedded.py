"""All of Netron in one page, for where no server can be reached."""

import base64
import json
import re
from functools import cache

from workbench.ui.netron import files

_RELATIVE_IMPORT = re.compile(r"'\./([\w-]+\.js)'")
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' data:; worker-src data:; style-src 'unsafe-inline'; "
    "img-src data: blob:; base-uri 'none'; form-action 'none'"
)


def _data_url(script: str) -> str:
    return f"data:text/javascript;base64,{base64.b64encode(script.encode()).decode()}"


@cache
def embedded_page() -> str:
    scripts = {f"{name}.js": files.netron_file(f"{name}.js") for name in files.NETRON_MODULES}
    scripts |= {name: files.own_file(name) for name in (*files.PANE_MODULES, "embedded.js")}
    # A worker does not see the page's import map, so it carries the layout module inside itself.
    worker = scripts["worker.js"].replace("'./dagre.js'", "layoutUrl")
    scripts["worker.js"] = f"const layoutUrl = '{_data_url(scripts['dagre.js'])}';\n{worker}"
    # Nothing can be relative to a data URL.
    imports = {f"netron/{name}": _data_url(_RELATIVE_IMPORT.sub(r"'netron/\1'", js)) for name, js in scripts.items()}
    metadata = files.metadata().replace("<", r"\u003c")
    return files.page(
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<script type="importmap">{json.dumps({"imports": imports})}</script>'
        f'<script type="application/json" id="operator-metadata">{metadata}</script>'
        "<script type=\"module\">import 'netron/embedded.js';</script>"
    )

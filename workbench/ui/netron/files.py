"""The parts of Netron that show an ONNX graph."""

import json
import re
from functools import cache
from importlib import resources

NETRON_MODULES = (
    *("view", "browser", "base", "grapher", "dagre", "worker"),
    *("onnx", "onnx-proto", "onnx-schema", "protobuf", "flatbuffers", "json", "text", "xml", "zip", "tar"),
)
PANE_MODULES = ("pane.js", "marked.js", "excerpt.js")
METADATA = "onnx-metadata.json"

# Netron's page carries the release's version and date, which turn on analytics and expiry, and its own start-up script.
_REPLACED_TAGS = re.compile(r'<meta (?:name="(?:version|date)"|http-equiv=)[^>]*>|<link [^>]*>|<script .*?</script>')


@cache
def netron_file(name: str) -> str:
    text = resources.files("netron").joinpath(name).read_text(encoding="utf-8")
    # Netron puts shapes in CJK brackets, which show as empty boxes without a CJK font. These look the same.
    return text.replace(r"\u3008", r"\u27E8").replace(r"\u3009", r"\u27E9")


@cache
def own_file(name: str) -> str:
    return resources.files("workbench.ui.netron").joinpath(name).read_text(encoding="utf-8")


@cache
def metadata() -> str:
    """Netron's descriptions of operators, without the example programs that make up most of their 6 MB."""
    operators = json.loads(netron_file(METADATA))
    return json.dumps([{key: value for key, value in entry.items() if key != "examples"} for entry in operators])


def page(head: str) -> str:
    """Netron's page, with `head` in place of its scripts."""
    start, title, rest = _REPLACED_TAGS.sub("", netron_file("index.html")).partition("<title>")
    rest = rest.replace("</head>", f"<style>{own_file('pane.css')}</style></head>", 1)
    return f"{start}{head}<style>{netron_file('grapher.css')}</style>{title}{rest}"

"""Turns exceptions, signals and ORT's pages of C++ errors into one line that names the cause."""

import re
import signal

from workbench.experiment.protocol import Fault
from workbench.experiment.record import Status
from workbench.words import printable

MAX_CHARACTERS = 600
_LESS_MEMORY = "Try a smaller batch, a shorter sequence, or gradient accumulation."

# Each names the operator and the node, in ORT's different ways of failing.
_ORT_ERRORS = (
    (
        r"while running (?P<operator>\w+) node\. Name:'(?P<node>[^']*)' Status Message: (?P<detail>.*)",
        "ORT failed to run {what}: {detail}",
    ),
    (
        r"Could not find an implementation for (?P<operator>\w+)\(\d+\) node with name '(?P<node>[^']*)'",
        "ORT has no kernel for {what} on this device with these types.",
    ),
    (
        r"gradient builder has not been registered: ?(?P<operator>\w+) for node (?P<node>\S*)",
        "ORT has no gradient formula for {what}.",
    ),
    (
        r"Type '(?P<detail>[^']*)' of input .* of operator \((?P<operator>\w+)\) in node \((?P<node>[^)]*)\)",
        "ORT does not accept {detail} for {what}.",
    ),
    (
        r"Node \((?P<node>[^)]*)\) Op \((?P<operator>\w+)\) \[\w+\] (?P<detail>.*)",
        "ORT found an error in {what}: {detail}",
    ),
    (
        r"Exporting the operator '(?P<operator>[\w:]+)' to ONNX opset version \d+ is not supported",
        "PyTorch's ONNX exporter cannot translate {what}.",
    ),
)
MISSING_OPERATOR = ("ORT has no ", "PyTorch's ONNX exporter cannot")
"""How the sentences above begin when they are about an operator that ORT lacks."""
ORT_FAULT = ("ORT ", "ORTModule", *MISSING_OPERATOR)
"""How a message begins when the model itself cannot be at fault."""
_CPP_ORIGIN = re.compile(
    r"/\S+\.(?:cc|h|cpp|cu):\d+ (?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])? )?"
)
_ORT_CODE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")


def explain_error(fault: Fault) -> tuple[Status, str]:
    if fault.kind == "out_of_memory":
        return "out_of_memory", f"It ran out of memory. {_LESS_MEMORY} ({one_line(fault.message)})"
    if "busy or unavailable" in fault.message:
        return "failed", (
            "The GPU admits one process at a time, and another one holds it. That may be the program which asked for "
            "this comparison, if it has put anything on the GPU."
        )
    if "does not support sparse gradients" in fault.message:
        return "failed", "The model has sparse gradients, which Adam and AdamW cannot take. Use the optimizer sgd."
    return "failed", one_line(fault.message) + (f" (at {fault.where})" if fault.where else "")


def explain_exit(status: int | None, log: str, who: str = "") -> tuple[Status, str]:
    """Why a process ended without answering."""
    who = who or "The worker"
    if status == -signal.SIGKILL:
        return "out_of_memory", f"{who} was killed by SIGKILL, most likely for want of memory. {_LESS_MEMORY}"
    if status is None or status >= 0:
        return "failed", f"{who} ended early" + ("." if status is None else f", with exit status {status}.")
    if "std::bad_alloc" in log[-20_000:]:
        return "out_of_memory", f"{who} ran out of memory and was aborted. {_LESS_MEMORY}"
    name = signal.Signals(-status).name if -status in signal.Signals._value2member_map_ else f"signal {-status}"
    frame = re.search(r'^Current thread .*\n  File "(.+)", line (\d+)', log, re.MULTILINE)
    return "failed", f"{who} crashed with {name} ({signal.strsignal(-status)})" + (
        f" at {frame[1]}:{frame[2]}." if frame else "."
    )


def one_line(message: str) -> str:
    """The gist of an error. The log has the rest."""
    for pattern, sentence in _ORT_ERRORS:
        if match := re.search(pattern, message):
            parts = match.groupdict()
            what = parts["operator"] + _in_module(parts.get("node") or "")
            return _tidy(sentence.format(what=what, detail=_tidy(parts.get("detail") or "")))
    lines = [line for line in message.splitlines() if line.strip()] or [""]
    if "Traceback (most recent call last)" in message:  # ORT wraps the whole traceback of the real error.
        return _tidy(
            next((line for line in reversed(lines) if re.match(r"[\w.]+(Error|Exception)\b", line)), lines[-1])
        )
    return _tidy(" ".join(lines[:3]) if lines[0].rstrip().endswith(":") else lines[0])


def _in_module(node: str) -> str:
    from workbench.results.graphs import module_of

    return f" in module '{module}'" if (module := module_of(node)) else ""


def _tidy(text: str) -> str:
    text = " ".join(_ORT_CODE.sub("", _CPP_ORIGIN.sub("", printable(text[:10_000]))).split())
    text = text.removeprefix("InputError: ").removeprefix("DivergedError: ")
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 1] + "…"

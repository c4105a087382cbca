"""Makes `ortmodule_cache_dir` safe.

Upstream fault: ORT names a cached graph by the module's printed form alone, so it serves that graph to a model with
other code, other inputs or another mode. Nothing short of a trace tells what a forward does, so here the model is
always traced, and the trace is the key. What the cache saves is the translation to ONNX, the slower part.
"""

import hashlib
import io
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.training.ortmodule import _custom_autograd_function_exporter as function_exporter
from onnxruntime.training.ortmodule._runtime_inspector import FlagAndPrintDensity
from torch.onnx._internal.torchscript_exporter import utils as exporter

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.patching import replaced

_ORTS_OWN_FUNCTIONS = ("_OutputIdentityOp", "FlagAndPrintDensity")
_DIGEST_BYTES = 32


class _Found(BaseException):
    """Leaves the exporter early. Not an Exception, which the exporter might catch."""


def export_through_cache(export: Callable[[], object], output: io.BytesIO, settings: object, setup: Setup) -> None:
    """Fill `output` from the cache if this trace has been exported before, else by `export`, and keep the result."""
    folder = Path(setup.switches["ortmodule_cache_dir"]).expanduser()
    file: Path | None = None
    trace = exporter._create_jit_graph

    def trace_and_look_up(model: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        nonlocal file
        traced = trace(model, *args, **kwargs)
        if _is_self_contained(traced[0]) and not setup.switches["print_input_density"]:
            switches = {name: value for name, value in setup.switches.items() if name != "ortmodule_cache_dir"}
            key = hashlib.sha256(repr((_software(), switches, settings, list(model.state_dict()))).encode())
            for part in _describe(traced[0]):
                key.update(hashlib.sha256(part).digest())
            file = folder / f"{key.hexdigest()}.graph"
            if content := _read(file):
                output.write(content)
                raise _Found
        return traced

    try:
        with replaced(exporter, "_create_jit_graph", trace_and_look_up):
            export()
    except _Found:
        function_exporter.register_custom_function_schema_supplementary(FlagAndPrintDensity)
        logging.getLogger("orttraining").warning("Took the exported graph from %s.", file)
        return
    # A mend found while exporting would go unreported next time.
    if file and not setup.mends and not _calls_back_into_this_process(output.getvalue()):
        _write(file, output.getvalue())


def _is_self_contained(graph: Any) -> bool:
    """Whether the trace holds all that the graph depends on. Autograd Functions and scripted code it only names."""
    return not any(
        any(True for _ in node.blocks())
        or node.kind().startswith("prim::Call")
        or not node.kind().startswith(("aten::", "prim::"))
        or (node.kind() == "prim::PythonOp" and node.pyname() not in _ORTS_OWN_FUNCTIONS)
        for node in graph.nodes()
    )


def _calls_back_into_this_process(content: bytes) -> bool:
    """Such a node names an operator, or in its comment an entry of a table, that only the export itself sets up."""
    return any(
        (attribute.name == "operator" and b"::" in attribute.s.removeprefix(b"aten::"))
        or (attribute.name == "comment" and attribute.s)
        for node in onnx.load_model_from_string(content).graph.node
        for attribute in node.attribute
    )


def _describe(graph: Any) -> Iterator[bytes]:
    """Yield the whole trace. Its printed form would leave out the contents of constants."""

    def values(items: Any) -> list[tuple[str, str]]:
        return [(value.debugName(), str(value.type())) for value in items]

    yield repr((values(graph.inputs()), values(graph.outputs()))).encode()
    for node in graph.nodes():
        yield repr((node.kind(), node.scopeName(), values(node.inputs()), values(node.outputs()))).encode()
        if node.kind() == "prim::PythonOp":
            yield repr((node.pyname(), node.scalar_args())).encode()
        elif node.kind() == "prim::Constant":
            constant = node.output().toIValue()
            if isinstance(constant, torch.Tensor):
                yield constant.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
            else:
                yield repr(constant).encode()


@cache
def _software() -> str:
    """The exporter's version, and the bridge's own source, which adds symbolics to it."""
    source = b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    return f"{torch.__version__} {onnx.__version__} {hashlib.sha256(source).hexdigest()}"


def _read(file: Path) -> bytes | None:
    try:
        stored = file.read_bytes()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else None


def _write(file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:  # several workers may write the same graph
            Path(scratch, file.name).write_bytes(hashlib.sha256(content).digest() + content)
            os.replace(Path(scratch, file.name), file)
    except OSError as error:
        logging.getLogger("orttraining").warning("The exported graph could not be cached: %s", error)

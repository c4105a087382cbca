"""Takes from the store of artifacts whatever part of an export has been done before.

Upstream fault: ORT names a cached graph by the module's printed form alone, so it serves that graph to a model with
other code, other inputs or another mode. Here each stage is keyed on all that it starts from:

- the whole export of a subgraph, on Dynamo's operators, which this process has just captured;
- the translation to ONNX, on the trace, since nothing short of a trace tells what a user's `forward` does;
- ORT's shape inference, on the ONNX graph.
"""

import copy
import dataclasses
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import onnx
import onnxruntime
import torch
from onnxruntime.training.ortmodule import LogLevel
from onnxruntime.training.ortmodule import _custom_autograd_function_exporter as function_exporter
from onnxruntime.training.ortmodule._runtime_inspector import FlagAndPrintDensity
from torch.onnx._internal.torchscript_exporter import utils as exporter
from torch.onnx._internal.torchscript_exporter.registration import registry
from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions.calls import Call, calls_of
from workbench.engine.backends.ort.mends.graph import gpu_of
from workbench.engine.compiler.artifact import Store, SwitchesRead, contents, key_of, store_at
from workbench.engine.overlays import replaced

_KNOWN_CODE = ("torch.", "onnxruntime.", "workbench.")
"""The packages whose versions are part of every key."""
_DENSITY_MAPS = ("_sceloss_module_to_ignore_density_map", "_embedding_module_to_padding_density_map")
_LARGEST_MASK = 2**22


class _Found(BaseException):
    """Leaves the exporter early. Not an Exception, which the exporter might catch."""


def exported(export: Callable[[], Any], setup: Setup, arguments: Mapping[str, Any]) -> Any:
    """Return the result of `export`, which is ORT's `_export_model` with these arguments."""
    if not (store := _store(setup)):
        return export()
    with _noting_switches(setup) as switches:
        if setup.subgraph is None or any(name.startswith(("aten::", "prim::")) for name in _exported_by_others()):
            return export()
        key, inspector = (
            _key(setup, "subgraph", setup.subgraph, *_call(setup, arguments)),
            arguments["runtime_inspector"],
        )
        live = [*setup.module.modules(), *setup.module.parameters(), *setup.module.buffers()]
        if found := store.find(key, switches, live):
            result, fields, calls_of(setup)[:], densities = found
            vars(setup).update(fields)
            vars(inspector).update(densities)
            function_exporter.register_custom_function_schema_supplementary(FlagAndPrintDensity)
            return result
        began, before = store.clock(), {name: (value, _contents(value)) for name, value in vars(setup).items()}
        result = export()
        if not any(call.is_users for call in calls_of(setup)):  # A copy of its objects would not follow the model.
            fields = {name: value for name, value in vars(setup).items() if _has_changed(value, *before.get(name, ()))}
            densities = {name: getattr(inspector, name) for name in _DENSITY_MAPS}
            store.keep(key, switches.read, (result, fields, calls_of(setup), densities), began, live)
        return result


def translated(export: Callable[[], object], output: io.BytesIO, settings: object, setup: Setup) -> None:
    """Fill `output` by `export`, which is torch's with these settings. It ends after the trace if that is known."""
    switches, trace = setup.switches, exporter._create_jit_graph
    if not isinstance(switches, SwitchesRead):  # There is no store.
        export()
        return
    store, key, began, mends = store_at(switches.unnoted["ortmodule_cache_dir"]), "", 0.0, setup.mends
    live: list[Call] = []

    def trace_and_look_up(model: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        nonlocal key, began, mends
        traced = trace(model, *args, **kwargs)
        if _is_self_contained(traced[0]):
            key = _key(
                setup, "trace", settings, [name for name, _ in model.named_parameters()], *_all_of(traced[0], live)
            )
            began, mends = store.clock(), list(setup.mends)
            if found := store.find(key, switches, live):
                raise _Found(found)
        return traced

    try:
        with replaced(exporter, "_create_jit_graph", trace_and_look_up):
            export()
    except _Found as found:
        content, calls_of(setup)[:], mends = found.args[0]
        output.write(content)
        for mend in mends:
            setup.add_mend(mend)
        function_exporter.register_custom_function_schema_supplementary(FlagAndPrintDensity)
        return
    if key:
        made = output.getvalue(), calls_of(setup), [mend for mend in setup.mends if mend not in mends]
        store.keep(key, switches.read, made, began, live)


def with_shapes(setup: Setup, infer: Callable[[onnx.ModelProto], onnx.ModelProto], model: onnx.ModelProto) -> Any:
    """Return the result of ORT's shape inference."""
    if not (store := _store(setup)):
        return infer(model)
    key, began = _key(setup, "shapes", model.SerializeToString(deterministic=True)), store.clock()
    if not (found := store.find(key, {})):
        with replaced(setup, "mends", []):
            found = infer(model), setup.mends
        store.keep(key, {}, found, began)
    for mend in found[1]:
        setup.add_mend(mend)
    return found[0]


def _store(setup: Setup) -> Store | None:
    return store_at(folder) if (folder := setup.switches["ortmodule_cache_dir"]) else None


@contextmanager
def _noting_switches(setup: Setup) -> Iterator[SwitchesRead]:
    with replaced(setup, "switches", switches := SwitchesRead(setup.switches)):
        yield switches


def _key(setup: Setup, *facts: object) -> str:
    """Which operators ORT can run depends on the card."""
    card = None if (gpu := gpu_of(setup)) is None else (gpu, torch.cuda.get_device_capability(gpu))
    return key_of(onnx.__version__, onnxruntime.__version__, card, setup.training, torch.get_default_dtype(), *facts)


def _call(setup: Setup, arguments: Mapping[str, Any]) -> Iterator[object]:
    """All that the trace of a subgraph follows, besides its operators."""
    idle = "enable_embedding_sparse_optimizer" if gpu_of(setup) is None else ""
    yield {name: value for name, value in arguments.items() if type(value) in (bool, int) and name != idle}
    yield arguments["debug_options"].log_level < LogLevel.WARNING
    yield [(name, type(part).__name__) for name, part in setup.module.named_modules()]
    yield [torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) for device in ("cpu", "cuda")]
    yield setup.input_shapes, setup.input_axes
    # The graph is right for any batch. But labels and masks decide which of ORT's optimisations it asks for.
    for tensor in arguments["flatten_module_inputs"]:
        if not (tensor.is_floating_point() or tensor.numel() > _LARGEST_MASK):
            yield contents(tensor)


def _contents(value: object) -> object:
    return copy.copy(value) if isinstance(value, list | dict | set) else None


def _has_changed(now: object, before: object = None, held: object = None) -> bool:
    return now is not before or (held is not None and now != held)


def _exported_by_others() -> set[str]:
    """The operators for which somebody has registered a symbolic whose code no key holds."""
    return {
        name
        for name, group in registry._registry.items()
        for function in group._functions._overrides.values()
        if not getattr(function, "__module__", "").startswith(_KNOWN_CODE)
    }


def _is_self_contained(graph: Any) -> bool:
    """Whether the trace holds all that its translation depends on. Scripted code and symbolics it only names."""
    unknown = _exported_by_others()
    return not any(
        any(True for _ in node.blocks())
        or node.kind().startswith("prim::Call")
        or node.kind().removesuffix("_") in unknown
        or (node.kind() == "prim::PythonOp" and not _is_known_function(node))
        for node in graph.nodes()
    )


def _is_known_function(node: Any) -> bool:
    is_plain = all(isinstance(item, int | str | Call) for item in tree_leaves(node.scalar_args()))
    return is_plain and node.pyobj().__self__.__module__.startswith(_KNOWN_CODE)


def _all_of(graph: Any, calls: list[Call]) -> Iterator[object]:
    """Yield the whole trace, whose printed form leaves out the contents of constants. Collect its custom Functions."""
    yield [value.debugName() for value in graph.outputs()]
    yield [(value.debugName(), str(value.type())) for value in graph.inputs()]
    for node in graph.nodes():
        kind, results = node.kind(), [(value.debugName(), str(value.type())) for value in node.outputs()]
        yield kind, node.scopeName(), [value.debugName() for value in node.inputs()], results
        if kind == "prim::PythonOp":
            calls += [item for item in node.scalar_args() if isinstance(item, Call)]
            yield node.pyname(), [_without_code(item) for item in node.scalar_args()]
        elif kind == "prim::Constant":
            constant = node.output().toIValue()
            for item in constant if isinstance(constant, list | tuple) else [constant]:
                yield contents(item) if isinstance(item, torch.Tensor) else item
        elif not kind.startswith(("aten::", "prim::")):
            yield node.schema()


def _without_code(item: object) -> object:
    """The graph only names a custom Function. Whoever finds it runs their own."""
    return dataclasses.replace(item, function=None) if isinstance(item, Call) else item  # type: ignore[arg-type]

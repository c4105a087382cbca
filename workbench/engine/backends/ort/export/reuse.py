"""Lets the workers of one workload share its export, so that only the first of them traces the model.

They all start from the same module and the same batch, so the first export of each can differ only by the switches that
it reads. Those are noted as they are read, and kept with it. Users' own training gives no such promise; see `cache`.
A guarded module has an export for each subgraph, and the outcome of a subgraph's check is shared too.
"""

import contextlib
import hashlib
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import cloudpickle
import onnx
import torch
from onnxruntime.training.ortmodule import _custom_autograd_function_exporter as function_exporter
from onnxruntime.training.ortmodule._runtime_inspector import FlagAndPrintDensity

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions.calls import calls_of

_DENSITY_MAPS = ("_sceloss_module_to_ignore_density_map", "_embedding_module_to_padding_density_map")


@dataclass
class Sharing:
    module: torch.nn.Module
    folder: Path
    may_read: bool
    """False in the worker that measures a cold set-up."""
    trace: str = "timed"
    """Workers that differ in this have other dropout."""
    outcome: Literal["none", "traced", "written", "read"] = "none"
    """Of several exports, `read` only if all were."""


_sharing: Sharing | None = None


def share(module: torch.nn.Module, folder: Path, may_read: bool, trace: str) -> Sharing:
    """Share the next export of `module`, or those of its subgraphs, with the other processes that name this folder."""
    global _sharing
    _sharing = Sharing(module, folder, may_read, trace)
    return _sharing


def exported(export: Callable[[], Any], setup: Setup, arguments: Mapping[str, Any]) -> Any:
    """The result of `export`, which is ORT's `_export_model` with these arguments, and all that it leaves behind."""
    sharing, inspector = _sharing, arguments["runtime_inspector"]
    if sharing and sharing.may_read and not setup.switches["memory_optimization_level"]:
        # ORT would create a second session only to list the recompute plans, which the cold worker has reported.
        inspector.memory_ob._is_enabled = False
    is_first = sharing and sharing.module is setup.module and sharing.outcome == "none"
    if sharing is None or not setup.training or not (is_first or setup.subgraph):
        return export()
    so_far, sharing.outcome = sharing.outcome, "written" if sharing.outcome == "written" else "traced"
    plain: dict[str, Any] = {name: value for name, value in arguments.items() if isinstance(value, int | str)}
    # `wrap` reads some switches before the export, and changes the module by them.
    plain |= {"parts": [name for name, _ in setup.module.named_modules()], "loss": setup.switches["loss_as_submodule"]}
    plain |= {"subgraph": setup.subgraph and setup.subgraph.digest, "shapes": setup.input_shapes}
    plain |= {"trace": sharing.trace} if not setup.subgraph or setup.subgraph.drops else {}
    folder = sharing.folder / name_of(plain)
    if sharing.may_read and (found := _read(folder, setup)):
        result, fields, calls, densities = found
        vars(setup).update(fields)
        calls_of(setup)[:] = calls
        vars(inspector).update(densities)
        function_exporter.register_custom_function_schema_supplementary(FlagAndPrintDensity)
        sharing.outcome = "read" if so_far == "none" else so_far
        return result

    switches, before = setup.switches, dict(vars(setup))
    setup.switches = noted = _Noted(switches)
    try:
        result = export()
    finally:
        setup.switches = switches
    # The call of a custom Function holds the user's own objects, and a copy of those would not follow the model.
    if all(isinstance(call.function, partial) for call in calls_of(setup)):
        fields = {name: value for name, value in vars(setup).items() if _may_have_changed(value, before.get(name))}
        fields.pop("switches", None)  # The reader keeps its own.
        densities = {name: getattr(inspector, name) for name in _DENSITY_MAPS}
        if _write(folder / name_of(noted.read), noted.read, (result, fields, calls_of(setup), densities), setup):
            sharing.outcome = "written"
    return result


def with_shapes(setup: Setup, infer: Callable[[onnx.ModelProto], onnx.ModelProto], model: onnx.ModelProto) -> Any:
    """ORT's shape inference, which takes nearly as long as the export, and depends on the graph alone."""
    if _sharing is None:
        return infer(model)
    name = hashlib.sha256(model.SerializeToString(deterministic=True)).hexdigest()[:32]
    if not (inferred := recall(name)):
        keep(name, inferred := infer(model))
    return inferred


def recall(name: str) -> Any:
    """What a worker has kept under this name, or `None`."""
    return _read(_sharing.folder / name) if _sharing and _sharing.may_read else None


def keep(name: str, value: object) -> None:
    if _sharing:
        _write(_sharing.folder / name / "kept", {}, value)


class _Noted(Mapping[str, Any]):
    def __init__(self, switches: Mapping[str, Any]) -> None:
        self._switches = switches
        self.read: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        return self.read.setdefault(name, self._switches[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._switches)

    def __len__(self) -> int:
        return len(self._switches)


def _may_have_changed(now: object, before: object) -> bool:
    return now is not before or isinstance(now, list | dict | set)


def name_of(values: Mapping[str, Any]) -> str:
    return hashlib.sha256(ascii(sorted(values.items())).encode()).hexdigest()[:32]


def _parts(setup: Setup | None) -> list[object]:
    """These are stored by their place, so that the reader gets its own."""
    if setup is None:
        return []
    module = setup.module
    return [
        *module.modules(),
        *module.parameters(),
        *module.buffers(),
        *(setup.subgraph.values if setup.subgraph else ()),
    ]


def _write(file: Path, switches: dict[str, Any], contents: object, setup: Setup | None = None) -> bool:
    places = {id(part): place for place, part in enumerate(_parts(setup))}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return places.get(id(value))

    unfinished = file.with_suffix(f".{os.getpid()}.part")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as stream:
            pickle.dump(switches, stream)
            Pickler(stream).dump(contents)
        unfinished.replace(file.with_suffix(".export"))
    except Exception:  # A full disk, or an output that cannot be pickled: the next worker traces the model too.
        with contextlib.suppress(OSError):
            unfinished.unlink()
        return False
    return True


def _read(folder: Path, setup: Setup | None = None) -> Any:
    parts = _parts(setup)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> object:
            return parts[place]

    for file in folder.glob("*.export"):
        # A pickle runs code, so one that somebody else put into a shared store is never loaded.
        with contextlib.suppress(Exception), file.open("rb") as stream:
            if os.fstat(stream.fileno()).st_uid == os.getuid():
                switches = pickle.load(stream)
                if all(setup and setup.switches[name] == value for name, value in switches.items()):
                    return Unpickler(stream).load()
    return None

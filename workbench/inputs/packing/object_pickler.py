"""Pickles modules, loaders and Trainers as people have them: wrapped, compiled, or in the middle of a run."""

import copyreg
import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from workbench.inputs.packing.code_pickler import CodePickler
from workbench.inputs.packing.loaded import is_a

_WRAPPERS = {
    ("onnxruntime.training.ortmodule", "ORTModule"): "module",
    ("torch._dynamo.eval_frame", "OptimizedModule"): "_orig_mod",
    ("torch.nn.parallel", "DistributedDataParallel"): "module",
    ("torch.nn.parallel", "DataParallel"): "module",
}
_NOT_FOR_A_STEP = (
    "accelerator", "callback_handler", "optimizer", "lr_scheduler", "optimizer_cls_and_kwargs", "model_wrapped",
    "model_init", "eval_dataset", "compute_metrics", "preprocess_logits_for_metrics", "neftune_hook_handle",
    "gather_function", "_memory_tracker", "_eval_dataloaders", "training_step",
)  # fmt: skip
_MOST_VISITED = 1_000_000
_INSIDE_A_MODULE = ("_modules", "_parameters", "_buffers")


def unwrapped(module: Any) -> Any:
    """The plain module: it is for each variant to wrap or compile it."""
    inner = next((name for kind, name in _WRAPPERS.items() if is_a(module, *kind)), None)
    return unwrapped(getattr(module, inner)) if inner else module


class ObjectPickler(CodePickler):
    def reducer_override(self, value: Any) -> Any:
        self.last = value
        if (plain := _stand_in(value)) is not value:
            return _same, (plain,)
        if (state := attributes_to_send(value)) is not None:
            return copyreg.__newobj__, (type(value),), state, None, None, _set_state  # type: ignore[attr-defined]
        return super().reducer_override(value)


def _stand_in(value: Any) -> Any:
    if _is_compiled_function(value):
        return inspect.unwrap(value, stop=lambda function: not _is_compiled_function(function))
    if is_a(value, "accelerate.data_loader", "DataLoaderAdapter"):
        return value.base_dataloader
    return unwrapped(value) if is_a(value, "torch.nn", "Module") else value


def _is_compiled_function(value: Any) -> bool:
    return (
        isinstance(value, FunctionType)
        and value.__globals__.get("__name__", "").startswith("torch._dynamo.")
        and "__wrapped__" in vars(value)
        and not vars(value).get("_torchdynamo_disable")
    )


def attributes_to_send(value: Any) -> dict[str, Any] | None:
    """The attributes to send, for the objects that cannot be sent with all of theirs."""
    if is_a(value, "torch.utils.data", "DataLoader"):
        # Its processes are forked, since a new Python could not import a notebook's classes.
        return vars(value) | {"_iterator": None, "_DataLoader__multiprocessing_context": None}
    if is_a(value, "transformers.trainer", "Trainer"):
        return vars(value) | dict.fromkeys(_NOT_FOR_A_STEP)
    if is_a(value, "torch.nn", "Module") and "_original_forward" in vars(value):
        state = value.__getstate__()  # Accelerate has put its mixed precision around `forward`.
        state["forward"] = state.pop("_original_forward")
        if getattr(state["forward"], "__func__", None) is type(value).forward:
            del state["forward"]
        return dict(state)
    if is_a(value, "torch.nn", "Module") and "parametrizations" in vars(value).get("_modules", ()):
        return {name: item for name, item in vars(value).items() if name != "_compiled_call_impl"}  # torch refuses it.
    return None


def _set_state(value: object, state: dict[str, Any]) -> None:
    vars(value).update(state)


def _same(value: object) -> object:
    return value


def path_to(wanted: object, roots: Mapping[str, object]) -> str | None:
    """The shortest way to an object, such as `model.encoder.lock`. pickle names only the type that it failed on."""
    pending, seen = deque(roots.items()), set[int]()
    while pending and len(seen) < _MOST_VISITED:
        path, value = pending.popleft()
        if value is wanted:
            return path
        if id(value) not in seen and not isinstance(value, int | float | str | bytes | ModuleType):
            seen.add(id(value))
            pending.extend(_members(path, value))
    return None


def _members(path: str, value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from ((f"{path}[{key!r:.40}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, partial):
        yield from ((path, value.func), (f"{path}.args", value.args), (f"{path}.keywords", value.keywords))
    elif isinstance(value, MethodType):
        yield from ((path, value.__func__), (f"{path}.__self__", value.__self__))
    elif isinstance(value, FunctionType):
        used = {name: value.__globals__[name] for name in value.__code__.co_names if name in value.__globals__}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                used[name] = cell.cell_contents
        yield from ((f"{name} (used by {value.__qualname__})", item) for name, item in used.items())
    elif isinstance(value, type):
        yield from ((f"{value.__name__}.{name}", item) for name, item in vars(value).items())
        yield from ((path, base) for base in value.__bases__)
    else:
        for name, item in (attributes_to_send(value) or getattr(value, "__dict__", {})).items():
            inner = item if name in _INSIDE_A_MODULE and isinstance(item, dict) else {name: item}
            yield from ((f"{path}.{key}", member) for key, member in inner.items())
        yield path, type(value)

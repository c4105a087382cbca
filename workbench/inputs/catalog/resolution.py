"""Checks a workload before any worker starts."""

import os
from typing import Any

from workbench.errors import InputError, did_you_mean
from workbench.experiment.workload import TEXT_FILE_FIELDS, Task, WorkloadSpec, usual_padding
from workbench.inputs.catalog.builtin import BUILTINS, Shape
from workbench.inputs.catalog.hub import hub_model
from workbench.inputs.catalog.model_file import check_model_file, check_script
from workbench.inputs.catalog.names import model_kind
from workbench.inputs.extras import require

_BATCH_FIELDS = ("padding", "data", *TEXT_FILE_FIELDS)


def resolve(spec: WorkloadSpec) -> WorkloadSpec:
    """Refuse a workload that cannot be built; else make its paths absolute and fill in its defaults. Idempotent."""
    kind = model_kind(spec.model)
    if kind != "builtin" and spec.size != "small":
        raise InputError(
            f"--size applies to built-in models only, and {spec.model} has a size of its own. Leave it out."
        )
    if kind in ("file", "script", "callable"):
        _refuse(spec, _BATCH_FIELDS, "your own code makes the batches")
        _refuse(spec, ("lora",), "your own code builds the model, so add the adapters there with peft")
        _refuse(spec, ("dtype",), "your own code builds the model, so load it there in the dtype that you want")
        if kind == "script":
            _refuse(spec, ("seq_len",), "the script makes the batches, so give it an argument of its own")
            return spec.model_copy(update={"model": check_script(spec.model)})
        return spec if kind == "callable" else spec.model_copy(update={"model": check_model_file(spec)})

    if kind == "hf":
        hub = hub_model(spec)
        model, task, shape = hub.repository.model, hub.task, hub.shape
    elif spec.model in BUILTINS:
        model, task, shape = spec.model, BUILTINS[spec.model].task, BUILTINS[spec.model].sizes[spec.size]
        if not BUILTINS[model].is_transformer:
            _refuse(spec, ("lora",), "it is no transformer")
    else:
        raise InputError(_unknown_model(spec.model))
    if spec.lora:
        require("peft", "--lora")
    return spec.model_copy(update={"model": model, **_batch_size(spec, shape), "data": _data_path(spec, task)})


def _unknown_model(name: str) -> str:
    hint = f" Did you mean 'hf:{name}'?" if "/" in name and ":" not in name else did_you_mean(name, BUILTINS)
    others = "hf:ID, script:FILE.py or FILE.py:FUNCTION"
    return f"There is no model '{name}'.{hint} Give one of {', '.join(BUILTINS)}; or {others}."


def _refuse(spec: WorkloadSpec, fields: tuple[str, ...], reason: str) -> None:
    for field in fields:
        if getattr(spec, field) not in (None, WorkloadSpec.model_fields[field].default):
            raise InputError(f"--{field.replace('_', '-')} does not apply to {spec.model}: {reason}. Leave it out.")


def _batch_size(spec: WorkloadSpec, shape: Shape) -> dict[str, Any]:
    if shape.frames:
        _refuse(spec, ("seq_len",), "a clip is never cut, and a batch is padded to its longest")
        return {"batch_size": spec.batch_size or shape.batch_size, "padding": "longest"}
    if shape.seq_len is None:
        _refuse(spec, ("seq_len", "padding", *TEXT_FILE_FIELDS), "it takes no text")
        return {"batch_size": spec.batch_size or shape.batch_size}
    if spec.seq_len and shape.positions and spec.seq_len > shape.positions:
        raise InputError(
            f"--seq-len {spec.seq_len} is more than {spec.model} has positions for. Use {shape.positions} or less."
        )
    return {
        "batch_size": spec.batch_size or shape.batch_size,
        "seq_len": spec.seq_len or shape.seq_len,
        "padding": spec.padding or usual_padding(spec.data),
    }


def _data_path(spec: WorkloadSpec, task: Task) -> str | None:
    if task == "classification":
        _refuse(spec, ("data",), "it takes neither text nor images")
    if spec.data is None:
        _refuse(spec, TEXT_FILE_FIELDS, "no --data is given")
        return None
    path = os.path.abspath(os.path.expanduser(spec.data))
    from workbench.inputs.data import inspect  # It imports numpy, which listing the models does not need.

    inspect(path, spec.text_column, spec.label_column, spec.encoding, task=task)
    return path

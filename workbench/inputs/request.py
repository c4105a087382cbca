"""Turns what a user asks for into an experiment that can run here, or refuses it before any worker starts."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from workbench import doctor, machine
from workbench.errors import PATH_ERRORS, InputError, cause_of, did_you_mean
from workbench.experiment.packed import Packed
from workbench.experiment.spec import MAX_VARIANTS, Experiment, Prepared, Variant
from workbench.experiment.switches import parse_variant
from workbench.experiment.switches.variant import check_variant
from workbench.experiment.workload import WorkloadSpec, usual_dtype
from workbench.inputs import catalog, objects, script
from workbench.words import size

Factory = Callable[..., object]
"""A function that builds a workload, or what `objects.adopt` makes of a module or a Trainer."""

DEFAULT_VARIANTS = ("eager", "ort")
MAX_EXPERIMENT_BYTES = 10_000_000
SECONDS = {"budget": "budget_s", "timeout": "timeout_s", "time_limit": "time_limit_s"}
"""The settings whose stored names carry their unit."""
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_SPELLINGS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


def build_experiment(
    model: str | Factory, variants: Iterable[str | Variant] | None = None, **settings: Any
) -> Experiment:
    """An experiment from settings named as the command line names them. `None` stands for the default."""
    name = objects.name_of(model := objects.adopt(model))
    given = objects.defaults(model) | {
        SECONDS.get(key, key): value for key, value in settings.items() if value is not None
    }
    if "max_memory" in given:
        given["max_memory_bytes"] = parse_bytes(given.pop("max_memory"))
    if "budget_s" in given and "steps" in given:
        raise InputError("Give a budget or a number of steps, not both.")
    known = (Experiment.model_fields.keys() | WorkloadSpec.model_fields.keys()) - {
        "workload",
        "variants",
        "model",
        "typed_paths",
    }
    for key in given.keys() - known:
        raise InputError(f"There is no setting '{key}'.{did_you_mean(key, known)}")
    for key in given.keys() & {"size", "padding", "precision", "optimizer", "device"}:
        word = str(given[key]).strip().lower()
        given[key] = _SPELLINGS.get(word, word)
    if "dtype" in given:
        word = str(given["dtype"]).strip().lower().removeprefix("torch.")
        given["dtype"] = {short: long for long, short in _SPELLINGS.items()}.get(word, word)
    elif usual_dtype(given.get("lora"), given.get("precision")) == "bfloat16":
        given["dtype"] = "bfloat16"
    if "data" in given:
        given["data"] = str(given["data"])
    workload = {"model": name, "padding": None}
    workload |= {key: given.pop(key) for key in given.keys() & WorkloadSpec.model_fields.keys()}
    try:
        return Experiment.model_validate({"workload": workload, "variants": name_variants(variants), **given})
    except ValidationError as error:
        raise InputError(_explain(error)) from None


def with_gate(experiment: Experiment, min_speedup: float | None, max_memory: int | str | None) -> Experiment:
    """With these limits in place of its own, where they are given."""
    limits = {"min_speedup": min_speedup, "max_memory_bytes": parse_bytes(max_memory)}
    given = {name: limit for name, limit in limits.items() if limit is not None}
    try:
        return Experiment.model_validate(experiment.model_dump(exclude_unset=True) | given)
    except ValidationError as error:
        raise InputError(_explain(error)) from None


def parse_bytes(value: int | str | None) -> int | None:
    """A memory cap, from a number of bytes or from text such as `1.5GiB` or `800 MB`."""
    if value is None or value == "":
        return None
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt]i?)b?|b)?", str(value).strip().lower())
    if not match or (count := int(float(match[1]) * _UNITS[match[2] or ""])) < 1 << 20:
        raise InputError(
            f"A memory cap is a size of at least 1 MiB with its unit, such as 4GiB or 800MB, not {value!r}."
        )
    return count


def with_workload(experiment: Experiment, **fields: object) -> Experiment:
    """The same experiment with other values in its workload."""
    try:
        workload = WorkloadSpec.model_validate(experiment.workload.model_dump(exclude_unset=True) | fields)
    except ValidationError as error:
        raise InputError(_explain(error)) from None
    return experiment.model_copy(update={"workload": workload})


def name_variants(variants: Iterable[str | Variant] | None) -> tuple[Variant, ...]:
    """Parse variants, and number those whose name is taken: `ort`, `ort#2`."""
    given = [variants] if isinstance(variants, str) else list(DEFAULT_VARIANTS if variants is None else variants)
    if not 1 <= len(given) <= MAX_VARIANTS:
        raise InputError(f"A comparison takes 1 to {MAX_VARIANTS} variants, not {len(given)}.")
    named: dict[str, Variant] = {}
    for variant in given:
        if not isinstance(variant, Variant):
            backend, switches = parse_variant(str(variant))
            variant = Variant.model_validate({"name": str(variant).strip(), "backend": backend, "switches": switches})
        names = (variant.name if number == 1 else f"{variant.name}#{number}" for number in range(1, len(given) + 2))
        name = next(name for name in names if name not in named)
        named[name] = variant.model_copy(update={"name": name})
    return tuple(named.values())


def parse_experiment(text: str | bytes) -> Experiment:
    """An experiment from its JSON, or from the JSON of a comparison that holds it."""
    if len(text) > MAX_EXPERIMENT_BYTES:
        raise InputError(f"An experiment holds at most {size(MAX_EXPERIMENT_BYTES)}; this is not one.")
    try:
        data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The experiment is not valid JSON: {error}.") from None
    if isinstance(data, dict) and "experiment" in data:
        data = data["experiment"]
    elif isinstance(data, dict) and isinstance(data.get("workload"), dict):
        data["workload"].setdefault("padding", None)
    if not isinstance(data, dict):
        raise InputError("An experiment is a JSON object with a workload and variants.")
    for fields, model in ((data, Experiment), (data.get("workload"), WorkloadSpec)):
        for key in fields.keys() - model.model_fields.keys() if isinstance(fields, dict) else ():
            raise InputError(f"The experiment has an unknown key '{key}'.{did_you_mean(key, model.model_fields)}")
    try:
        return Experiment.model_validate(data | {"typed_paths": {}})
    except ValidationError as error:
        raise InputError(f"The experiment is not valid: {_explain(error)}") from None


def prepare(
    experiment: Experiment,
    factory: Factory | None = None,
    save_weights: str | Path | None = None,
    fresh: bool = False,
    packed: Packed | None = None,
    waiting: Callable[[], object] = lambda: None,
) -> Prepared:
    """Check an experiment against this machine, and fill in what it left open. `packed` saves a copy of `factory`.

    While a script runs, `waiting` is called now and then, and may raise.
    """
    (checked, notes), weights_dir = _checked(experiment, factory), _weights_dir(save_weights)
    if packed is None and catalog.model_kind(checked.workload.model) == "script":
        packed = script.take_over(experiment.model_copy(update={"workload": checked.workload}), waiting)
    elif packed is None and factory:
        packed = objects.pack(factory, checked)
    if packed and packed.settings:
        checked, notes = _checked(with_defaults(experiment, packed.settings), factory)
    notes += [packed.note] if packed and packed.note else []
    return Prepared(checked, packed, weights_dir, tuple(notes), fresh)


def prepare_at_once(
    experiment: Experiment, factory: Factory | None = None, save_weights: str | Path | None = None
) -> Prepared:
    """For a form, which must not wait for a script: `BackgroundRun` prepares that again, and so runs it."""
    if catalog.model_kind(experiment.workload.model) != "script":
        return prepare(experiment, factory, save_weights)
    _checked(experiment, None)
    return Prepared(experiment, weights_dir=_weights_dir(save_weights))


def with_defaults(experiment: Experiment, settings: Mapping[str, object]) -> Experiment:
    """With the settings that a model turned out to have, wherever the user has chosen none."""
    chosen = experiment.model_dump(exclude_unset=True, exclude_none=True)
    for name, value in settings.items():
        fields = chosen["workload"] if name in WorkloadSpec.model_fields else chosen
        fields[name] = value if fields.get(name, "auto") == "auto" else fields[name]
    try:
        return Experiment.model_validate(chosen)
    except ValidationError as error:
        raise InputError(_explain(error)) from None


def _checked(experiment: Experiment, factory: Factory | None) -> tuple[Experiment, list[str]]:
    """With notes for the result."""
    workload = catalog.resolve(experiment.workload)
    if catalog.model_kind(workload.model) == "callable" and factory is None:
        raise InputError(
            f"{workload.model} was passed from Python, and is no longer in memory. Pass it to workbench.compare again."
        )
    if factory:
        objects.check(factory, workload)
    device, reason = ("ort", "") if experiment.device == "ort" else doctor.choose_device(experiment.device)
    _check_device(experiment, device)
    _check_ort(experiment, device)
    variants = []
    for variant in name_variants(experiment.variants):
        switches = check_variant(variant.backend, variant.switches, device)
        variants.append(variant.model_copy(update={"switches": switches}))
        if variants[-1].checkpoints and not catalog.may_checkpoint(workload.model):
            raise InputError(f"{workload.model} has no gradient checkpointing. Leave out the variant {variant.name}.")
    if experiment.min_speedup and len(variants) == 1:
        raise InputError("--min-speedup needs a baseline and a variant to hold against it. Give two with -v.")
    _check_size(workload, experiment, device, factory)

    notes = []
    if experiment.device == "auto" and device == "cpu" and machine.has_gpu_driver():
        notes.append(f"This ran on the CPU. {reason}")
    if device.startswith("cuda") and machine.torch_build("hip") and any(each.backend == "ort" for each in variants):
        notes.append(doctor.ROCM_IS_UNTESTED)
    if inherited := sorted(name for name in os.environ if name.startswith("ORTMODULE_")):
        notes.append(f"Ignored from the environment: {', '.join(inherited)}. Set switches in the variant instead.")
    lr = catalog.default_lr(workload) if experiment.lr is None else experiment.lr
    resolved = {"workload": workload, "device": device, "variants": tuple(variants), "lr": lr}
    resolved["typed_paths"] = typed_paths(experiment.workload, workload) | experiment.typed_paths
    return experiment.model_copy(update=resolved), notes


def typed_paths(asked: WorkloadSpec, resolved: WorkloadSpec) -> dict[str, str]:
    """A Hub id is no path: it stays pinned to its commit."""
    pairs = ((resolved.model, asked.model), (resolved.data, asked.data))
    return {full: typed for full, typed in pairs if full and typed and full != typed and re.match(r"(\w+:)?/", full)}


def with_more_time(experiment: Experiment, budget: float | None) -> Experiment:
    """What `refine` runs: a stored experiment, with the seconds to add as its budget."""
    try:
        more = {"steps": None, "time_limit_s": None, "budget_s": experiment.budget_s if budget is None else budget}
        return Experiment.model_validate(experiment.model_dump() | more)
    except ValidationError as error:
        raise InputError(_explain(error)) from None


def _check_device(experiment: Experiment, device: str) -> None:
    doctor.check_precision(experiment.precision, device)
    if experiment.workload.dtype == "bfloat16":
        if experiment.precision == "fp16":
            raise InputError("Weights in bfloat16 do not go with --precision fp16. Use --precision bf16.")
        doctor.check_precision("bf16", device)
    if device == "ort":
        limits = {
            "torch.compile": any(variant.backend == "compile" for variant in experiment.variants),
            "more than one process": experiment.nproc > 1,
            "mixed precision": experiment.precision != "fp32",
            "weights in bfloat16": experiment.workload.dtype == "bfloat16",
            "the fused optimizer": experiment.optimizer in ("fused_adamw", "ort_fused_adam"),
        }
        if used := [what for what, asked in limits.items() if asked]:
            raise InputError(f"The experimental ort device does not support {used[0]}. Leave it out, or use the CPU.")
    elif device.startswith("cuda") and experiment.nproc > 1:  # Each rank takes a GPU of its own.
        doctor.choose_device(f"cuda:{int(device.partition(':')[2] or 0) + experiment.nproc - 1}")


def _check_ort(experiment: Experiment, device: str) -> None:
    names = [variant.name for variant in experiment.variants if variant.backend == "ort"]
    if names and (refusal := doctor.ort_refusal(names[0], device)):
        raise InputError(refusal)
    uses = {
        "The ort device": device == "ort",
        "The optimizer ort_fused_adam": experiment.optimizer == "ort_fused_adam",
        "--balance-lengths": experiment.balance_lengths,
    }
    if (used := [what for what, asked in uses.items() if asked]) and (obstacle := doctor.ort_obstacle("cpu")):
        raise InputError(f"{used[0]} needs ORT, but {obstacle}")


def _check_size(workload: WorkloadSpec, experiment: Experiment, device: str, factory: Factory | None) -> None:
    held = objects.least_bytes(factory, experiment.optimizer)
    needed, room = held or catalog.estimate_bytes(workload), machine.available_gpu_bytes(device)
    if room is None and device.startswith("cuda"):  # Only a worker can find out.
        return
    if room is None:
        needed, room = needed and needed * experiment.nproc, machine.available_bytes()
    if held and needed and needed > room:
        raise TooLargeError(
            f"{workload.model} needs at least {size(needed)} for a worker's weights, gradients and optimizer state, "
            f"and {size(room)} is free. Free some memory, or train fewer weights."
        )
    if needed and needed > room:
        raise TooLargeError(
            f"{workload.model} needs at least {size(needed)} at this size, and {size(room)} is free. "
            "Use a smaller batch or a shorter sequence; gradient accumulation gives a large batch in parts."
        )


class TooLargeError(InputError):
    """The workload cannot fit in this machine's memory."""


def _weights_dir(folder: str | Path | None) -> Path | None:
    if folder is None:
        return None
    try:
        path = Path(folder).expanduser().absolute()
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except PATH_ERRORS as error:
        raise InputError(
            f"Cannot save weights in {folder}: {cause_of(error)}. Name a folder that you can write to."
        ) from error
    return path


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    field = next((part for part in reversed(first["loc"]) if isinstance(part, str)), "the value")
    name = {stored: given for given, stored in SECONDS.items()}.get(field, field)
    if first["type"] == "missing":
        return f"{name} is missing."
    return f"{name}: {first['msg'].replace('Input should', 'it should', 1)}, not {repr(first['input'])[:80]}."

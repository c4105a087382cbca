"""The command and the Python call that run an experiment again."""

import shlex
from collections.abc import Sequence
from typing import Any

from workbench.errors import InputError
from workbench.experiment.spec import DEFAULT_BUDGET_S, DEFAULT_TIMEOUT_S, Experiment, Variant
from workbench.experiment.switches import format_variant, value_text
from workbench.experiment.workload import usual_dtype, usual_padding
from workbench.inputs import catalog
from workbench.inputs.request import SECONDS

_DEFAULTS = {
    "precision": "fp32",
    "optimizer": "adamw",
    "grad_accum": 1,
    "seed": 0,
    "nproc": 1,
    "balance_lengths": False,
    "timeout": DEFAULT_TIMEOUT_S,
}
_FROM_A_TRAINER = ("precision", "optimizer", "grad_accum", "seed")
_WITH_SETTINGS = ("trainer:", "script:")
_WIDTH = 96


def command(experiment: Experiment) -> str | None:
    """For a POSIX shell. A model that was passed from Python has no command."""
    if catalog.model_kind(experiment.workload.model) == "callable":
        return None
    experiment = experiment.as_typed()
    first, *flags = _shell_words("compare", experiment, experiment.variants, settings(experiment))
    lines = [first]
    for flag in flags:
        if len(lines[-1]) + len(flag) > _WIDTH:
            lines.append("   ")
        lines[-1] += f" {flag}"
    return " \\\n".join(lines)


def python_call(experiment: Experiment) -> str:
    experiment = experiment.as_typed()
    arguments = _python_arguments(experiment, experiment.variants, settings(experiment))
    return "workbench.compare(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"


def one_line_to_run(experiment: Experiment, *, tune: bool = False, in_python: bool = False) -> str:
    """As a user would type it: the command, or the Python call where there is none."""
    experiment = experiment.as_typed()
    usual = {"size": "small", "budget": DEFAULT_BUDGET_S}
    given = {name: value for name, value in settings(as_asked(experiment)).items() if value != usual.get(name)}
    verb, variants = "compare", experiment.variants
    if tune:
        verb, variants, given = (
            "tune",
            (),
            {n: v for n, v in given.items() if n not in ("budget", "steps", "min_speedup")},
        )
    if in_python or catalog.model_kind(experiment.workload.model) == "callable":
        return f"workbench.{verb}({', '.join(_python_arguments(experiment, variants, given))})"
    return " ".join(_shell_words(verb, experiment, variants, given))


def as_asked(experiment: Experiment) -> Experiment:
    """A stored experiment without the defaults that its model filled in, which would not suit another model or size."""
    spec = experiment.workload
    shape = catalog.BUILTINS[spec.model].sizes[spec.size] if spec.model in catalog.BUILTINS else None
    usual = [name for name in ("batch_size", "seq_len") if shape and getattr(spec, name) == getattr(shape, name)]
    usual += ["padding"] * (spec.padding == usual_padding(spec.data))
    lr = (
        None
        if experiment.lr == catalog.default_lr(spec) and not spec.model.startswith(_WITH_SETTINGS)
        else experiment.lr
    )
    return experiment.model_copy(update={"workload": spec.model_copy(update=dict.fromkeys(usual)), "lr": lr})


def variant_text(variant: Variant) -> str:
    """The variant as `-v` takes it, whatever it was named."""
    try:
        return format_variant(variant.backend, variant.switches)
    except InputError:  # Stored by a release that had other switches.
        return f"{variant.backend}:{','.join(f'{n}={value_text(v)}' for n, v in variant.switches.items())}"


def all_settings(experiment: Experiment) -> dict[str, Any]:
    """Named as `workbench.compare` names them."""
    given = experiment.workload.model_dump(exclude={"model"})
    given |= experiment.model_dump(exclude={"workload", "variants", "typed_paths", *SECONDS.values()})
    given["max_memory"] = given.pop("max_memory_bytes")
    dtype = given["dtype"] or "float32"
    given["dtype"] = None if dtype == usual_dtype(given["lora"], given["precision"]) else dtype
    return given | {name: getattr(experiment, stored) for name, stored in SECONDS.items()}


def settings(experiment: Experiment) -> dict[str, Any]:
    """The arguments of `workbench.compare` beside the model and the variants, without those that go without saying."""
    given = all_settings(experiment)
    usual = _DEFAULTS | {"padding": usual_padding(experiment.workload.data)}
    if experiment.steps:
        del given["budget"]
    if catalog.model_kind(experiment.workload.model) != "builtin":
        del given["size"]
    # For a Trainer or a script, what is left out would be taken from its arguments.
    kept = _FROM_A_TRAINER if experiment.workload.model.startswith(_WITH_SETTINGS) else ()
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in given.items()
        if value is not None and (name in kept or value != usual.get(name))
    }


def _shell_words(verb: str, experiment: Experiment, variants: Sequence[Variant], given: dict[str, Any]) -> list[str]:
    flags = [f"-v {shlex.quote(variant_text(variant))}" for variant in variants]
    for name, value in given.items():
        flags.append(f"--{name.replace('_', '-')}" + ("" if value is True else f" {shlex.quote(str(value))}"))
    model, _, arguments = experiment.workload.model.partition(" -- ")
    if catalog.model_kind(model) != "script":
        model, arguments = experiment.workload.model, ""
    return [f"ort-workbench {verb} {shlex.quote(model)}", *flags, *[f"-- {arguments}"] * bool(arguments)]


def _python_arguments(experiment: Experiment, variants: Sequence[Variant], given: dict[str, Any]) -> list[str]:
    model = experiment.workload.model
    first = _as_passed(model) if catalog.model_kind(model) == "callable" else repr(model)
    listed = f"variants={[variant_text(variant) for variant in variants]!r}" if variants else ""
    return list(filter(None, [first, listed, ", ".join(f"{name}={value!r}" for name, value in given.items())]))


def _as_passed(model: str) -> str:
    """What was passed from Python. The names of the user's objects are not known, so these are the usual ones."""
    kind, _, name = model.partition(":")
    if kind == "module":
        return "model, batches=batches" + (", loss_fn=loss_fn" if " with " in name else "")
    return "trainer" if kind == "trainer" else name if name.isidentifier() else "your_function"

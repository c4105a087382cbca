"""An experiment while it is being edited. Every edit returns a new draft."""

import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.errors import InputError
from workbench.experiment.base import Value
from workbench.experiment.spec import MAX_VARIANTS, Experiment, Variant
from workbench.experiment.switches import format_variant, parse_variant, unavailable_reason, value_text
from workbench.experiment.switches.table import switches_of
from workbench.experiment.switches.variant import check_variant
from workbench.experiment.workload import TEXT_FILE_FIELDS, usual_dtype, usual_padding
from workbench.inputs import catalog
from workbench.inputs.reproduce import all_settings, as_asked
from workbench.inputs.request import build_experiment
from workbench.ui.forms.devices import device_for, ort_problem
from workbench.ui.forms.fields import FIELDS, applicable
from workbench.ui.forms.switches import SwitchState, switch_states, with_value

MAX_DRAFT_VARIANTS = MAX_VARIANTS
FULL = f"An experiment holds up to {MAX_DRAFT_VARIANTS} variants. Remove one first."
MAX_NAME = 200
_DURATIONS = {"budget", "steps", "timeout", "time_limit"}


@dataclass(frozen=True)
class DraftVariant:
    """It may hold values that cannot run, as a form does while someone types. `problem` says so."""

    backend: str = "ort"
    switches: Mapping[str, Value] = field(default_factory=dict)
    label: str = ""
    """The user's own name for it. Without one, it is named after its switches."""
    origin: Mapping[str, Value] | None = field(default=None, compare=False)
    """The switches of the variant that it was made from."""
    parked: Mapping[str, Mapping[str, Value]] = field(default_factory=dict, compare=False)
    """The switches that it had under other backends, which return with their backend."""
    key: str = field(default_factory=lambda: secrets.token_hex(4), compare=False)
    """Stays the same through every edit, wherever the variant moves."""

    def runs_like(self, other: "DraftVariant | Variant") -> bool:
        return (self.backend, self.switches) == (other.backend, other.switches)

    def copy(self) -> "DraftVariant":
        """A new variant that came from this one."""
        return DraftVariant(self.backend, self.switches, origin=self.switches)

    @property
    def text(self) -> str:
        """The variant as `-v` takes it."""
        try:
            return format_variant(self.backend, self.switches)
        except InputError:
            return f"{self.backend}:" + ",".join(f"{key}={value_text(v)}" for key, v in self.switches.items())

    def problem(self, device: str | None = None) -> str:
        """Why it cannot run on `device`, or nothing. No file is opened."""
        try:
            format_variant(self.backend, self.switches)
        except InputError as error:
            return str(error)
        for name in self.switches if device else ():
            if reason := unavailable_reason(name, str(device)):
                return f"{name} is unavailable on {device}: {reason}."
        return ort_problem(device) if self.backend == "ort" and device and device_for(device)[0] == device else ""


@dataclass(frozen=True)
class Draft:
    """The edits of a variant apply to the selected one. Those that cannot be made raise `InputError`."""

    model: str
    variants: tuple[DraftVariant, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Named as `workbench.compare` names them. One that the model does not take is kept, and left out of a run."""
    selected: int = 0

    @classmethod
    def of(cls, model: str, variants: Iterable[str] = ("eager", "ort"), **settings: Any) -> "Draft":
        """A draft from VARIANT texts, with the last one selected."""
        parsed = tuple(DraftVariant(*parse_variant(text)) for text in variants)
        return cls(model, parsed, settings, len(parsed) - 1)

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> "Draft":
        variants = tuple(_editable(variant) for variant in experiment.variants)
        return cls(experiment.workload.model, variants, all_settings(as_asked(experiment)), len(variants) - 1)

    @classmethod
    def from_stored(cls, experiment: Experiment) -> "Draft":
        """A record names the device that `auto` took, which is `auto` again here."""
        draft = cls.from_experiment(experiment)
        return draft.with_settings(device="auto") if experiment.device == device_for("auto")[0] else draft

    def to_experiment(self) -> Experiment:
        variants = []
        for name, variant in zip(self.names, self.variants, strict=True):
            if problem := variant.problem():
                raise InputError(problem)
            switches = check_variant(variant.backend, variant.switches)
            variants.append(Variant.model_validate({"name": name, "backend": variant.backend, "switches": switches}))
        return build_experiment(self.model, variants, **self.run_settings())

    def run_settings(self) -> dict[str, Any]:
        """The settings that are given and that apply."""
        return {name: value for name, value in self.settings.items() if self.takes(name) and value is not None}

    @property
    def workload(self) -> str:
        """Equal for drafts whose variants train on the same thing, for however long."""
        names = sorted(name for name in applicable(self.model) - _DURATIONS if self.takes(name))
        values = {name: self.value(name) for name in names} | {"device": self._device_name()}
        usual = {name: self.placeholder(name) for name, value in values.items() if value is None}
        return repr([self.model, {name: _plain(value) for name, value in (values | usual).items()}])

    @property
    def device(self) -> str:
        """The device that decides which switches are available."""
        return device_for(str(self.value("device")))[0]

    @property
    def switch_states(self) -> dict[str, SwitchState]:
        """Of every switch, in the selected variant."""
        return switch_states(self.current.switches, self.device, self.current.backend)

    def takes(self, name: str) -> bool:
        """Whether a setting would count in a run, given the model and the other settings."""
        if name == "budget" and self.value("steps") is not None:
            return False
        return name in applicable(self.model) and not (name in TEXT_FILE_FIELDS and self.value("data") is None)

    def placeholder(self, name: str) -> str:
        """What an empty field stands for."""
        builtin = catalog.BUILTINS.get(self.model)
        usual = getattr(builtin.sizes.get(self.value("size")), name, None) if builtin else None
        if usual is None:
            usual = self._default(name)
        if not self.takes(name):
            return "–"
        if usual is None:
            return "none" if name in ("steps", "data", "lora", "time_limit") else "auto"
        return usual if isinstance(usual, str) else f"{usual:g}"

    def value(self, name: str) -> Any:
        """A setting, or its default."""
        value = self.settings.get(name)
        return self._default(name) if value is None else value

    @property
    def current(self) -> DraftVariant:
        return self.variants[self.selected]

    @property
    def names(self) -> list[str]:
        """What each variant will be called: a name that is taken gets a number."""
        names: list[str] = []
        for variant in self.variants:
            stem = variant.label or variant.text[:3990]
            numbered = (stem if number == 1 else f"{stem}#{number}" for number in range(1, len(self.variants) + 2))
            names.append(next(name for name in numbered if name not in names))
        return names

    def origin_of(self, index: int) -> DraftVariant | None:
        """The variant that this one was made from, which may have left the draft; else the nearest simpler one."""
        variant = self.variants[index]
        if variant.origin is not None and variant.origin != variant.switches:
            origin = DraftVariant(variant.backend, variant.origin)
            return next(filter(origin.runs_like, self.variants), origin)
        simpler = [
            other
            for other in self.variants
            if other.backend == variant.backend and other.switches.items() < variant.switches.items()
        ]
        return max(simpler, key=lambda other: len(other.switches), default=None)

    def including(self, variants: Iterable[Variant]) -> "Draft":
        """With those of an experiment's variants that it lacks."""
        draft = self
        for variant in map(_editable, variants):
            if not any(map(variant.runs_like, draft.variants)):
                if len(draft.variants) >= MAX_DRAFT_VARIANTS:
                    raise InputError(f"There is no row for {variant.text}. {FULL}")
                draft = draft.add(variant)
        return draft

    def with_model(self, model: str) -> "Draft":
        return replace(self, model=model.strip())

    def with_settings(self, **settings: Any) -> "Draft":
        return replace(self, settings={**self.settings, **settings})

    def set_field(self, name: str, value: Any) -> "Draft":
        """A setting as a control gives it: blank is the default. Other data has other columns."""
        value = (value.strip() or None) if isinstance(value, str) else value
        columns = dict.fromkeys(TEXT_FILE_FIELDS) if name == "data" else {}
        return self.with_settings(**columns, **{name: value})

    def select(self, index: int) -> "Draft":
        return replace(self, selected=max(0, min(index, len(self.variants) - 1)))

    def add(self, variant: DraftVariant | None = None) -> "Draft":
        """Append a variant, by default a plain `ort`, and select it."""
        if len(self.variants) >= MAX_DRAFT_VARIANTS:
            raise InputError(FULL)
        return replace(self, variants=(*self.variants, variant or DraftVariant()), selected=len(self.variants))

    def duplicate(self) -> "Draft":
        return self.add(self.current.copy())

    def remove(self, index: int | None = None) -> "Draft":
        """Another variant than the selected one goes without moving the selection."""
        if len(self.variants) == 1:
            raise InputError("An experiment needs at least one variant.")
        index = self.selected if index is None else index
        return replace(self, variants=self.select(index)._others()).select(self.selected - (index < self.selected))

    def make_baseline(self) -> "Draft":
        return replace(self, variants=(self.current, *self._others()), selected=0)

    def rename(self, label: str) -> "Draft":
        """An empty name brings back the automatic one."""
        if len(label) > MAX_NAME:
            raise InputError(f"A variant's name holds at most {MAX_NAME} characters; this one has {len(label)}.")
        return self._edit(label=" ".join(label.split()))

    def set_backend(self, backend: str) -> "Draft":
        """The switches that the new backend takes stay, unless the variant had that backend before."""
        format_variant(backend, {})
        if backend == self.current.backend:
            return self
        parked = {**self.current.parked, self.current.backend: self.current.switches}
        shared = {name: value for name, value in self.current.switches.items() if name in switches_of(backend)}
        return self._edit(backend=backend, switches=parked.pop(backend, shared), parked=parked, origin=None)

    def set_switch(self, name: str, value: Any) -> "Draft":
        """A blank, or the value that the switch would have anyway, takes it out of the variant."""
        return self.set_switches(with_value(self.current.switches, name, value, self.device, self.current.backend))

    def set_switches(self, switches: Mapping[str, Any]) -> "Draft":
        """Replace all switches of the selected variant."""
        backend = self.current.backend
        for name in switches.keys() - switches_of(backend).keys():
            raise InputError(f"The backend {backend} does not take {name}. Select another variant.")
        origin = self.current.switches if self.current.origin is None else self.current.origin
        return self._edit(switches=dict(switches), origin=origin) if switches != self.current.switches else self

    def _default(self, name: str) -> Any:
        if name == "dtype":
            return usual_dtype(self.run_settings().get("lora"), self.value("precision"))
        if name == "padding":
            return usual_padding(self.settings.get("data"))
        return FIELDS[name].default if name in FIELDS else None

    def _device_name(self) -> str:
        return self.device if self.value("device") == "auto" else str(self.value("device"))

    def _others(self) -> tuple[DraftVariant, ...]:
        return self.variants[: self.selected] + self.variants[self.selected + 1 :]

    def _edit(self, **changes: Any) -> "Draft":
        variants = list(self.variants)
        variants[self.selected] = replace(self.current, **changes)
        return replace(self, variants=tuple(variants))


def _plain(value: Any) -> str:
    """The same text for 8 and 8.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _editable(variant: Variant) -> DraftVariant:
    switches = check_variant(variant.backend, variant.switches)
    try:
        automatic = parse_variant(re.sub(r"#\d+$", "", variant.name)) == (variant.backend, switches)
    except InputError:
        automatic = False
    return DraftVariant(variant.backend, switches, "" if automatic else variant.name)

"""An experiment while it is being edited. Every edit returns a new draft."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.errors import InputError
from workbench.experiment.spec import Experiment, Variant
from workbench.experiment.switches import check_switches, format_variant, parse_variant, unavailable_reason, value_text
from workbench.experiment.workload import TEXT_FILE_FIELDS
from workbench.inputs import catalog
from workbench.inputs.preparing import build_experiment
from workbench.inputs.reproduce import as_asked
from workbench.ui.forms.fields import FIELDS, applicable
from workbench.ui.forms.switches import with_value

MAX_DRAFT_VARIANTS = 8
MAX_NAME = 200


@dataclass(frozen=True)
class DraftVariant:
    """It may hold values that cannot run, as a form does while someone types. `problem` says so."""

    backend: str = "ort"
    switches: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""
    """The user's own name for it. Without one, it is named after its switches."""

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
        return ""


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
        if len(experiment.variants) > MAX_DRAFT_VARIANTS:
            raise InputError(
                f"The editor holds {MAX_DRAFT_VARIANTS} variants, and this experiment has {len(experiment.variants)}. "
                "Run it with `ort-workbench run`."
            )
        asked = as_asked(experiment)
        settings = asked.workload.model_dump() | asked.model_dump(exclude={"workload", "variants"})
        settings["budget"], settings["timeout"] = settings.pop("budget_s"), settings.pop("timeout_s")
        model = settings.pop("model")
        variants = tuple(_editable(variant) for variant in experiment.variants)
        return cls(model, variants, settings, len(variants) - 1)

    def to_experiment(self) -> Experiment:
        variants = []
        for name, variant in zip(self.names, self.variants, strict=True):
            if problem := variant.problem():
                raise InputError(problem)
            switches = check_switches(variant.switches)
            variants.append(Variant.model_validate({"name": name, "backend": variant.backend, "switches": switches}))
        return build_experiment(self.model, variants, **self.run_settings())

    def run_settings(self) -> dict[str, Any]:
        """The settings that are given and that apply."""
        return {name: value for name, value in self.settings.items() if self.takes(name) and value is not None}

    def takes(self, name: str) -> bool:
        """Whether a setting would count in a run, given the model and the other settings."""
        if name == "budget" and self.value("steps") is not None:
            return False
        return name in applicable(self.model) and not (name in TEXT_FILE_FIELDS and self.value("data") is None)

    def placeholder(self, name: str) -> str:
        """What an empty field stands for."""
        builtin = catalog.BUILTINS.get(self.model)
        usual = getattr(builtin.sizes.get(self.value("size")), name, None) if builtin else None
        if usual is None and name in FIELDS:
            usual = FIELDS[name].default
        if not self.takes(name):
            return "–"
        return f"{usual:g}" if usual is not None else "none" if name in ("steps", "data") else "auto"

    def value(self, name: str) -> Any:
        """A setting, or its default."""
        value = self.settings.get(name)
        return FIELDS[name].default if value is None and name in FIELDS else value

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
            raise InputError(f"An experiment holds up to {MAX_DRAFT_VARIANTS} variants. Remove one first.")
        return replace(self, variants=(*self.variants, variant or DraftVariant()), selected=len(self.variants))

    def duplicate(self) -> "Draft":
        return self.add(replace(self.current, label=""))

    def remove(self) -> "Draft":
        if len(self.variants) == 1:
            raise InputError("An experiment needs at least one variant.")
        return replace(self, variants=self._others()).select(self.selected)

    def make_baseline(self) -> "Draft":
        return replace(self, variants=(self.current, *self._others()), selected=0)

    def rename(self, label: str) -> "Draft":
        """An empty name brings back the automatic one."""
        if len(label) > MAX_NAME:
            raise InputError(f"A variant's name holds at most {MAX_NAME} characters; this one has {len(label)}.")
        return self._edit(label=" ".join(label.split()))

    def set_backend(self, backend: str) -> "Draft":
        format_variant(backend, {})
        return self._edit(backend=backend, switches=self.current.switches if backend == "ort" else {})

    def set_switch(self, name: str, value: Any) -> "Draft":
        """A blank, or the value that the switch would have anyway, takes it out of the variant."""
        return self.set_switches(with_value(self.current.switches, name, value))

    def set_switches(self, switches: Mapping[str, Any]) -> "Draft":
        """Replace all switches of the selected variant."""
        if switches and self.current.backend != "ort":
            raise InputError(f"The backend {self.current.backend} takes no switches. Select an ort variant.")
        return self._edit(switches=dict(switches))

    def _others(self) -> tuple[DraftVariant, ...]:
        return self.variants[: self.selected] + self.variants[self.selected + 1 :]

    def _edit(self, **changes: Any) -> "Draft":
        variants = list(self.variants)
        variants[self.selected] = replace(self.current, **changes)
        return replace(self, variants=tuple(variants))


def _editable(variant: Variant) -> DraftVariant:
    switches = check_switches(variant.switches)
    try:
        automatic = parse_variant(re.sub(r"#\d+$", "", variant.name)) == (variant.backend, switches)
    except InputError:
        automatic = False
    return DraftVariant(variant.backend, switches, "" if automatic else variant.name)

"""All that one browser tab knows. The server keeps none of it, so a reload or a restart loses nothing."""

from typing import Any, Literal, Self

from pydantic import ValidationError, model_validator

from workbench.experiment.base import Frozen, Value
from workbench.experiment.switches import BACKENDS, switches_of
from workbench.ui.forms import MAX_DRAFT_VARIANTS, Draft, Editing, tune_form

MAX_RUNS = 24
Place = Literal["workload", "board", "switches", "import"]


class Notice(Frozen):
    text: str
    kind: Literal["info", "warning", "problem"] = "info"
    place: Place = "board"


class Started(Frozen):
    """A run that this tab started, or a comparison that it opened."""

    key: str
    """The job's key until it has ended, and then the comparison's id."""
    workload: str
    purpose: str = "run"
    """What it is for, until it has ended: `run`, `tune`, `refine`, and so on."""
    renews: str = ""
    """The variant that it measures afresh."""


class Swept(Frozen):
    """The last sweep that has ended."""

    workload: str
    points: tuple[tuple[Value, str | None], ...]
    """Each batch size, and its comparison's id unless it was too large to try."""
    cap_bytes: int | None
    cut_short: str


class Form(Frozen):
    editing: Editing
    runs: tuple[Started, ...] = ()
    at_once: bool = False
    """Whether a flipped switch is run without being asked."""
    query: str = ""
    search: dict[str, str] = {field.name: "" for field in tune_form.FIELDS}
    """The fields of the searches and the sweep, as typed."""
    swept: Swept | None = None
    notices: tuple[Notice, ...] = ()
    """They stay until the next edit, even one that is refused."""

    @classmethod
    def read(cls, text: str) -> "Form | None":
        """Nothing for a new tab, or for the form of another release."""
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return None

    @property
    def draft(self) -> Draft:
        return self.editing.draft

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def to(self, draft: Draft, typing: str = "") -> Self:
        return self.but(editing=self.editing.to(draft, typing))

    def saying(self, *notices: Notice) -> Self:
        return self.but(notices=(*self.notices, *notices))

    def with_run(self, started: Started) -> Self:
        others = [run for run in self.runs if run.key != started.key]
        renews = started.renews or next((run.renews for run in self.runs if run.key == started.key), "")
        started = started.model_copy(update={"renews": renews})
        return self.but(runs=(*others, started)[-MAX_RUNS:])

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        draft = self.draft
        known = all(
            v.backend in BACKENDS and v.switches.keys() <= switches_of(v.backend).keys() for v in draft.variants
        )
        if not (known and 0 <= draft.selected < len(draft.variants) <= MAX_DRAFT_VARIANTS):
            raise ValueError("not a draft")
        return self

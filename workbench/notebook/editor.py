"""Adds, names and configures the variants."""

from collections.abc import Callable, Iterable
from functools import partial

import ipywidgets as widgets

from workbench.experiment.switches import BACKENDS
from workbench.notebook import controls
from workbench.notebook.form import Form
from workbench.notebook.switches import SwitchBoard
from workbench.ui.forms import MAX_DRAFT_VARIANTS, Draft


class VariantEditor(controls.Part):
    """Use it alone as `workbench.compare(model, editor.variants)`."""

    def __init__(self, variants: Iterable[str] | None = None, *, _form: Form | None = None) -> None:
        self._form = form = _form or Form(variants=variants)
        self._notice, self._problems = controls.Notice(), controls.Notice()

        def button(label: str, change: Callable[[Draft], Draft], *classes: str) -> widgets.Button:
            return controls.button(label, lambda: form.edit(change, self._notice), *classes)

        self._slots = [
            button("", partial(Draft.select, index=place), "variant", f"variant-{place}")
            for place in range(MAX_DRAFT_VARIANTS)
        ]
        self._add, self._duplicate = button("Add", Draft.add), button("Duplicate", Draft.duplicate)
        self._first, self._remove = button("Make baseline", Draft.make_baseline), button("Remove", Draft.remove)
        self._backend = controls.styled(widgets.Dropdown(description="Backend", options=BACKENDS), "field")
        self._name = widgets.Text(description="Name", placeholder="after its switches", continuous_update=False)
        form.bind(self._backend, Draft.set_backend, self._notice)
        form.bind(self._name, Draft.rename, self._notice)
        variants_side = controls.column(
            controls.column(*self._slots, kind="variants"),
            controls.row(self._add, self._duplicate, self._first, self._remove),
            controls.row(self._backend, controls.styled(self._name, "field", "wide"), kind="fields"),
            controls.text("The first variant is the baseline. Click a variant to edit it."),
            self._problems,
            self._notice,
        )
        board = SwitchBoard(form, self._notice)
        super().__init__(
            controls.row(controls.styled(variants_side, "narrow"), controls.styled(board, "broad"), kind="sides")
        )
        form.watch(self._redraw)

    @property
    def variants(self) -> list[str]:
        """The variants as `workbench.compare` and `-v` take them."""
        return [variant.text for variant in self._form.draft.variants]

    def _redraw(self, draft: Draft) -> None:
        names = draft.names
        for place, slot in enumerate(self._slots):
            slot.description = names[place] if place < len(names) else ""
            controls.mark(slot, "hidden", place >= len(names))
            controls.mark(slot, "selected", place == draft.selected)
        self._add.disabled = self._duplicate.disabled = len(names) == MAX_DRAFT_VARIANTS
        self._first.disabled, self._remove.disabled = draft.selected == 0, len(names) == 1
        self._backend.value, self._name.value = draft.current.backend, draft.current.label
        problems = (variant.problem(self._form.device) for variant in draft.variants)
        self._problems.say(" ".join(dict.fromkeys(filter(None, problems))))

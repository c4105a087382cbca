"""Adds, names and configures the variants."""

from collections.abc import Callable, Iterable, Sequence

import ipywidgets as widgets

from workbench.experiment.switches import BACKENDS
from workbench.notebook import controls
from workbench.notebook.form import Form
from workbench.notebook.scores import ScoreRows, ShowGraphs
from workbench.notebook.switches import SwitchBoard
from workbench.ui.forms import MAX_DRAFT_VARIANTS, Draft, Scoreboard


class VariantEditor(controls.Part):
    """Use it alone as `workbench.compare(model, editor.variants)`."""

    def __init__(
        self,
        variants: Iterable[str] | None = None,
        *,
        _form: Form | None = None,
        _below: Sequence[widgets.Widget] = (),
        _on_flip: Callable[[], None] = lambda: None,
        _show_graphs: ShowGraphs | None = None,
    ) -> None:
        self._form = form = _form or Form(variants=variants)
        self._notice, self._problems = form.notice(), controls.Notice()

        def button(label: str, change: Callable[[Draft], Draft], *classes: str) -> widgets.Button:
            return controls.button(label, lambda: form.edit(change, self._notice), "small", *classes)

        self._add, self._duplicate = button("Add", Draft.add), button("Duplicate", Draft.duplicate)
        self._first = button("Make baseline", Draft.make_baseline)
        self._remove = button("Remove", Draft.remove, "once")
        self._undo, self._redo = (
            controls.button("Undo", form.undo, "small"),
            controls.button("Redo", form.redo, "small"),
        )
        self._backend = controls.styled(widgets.Dropdown(description="Backend", options=BACKENDS), "field")
        self._name = widgets.Text(description="Name", placeholder="after its switches", continuous_update=False)
        form.bind(self._backend, Draft.set_backend, self._notice)
        form.bind(self._name, Draft.rename, self._notice)
        self._title = controls.text("", "group")
        rows = ScoreRows(form, self._notice, _show_graphs)
        variants_side = controls.column(
            controls.text("Variants · the first is the baseline", "group"),
            rows,
            controls.row(
                controls.row(self._add, self._duplicate, self._first, self._remove),
                controls.row(self._undo, self._redo),
                kind="apart",
            ),
            self._problems,
            self._notice,
            *_below,
        )
        switches_side = controls.column(
            self._title,
            controls.row(self._backend, controls.styled(self._name, "field", "wide"), kind="fields"),
            SwitchBoard(form, self._notice, _on_flip),
        )
        sides = controls.styled(variants_side, "broad"), controls.styled(switches_side, "narrow")
        super().__init__(controls.row(*sides, kind="sides"))
        self._page.keep_current(self._title, *controls.family(rows))
        form.watch_scores(self._retitle)
        form.watch(self._redraw)

    @property
    def variants(self) -> list[str]:
        """The variants as `workbench.compare` and `-v` take them."""
        return [variant.text for variant in self._form.draft.variants]

    def _retitle(self, board: Scoreboard) -> None:
        self._title.value = f"Switches of {board.badges[board.draft.selected].letter}"

    def _redraw(self, draft: Draft) -> None:
        count, editing = len(draft.variants), self._form.editing
        self._add.disabled = self._duplicate.disabled = count == MAX_DRAFT_VARIANTS
        self._first.disabled, self._remove.disabled = draft.selected == 0, count == 1
        self._undo.disabled, self._redo.disabled = not editing.past, not editing.future
        self._backend.value, self._name.value = draft.current.backend, draft.current.label
        problems = (variant.problem(draft.device) for variant in draft.variants)
        self._problems.say(" ".join(dict.fromkeys(filter(None, problems))))

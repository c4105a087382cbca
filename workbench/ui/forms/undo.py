"""A draft with the steps that led to it, for undo and redo."""

from dataclasses import dataclass, replace

from workbench.ui.forms.draft import Draft

MAX_UNDO = 50


@dataclass(frozen=True)
class Editing:
    draft: Draft
    past: tuple[Draft, ...] = ()
    future: tuple[Draft, ...] = ()
    typing: str = ""
    """The control that the last step was typed into."""

    def to(self, draft: Draft, typing: str = "") -> "Editing":
        """Take a step. Selecting a variant is none, and keys typed in a row into one control make one."""
        if draft == self.draft or (not typing and draft == self.draft.select(draft.selected)):
            return replace(self, draft=draft, typing=self.typing if draft == self.draft else "")
        past = self.past if typing and typing == self.typing else (*self.past, self.draft)
        return Editing(draft, past[-MAX_UNDO:], (), typing)

    def before(self, typing: str) -> Draft:
        """The draft that a key typed into this control applies to, so that "12" owes nothing to the "1" on its way."""
        return self.past[-1] if typing and typing == self.typing and self.past else self.draft

    def amended(self, draft: Draft) -> "Editing":
        """Make a change part of the last step."""
        return replace(self, draft=draft)

    def undo(self) -> "Editing":
        return Editing(self.past[-1], self.past[:-1], (*self.future, self.draft)) if self.past else self

    def redo(self) -> "Editing":
        return Editing(self.future[-1], (*self.past, self.draft), self.future[:-1]) if self.future else self

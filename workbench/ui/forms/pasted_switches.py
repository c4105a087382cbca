"""Pasted settings, added to the selected variant."""

from collections.abc import Callable
from functools import reduce

from workbench.errors import InputError
from workbench.experiment.switches import SWITCHES
from workbench.experiment.switches.importing import read_switches
from workbench.ui.forms.draft import Draft
from workbench.ui.forms.scoreboard import Scoreboard
from workbench.words import count


def imported(board: Scoreboard, text: str, refusal: Callable[[str], str]) -> tuple[Draft, str, list[str]]:
    """The draft, a sentence on what it took, and one on each setting that it did not. `refusal` gives a reason."""
    if not text.strip():
        raise InputError("Paste the settings into the box first.")
    found = read_switches(text)
    taken = {name: value for name, value in found.switches.items() if not refusal(name)}
    refused = [
        f"Skipped {SWITCHES[name].env or name}: {refusal(name)}." for name in found.switches if name not in taken
    ]

    def add(draft: Draft) -> Draft:
        return reduce(lambda draft, switch: draft.set_switch(*switch), taken.items(), draft)

    draft = board.draft
    if taken:
        draft = board.edit(add) if draft.current.backend == "ort" else add(draft.add())
    done = f"Imported {count(len(taken), 'switch', 'switches')}{': ' if taken else ''}{', '.join(taken)}."
    return draft, done, [*found.skipped, *refused]

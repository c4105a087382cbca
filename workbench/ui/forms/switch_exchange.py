"""The selected variant's switches, taken from pasted text and written out for a training script."""

from collections.abc import Callable
from functools import reduce

from workbench.errors import InputError
from workbench.experiment.switches import SWITCHES, Exported, export_env, export_json, switches_of
from workbench.experiment.switches.pasted_forms import read_switches
from workbench.results.analysis.enable_line import enable_line, read_enable_line
from workbench.ui.forms.draft import Draft, DraftVariant
from workbench.ui.forms.scoreboard import Scoreboard
from workbench.words import count


def imported(board: Scoreboard, text: str, refusal: Callable[[str], str]) -> tuple[Draft, str, list[str]]:
    """The draft, a sentence on what it took, and one on each setting that it did not. `refusal` gives a reason."""
    if not text.strip():
        raise InputError("Paste the settings into the box first.")
    if line := read_enable_line(text):
        backend, switches = line
        variant = DraftVariant(backend, {name: value for name, value in switches.items() if not refusal(name)})
        skipped = [f"Skipped {name}: {refusal(name)}." for name in switches if name not in variant.switches]
        return board.draft.add(variant), f"Added {variant.text}.", skipped
    found = read_switches(text)
    taken = {name: value for name, value in found.switches.items() if not refusal(name)}
    refused = [
        f"Skipped {SWITCHES[name].env or name}: {refusal(name)}." for name in found.switches if name not in taken
    ]

    def add(draft: Draft) -> Draft:
        return reduce(lambda draft, switch: draft.set_switch(*switch), taken.items(), draft)

    draft = board.draft
    if taken:
        draft = board.edit(add) if taken.keys() <= switches_of(draft.current.backend).keys() else add(draft.add())
    done = f"Imported {count(len(taken), 'switch', 'switches')}{': ' if taken else ''}{', '.join(taken)}."
    return draft, done, [*found.skipped, *refused]


def exported(draft: Draft) -> dict[str, Exported]:
    """By title, each form that the variant's backend can read."""
    variant = draft.current
    if variant.problem():
        return {}
    forms = {"In your training script": Exported(enable_line(variant.backend, variant.switches, draft.model))}
    if any(switch.env for switch in switches_of(variant.backend).values()):
        forms["As environment variables"] = export_env(variant.switches)
        forms["As ORTModule's JSON configuration"] = export_json(variant.switches)
    return forms

"""Every decision that the app and the notebook panel share, apart from any widget library."""

from workbench.ui.forms.comparison_choices import stored_choices
from workbench.ui.forms.devices import device_for
from workbench.ui.forms.draft import MAX_DRAFT_VARIANTS, Draft, DraftVariant
from workbench.ui.forms.fields import DATA, FIELDS, TEXT_FILE, Field, applicable, in_form_words, model_note
from workbench.ui.forms.measurements import Run
from workbench.ui.forms.presets import PRESETS, Preset, first_draft
from workbench.ui.forms.scoreboard import Scoreboard
from workbench.ui.forms.switches import COMMON, SwitchState, groups, matches, switch_states
from workbench.ui.forms.undo import Editing

__all__ = [
    "COMMON",
    "DATA",
    "FIELDS",
    "MAX_DRAFT_VARIANTS",
    "PRESETS",
    "TEXT_FILE",
    "Draft",
    "DraftVariant",
    "Editing",
    "Field",
    "Preset",
    "Run",
    "Scoreboard",
    "SwitchState",
    "applicable",
    "device_for",
    "first_draft",
    "groups",
    "in_form_words",
    "matches",
    "model_note",
    "stored_choices",
    "switch_states",
]

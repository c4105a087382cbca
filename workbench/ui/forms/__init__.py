"""What the app and the notebook panel let a user edit, apart from any widget library."""

from workbench.ui.forms.draft import MAX_DRAFT_VARIANTS, Draft, DraftVariant
from workbench.ui.forms.fields import FIELDS, Field, applicable, model_note
from workbench.ui.forms.presets import PRESETS, Preset
from workbench.ui.forms.switches import COMMON, SwitchState, groups, matches, switch_states

__all__ = [
    "COMMON",
    "FIELDS",
    "MAX_DRAFT_VARIANTS",
    "PRESETS",
    "Draft",
    "DraftVariant",
    "Field",
    "Preset",
    "SwitchState",
    "applicable",
    "groups",
    "matches",
    "model_note",
    "switch_states",
]

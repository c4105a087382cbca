"""The switches of the backends: one table, and everything that reads or writes their values."""

from workbench.experiment.switches.availability import describe, unavailable_reason
from workbench.experiment.switches.check import check_switches
from workbench.experiment.switches.export_forms import Exported, export_env, export_json, export_wrap_call
from workbench.experiment.switches.pasted_forms import Imported, read_switches
from workbench.experiment.switches.plans import plan_id
from workbench.experiment.switches.precedence import Effective, implied_by, resolve
from workbench.experiment.switches.switch import BACKENDS, Switch, value_text
from workbench.experiment.switches.table import SWITCHES, switches_of
from workbench.experiment.switches.variant import format_variant, parse_variant

__all__ = [
    "BACKENDS",
    "SWITCHES",
    "Effective",
    "Exported",
    "Imported",
    "Switch",
    "check_switches",
    "describe",
    "export_env",
    "export_json",
    "export_wrap_call",
    "format_variant",
    "implied_by",
    "parse_variant",
    "plan_id",
    "read_switches",
    "resolve",
    "switches_of",
    "unavailable_reason",
    "value_text",
]

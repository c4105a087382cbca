"""The switches of the `ort` backend: one table, and everything that reads or writes their values."""

from workbench.options.availability import describe, unavailable_reason
from workbench.options.check import check_switches
from workbench.options.exporting import Exported, export_env, export_json, export_wrap_call
from workbench.options.importing import import_switches
from workbench.options.plans import plan_id
from workbench.options.precedence import Effective, resolve
from workbench.options.switch import Switch, value_text
from workbench.options.table import SWITCHES
from workbench.options.variant import BACKENDS, format_variant, parse_variant

__all__ = [
    "BACKENDS",
    "SWITCHES",
    "Effective",
    "Exported",
    "Switch",
    "check_switches",
    "describe",
    "export_env",
    "export_json",
    "export_wrap_call",
    "format_variant",
    "import_switches",
    "parse_variant",
    "plan_id",
    "resolve",
    "unavailable_reason",
    "value_text",
]

"""Ids for the memory optimizer's recompute plans, in a spelling that is safe in a VARIANT and in a shell.

ORT writes a plan as `Reshape+Where+:1:-1`: its operators, its kind (2 for a compromise) and how many occurrences to
recompute (-1 for all). The id of that plan is `Reshape.Where`. A compromise ends in `-compromise`, a count in `@3`,
and `/` joins plans that ORT lists together.
"""

import re
from urllib.parse import unquote

from workbench.errors import InputError

_ORT_PLAN = re.compile(r"(?P<operators>.*?)\+?(?::(?P<kind>\d):(?P<count>-?\d+))?", re.DOTALL)
_ID = re.compile(r"(?P<operators>[\w%]+(?:\.[\w%]+)*)(?P<compromise>-compromise)?(?:@(?P<count>\d{1,6}))?", re.ASCII)


def plan_id(subgraph: str) -> str:
    """Return the id of a plan as ORT's log spells it, with or without its `:kind:count`."""
    ids = []
    for part in subgraph.split(","):
        plan = _ORT_PLAN.fullmatch(part.strip())
        assert plan, "the pattern matches any text"
        text = ".".join(_escape(operator) for operator in plan["operators"].split("+"))
        if plan["kind"] == "2":
            text += "-compromise"
        if plan["count"] not in (None, "-1"):
            text += f"@{plan['count']}"
        ids.append(text)
    return "/".join(ids)


def ort_plan(identifier: str) -> str:
    """Return a plan id as ORT's configuration file spells it."""
    parts = []
    for part in identifier.split("/"):
        plan = _ID.fullmatch(part)
        if not plan:
            raise InputError(
                f"'{identifier[:80]}' is not the id of a recompute plan. An id joins operators with dots, "
                "such as BiasGelu or Reshape.Where, and + goes between ids."
            )
        operators = "".join(unquote(operator) + "+" for operator in plan["operators"].split("."))
        parts.append(f"{operators}:{2 if plan['compromise'] else 1}:{plan['count'] or -1}")
    return ",".join(parts)


def _escape(operator: str) -> str:
    return re.sub(r"\W", lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), operator, flags=re.ASCII)

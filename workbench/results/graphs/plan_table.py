"""Reads the memory optimizer's table of candidate plans."""

import re

from workbench.experiment.graph import RecomputePlan
from workbench.experiment.switches import plan_id

# " - Plan 1  :  OFF  :  BiasGelu+:1:-1  2  524,288  2048.0*input_ids_dim0*input_ids_dim1"
_ROW = re.compile(r"Plan \d+\s+:\s+(?P<state>ON|OFF)\s+:\s+(?P<plan>\S.*:\d:-?\d+)\s+(?P<count>\d+)\s+(?P<saving>\S.*)")
_BYTES = re.compile(r"\d[\d,]*")


def recompute_plans(log: str) -> list[RecomputePlan]:
    """The plans in `OrtReport.recompute_log`, the largest saving first.

    The savings are ORT's estimates, each for that plan alone. They need not add up when plans are combined.
    """
    plans: dict[str, RecomputePlan] = {}
    for row in _ROW.finditer(log):
        saved, formula = re.split(r"\s{2,}", row["saving"].strip() + "  ")[:2]
        plan = RecomputePlan(
            id=plan_id(row["plan"]),
            subgraph=", ".join(map(_operators, row["plan"].split(","))),
            count=int(row["count"]),
            saved_bytes=int(saved.replace(",", "")) if _BYTES.fullmatch(saved) else None,
            saved_formula=formula,
            active=row["state"] == "ON",
        )
        plans[plan.id] = _added(plans[plan.id], plan) if plan.id in plans else plan
    return sorted(plans.values(), key=lambda plan: -(plan.saved_bytes or 0))


def _added(first: RecomputePlan, second: RecomputePlan) -> RecomputePlan:
    """A variant with several graphs has a table for each, and a plan applies to them all."""
    saved = None if first.saved_bytes is None or second.saved_bytes is None else first.saved_bytes + second.saved_bytes
    formula = f"{first.saved_formula} + {second.saved_formula}"
    return first.model_copy(
        update={"count": first.count + second.count, "saved_bytes": saved, "saved_formula": formula}
    )


def _operators(plan: str) -> str:
    operators, kind, _ = plan.rsplit(":", 2)
    return " → ".join(operators.strip().rstrip("+").split("+")) + (" (compromise)" if kind == "2" else "")

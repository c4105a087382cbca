"""The experiment that tries some of the memory optimizer's plans."""

from collections.abc import Sequence

from workbench.errors import InputError
from workbench.experiment.graph import RecomputePlan
from workbench.experiment.spec import Experiment
from workbench.experiment.switches import format_variant
from workbench.inputs.request import name_variants
from workbench.words import size

_OTHER_WAYS = ("memory_optimization_level", "memory_optimizer_config_file_path")


def largest_first(plans: Sequence[RecomputePlan]) -> list[RecomputePlan]:
    return sorted(plans, key=lambda plan: -(plan.saved_bytes or 0))


def saving(plan: RecomputePlan) -> str:
    return "size unknown" if plan.saved_bytes is None else size(plan.saved_bytes)


def with_plans(experiment: Experiment, index: int, plans: Sequence[str]) -> Experiment:
    """The baseline, the variant whose plans were listed, and a new variant that recomputes just `plans`."""
    if not plans:
        raise InputError("Tick at least one plan.")
    source = experiment.variants[index]
    switches = {name: value for name, value in source.switches.items() if name not in _OTHER_WAYS}
    # The ids mean the same only if ORT looks for plans in the same way.
    if source.switches.get("memory_optimization_level"):
        switches.setdefault("recompute_probe_config", "1:1")
    new = format_variant("ort", switches | {"recompute_plans": tuple(plans)})
    kept = [experiment.variants[position] for position in sorted({0, index})]
    return experiment.model_copy(update={"variants": name_variants([*kept, new])})

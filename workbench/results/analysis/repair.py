"""What cures a variant that failed, or that trained something else than PyTorch."""

import re
from collections.abc import Mapping

from workbench.experiment.base import Value
from workbench.experiment.record import Record
from workbench.experiment.spec import Experiment, Variant
from workbench.experiment.switches import format_variant, switches_of
from workbench.experiment.switches.recipes import RECIPES
from workbench.inputs.request import name_variants
from workbench.results.analysis.failures import MISSING_OPERATOR, ORT_FAULT
from workbench.results.analysis.schema import VariantResult
from workbench.results.analysis.speeds import lacking

OUTCOMES = {
    "failed": "failed",
    "timed_out": "timed out",
    "out_of_memory": "ran out of memory",
    "fell_back": "fell back",
}
"""The statuses that are faults, in words."""
_SAFE = {name: RECIPES["safe"][name] for name in ("capture", "torch_fallback")}
"""The part of the safe recipe that repairs."""
_OTHER_CAUSES = re.compile(
    r"crashed with|ended early|DistributedDataParallel|\bdisk\b|space left|sparse gradients|PyTorch's side|loss became"
)


def has_fault(variant: VariantResult) -> bool:
    return variant.status in OUTCOMES or variant.parity.verdict == "mismatch"


def with_cures(record: Record, variants: list[VariantResult]) -> list[VariantResult]:
    """The variants, each failure's message ending in what the trace froze and in the cure."""
    return [
        variant.model_copy(update={"message": _sentences(variant.message, _frozen(record, index), said)})
        if variant.status in ("failed", "fell_back")
        and (said := cure(record, variants, index))
        and "recipe=safe" not in variant.message
        else variant
        for index, variant in enumerate(variants)
    ]


def cure(record: Record, variants: list[VariantResult], index: int) -> str:
    """A sentence, or nothing if no switch would help."""
    asked = record.experiment.variants
    if found := _spoiling_switches(record, variants, index):
        return f"Leave out `{found[1]}`: {asked[found[0]].name} trains correctly."
    if not _is_repairable(record, variants, index):
        return ""
    if (tried := _place_of_repair(record, variants, index)) is not None:
        recipe = asked[tried].switches.get("recipe", "safe")
        return f"`recipe={recipe}` cures it: {asked[tried].name} trains correctly." if _works(variants[tried]) else ""
    if variants[index].message.startswith(MISSING_OPERATOR) and not asked[index].switches.get("torch_fallback"):
        return "`torch_fallback=true` has PyTorch run that operator, and `recipe=safe` includes it."
    return "`recipe=safe` should cure it: it leaves to PyTorch what ORT cannot run as written."


def to_repair(record: Record, variants: list[VariantResult]) -> list[int]:
    """The variants that `recipe=safe` should cure, and on which it has not been tried."""
    return [
        index
        for index in range(len(variants))
        if _is_repairable(record, variants, index)
        and _place_of_repair(record, variants, index) is None
        and not _spoiling_switches(record, variants, index)
    ]


def repaired_experiment(record: Record, variants: list[VariantResult]) -> Experiment:
    """The same experiment, with each of those variants repaired."""
    asked: list[Variant | str] = list(record.experiment.variants)
    for index in to_repair(record, variants):
        asked[index] = format_variant(variants[index].backend, _repaired(record.experiment.variants[index].switches))
    return record.experiment.model_copy(update={"variants": name_variants(asked)})


def _repaired(switches: Mapping[str, Value]) -> dict[str, Value]:
    kept = {name: value for name, value in switches.items() if name not in _SAFE}
    return kept | ({"recipe": "safe"} if kept.get("recipe", "stock") in ("stock", "safe") else _SAFE)


def _is_safe(switches: Mapping[str, Value]) -> bool:
    return _SAFE.items() <= {**RECIPES.get(str(switches.get("recipe")), {}), **switches}.items()


def _place_of_repair(record: Record, variants: list[VariantResult], index: int) -> int | None:
    """A variant that has this one's switches and the repair, which `recipe=fast` includes. One that works goes first.

    A variant that has the repair already is its own.
    """
    asked = record.experiment.variants
    wanted = {name: value for name, value in _repaired(asked[index].switches).items() if name != "recipe"}
    places = [
        place
        for place, other in enumerate(asked)
        if other.backend == asked[index].backend and _is_safe(other.switches)
        if wanted.items() <= _repaired(other.switches).items()
    ]
    if index in places:
        return index
    return min(places, key=lambda place: (not _works(variants[place]), len(asked[place].switches)), default=None)


def _works(variant: VariantResult) -> bool:
    return variant.status == "ok" and variant.parity.verdict == "match"


def _is_repairable(record: Record, variants: list[VariantResult], index: int) -> bool:
    variant = variants[index]
    if not {*_SAFE, *variant.switches} <= switches_of(variant.backend).keys():  # Or they are another release's.
        return False
    check = record.variants[index].check
    froze = variant.parity.verdict == "unchecked" and check and check.freezes.undecided
    if froze or variant.parity.verdict == "mismatch":
        return True
    if variant.status not in ("failed", "fell_back") or _OTHER_CAUSES.search(variant.message):
        return False
    # Any other error is ORT's only if PyTorch ran the same model without it.
    eager = [
        other.status == "ok"
        for other, asked in zip(variants, record.experiment.variants, strict=True)
        if asked.is_plain
    ]
    return variant.message.startswith(ORT_FAULT) or (bool(eager) and all(eager))


def _spoiling_switches(record: Record, variants: list[VariantResult], index: int) -> tuple[int, str] | None:
    found = lacking(record.experiment.variants, index)
    return found if found and _works(variants[found[0]]) and has_fault(variants[index]) else None


def _frozen(record: Record, index: int) -> str:
    """A graph that ran the first batch and failed on a later one has often kept something of the first."""
    report = record.variants[index].ort
    if report is None or not record.variants[index].message.startswith("ORT failed to run"):
        return ""
    note = next((n for n in report.trace_notes if n.kind in ("value", "branch") and not n.in_library), None)
    return f"Possible cause: at {note.file}:{note.line} (`{note.source}`), {note.text}" if note else ""


def _sentences(*parts: str) -> str:
    return " ".join(part if part.endswith((".", "?", "…")) else f"{part}." for part in parts if part)

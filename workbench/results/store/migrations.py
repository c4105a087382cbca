"""Brings the JSON of an older record up to the present format."""

from typing import Any

_FORMAT_1_LEAST_STEPS = 4


def migrate(data: dict[str, Any]) -> dict[str, Any]:
    return _from_format_1(data) if data["format"] == 1 else data


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept one reference for all variants, where each variant's check now has its own."""
    reference = dict(data.get("reference", {}))
    eager_failure = reference.pop("failure", "")
    variants = []
    for variant in data["variants"]:
        deviations, failure = variant.get("deviations", []), variant.get("parity_failure", "")
        if failure:
            failure = f"The variant failed during the check. {failure}"
        elif eager_failure:
            failure = f"Eager PyTorch, the reference, failed. {eager_failure}"
        complete = not failure and len({deviation["step"] for deviation in deviations}) >= _FORMAT_1_LEAST_STEPS
        check = reference | {"rules": 1, "complete": complete, "failure": failure, "deviations": deviations}
        variants.append(variant | {"check": check if deviations or failure else None})
    return data | {"format": 2, "variants": variants}

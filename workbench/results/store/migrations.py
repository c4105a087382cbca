"""Brings the JSON of an older record up to the present format. Nothing else knows of older formats."""

import math
from statistics import median
from typing import Any

from workbench.experiment.check import LOSS, Gap, Gaps
from workbench.experiment.tolerance import MARGIN, TOO_LOOSE, could_hide, excess, limits

_Json = dict[str, Any]
_FORMAT_1_LEAST_STEPS = 4
_KINK_SIZE = 0.2
_FEW_ENTRIES = 16
_UNCHANGED = ("failure", "slopes", "eager_slopes", "eager_losses", "causes", "module")
_TOO_LOOSE = (
    "Nothing differed by more than rounding, but rounding is so large here that a real fault of over 10% could hide in "
    "it. A larger batch or a higher precision usually helps."
)


def migrate(data: _Json) -> _Json:
    if data["format"] == 1:
        data = _from_format_1(data)
    return _from_format_2(data) if data["format"] == 2 else data


def _from_format_1(data: _Json) -> _Json:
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


def _from_format_2(data: _Json) -> _Json:
    on_cuda = data["experiment"].get("device", "").startswith("cuda")
    variants = [each | {"check": each.get("check") and _check(each["check"], on_cuda)} for each in data["variants"]]
    for variant in variants:
        if report := variant.get("ort"):
            variant["ort"] = {key.replace("shortcut_", "rewrite_"): value for key, value in report.items()}
    return {"timing_rule": "by_series"} | data | {"format": 3, "variants": variants}


def _check(old: _Json, on_cuda: bool) -> _Json:
    """These releases pooled eager's rounding error over the steps, and repeated a step that may have met a kink.

    Each value gets the `spread` that gives it the tolerance it had, and each step the attempt that counted.
    """
    is_first_format, eager = old.get("rules") == 1, {step["step"]: step for step in old.get("steps", ())}
    rounding, bounds = old.get("rounding", []), _OldBounds(old, on_cuda)
    attempts: dict[int, tuple[_Json, Gaps]] = {}
    for deviation in old.get("deviations", ()) if rounding or not is_first_format else ():
        gaps = bounds.gaps(eager[deviation["step"]], deviation)
        first = attempts.setdefault(deviation["step"], (deviation, gaps))[1]
        small = [v.kind == "gradient" and v.error <= _KINK_SIZE * v.size for v in excess(first)]
        if small and all(small) and not excess(gaps):
            attempts[deviation["step"]] = deviation, gaps
    steps = [
        {"step": step, "gaps": gaps, "needless_gradients": deviation.get("needless_gradients", ())}
        | {name: value for name, value in eager[step].items() if name in ("loss", "batch_digest", "skipped_to")}
        for step, (deviation, gaps) in attempts.items()
    ]
    redrawn = [
        (float(d["loss_error"]), abs(float(eager[d["step"]]["loss"])))
        for d in rounding
        if eager[d["step"]]["drew_random_numbers"]
    ]
    failed = [deviation for deviation, gaps in attempts.values() if excess(gaps)]
    kept = {name: old[name] for name in _UNCHANGED if name in old}
    kept["complete"] = old.get("complete", False) or (is_first_format and bool(failed))
    if kept["complete"] and not failed and _is_too_loose([gaps for _, gaps in attempts.values()], is_first_format):
        kept |= {"complete": False, "failure": _TOO_LOOSE}
    return kept | {
        "steps": steps,
        "had_dropout": any(step["had_dropout"] for step in eager.values()),
        "had_noise": any(step.get("had_noise") or step["drew_random_numbers"] for step in eager.values()),
        "other_batches": any(d["batch_digest"] != eager[d["step"]]["batch_digest"] for d in old.get("deviations", ())),
        "other_noise": any(not error <= bounds.floor / 10 * size for error, size in redrawn)
        or any(deviation.get("other_noise") for deviation in failed),
        "freezes": {"harmless": old.get("frozen", ())},
        "compares_curves": not is_first_format,
    }


def _is_too_loose(steps: list[Gaps], by_tolerance: bool) -> bool:
    """One such gradient was enough. Format 1 went by the tolerance, however small the error was."""
    if by_tolerance:
        steps = [
            s.model_copy(update={"gradients": {n: g._replace(error=math.inf) for n, g in s.gradients.items()}})
            for s in steps
        ]
    return max(could_hide(steps).values(), default=0.0) > TOO_LOOSE


class _OldBounds:
    def __init__(self, old: _Json, on_cuda: bool) -> None:
        self._is_first_format, steps = old.get("rules") == 1, old.get("steps", ())
        self._is_half = any(step.get("half_precision") for step in steps)
        self._factor = 4 if self._is_half else 8
        self.floor = limits(self._is_half or (self._is_first_format and on_cuda)).floor  # It left TF32 on.
        self._entries = {name: size for step in steps for name, size in step.get("gradient_sizes", {}).items()}
        self._sizes = {step["step"]: _by_kind(abs(float(step["loss"])), step, "norms") for step in steps}
        self._rounding: dict[tuple[str, str], dict[int, float]] = {}
        for each in old.get("rounding", ()):
            for key, error in _by_kind(each["loss_error"], each, "errors").items():
                by_step = self._rounding.setdefault(key, {})
                by_step[each["step"]] = max(by_step.get(each["step"], 0.0), error)

    def gaps(self, eager: _Json, deviation: _Json) -> Gaps:
        step, found = eager["step"], {kind: dict[str, Gap]() for kind in ("outputs", "gradients", "buffers")}
        for (kind, name), error in _by_kind(deviation["loss_error"], deviation, "errors").items():
            if (size := self._sizes[step].get((kind, name))) is not None:
                entries = self._entries.get(name, 1) if kind == "gradients" else 1
                beyond_floor = max(0.0, self._tolerance(step, kind, name) - limits(self._is_half).floor * size) / MARGIN
                rounding = min(self._rounding.get((kind, name), {}).get(step, 0.0), beyond_floor)
                error = math.inf if math.isnan(error) else error
                found[kind][name] = Gap(size, error, entries, rounding, beyond_floor - rounding)
        unsaved = tuple(found["buffers"] if self._is_first_format else eager.get("unsaved_buffers", ()))
        not_finite = deviation.get("not_finite", False)
        return Gaps(**found, unsaved_buffers=unsaved, half_precision=self._is_half, not_finite=not_finite)

    def _tolerance(self, step: int, kind: str, name: str) -> float:
        errors = self._rounding.get((kind, name), {})
        shares = [error / size for at, error in errors.items() if (size := self._sizes[at].get((kind, name)))] or [0.0]
        pooled = max(self._factor * median(shares), 2 * max(shares), self.floor)
        is_few = kind == "gradients" and self._entries.get(name, math.inf) <= _FEW_ENTRIES and not self._is_first_format
        by_chance = median(errors.values()) if errors and is_few else 0.0
        return max(self._factor * max(errors.get(step, 0.0), by_chance), pooled * self._sizes[step][kind, name])


def _by_kind(loss: Any, values: _Json, suffix: str) -> dict[tuple[str, str], float]:
    """Infinities are stored as text."""
    named = {(f"{kind}s", name): v for kind in ("gradient", "buffer") for name, v in values[f"{kind}_{suffix}"].items()}
    return {key: float(value) for key, value in ({("outputs", LOSS): loss} | named).items()}

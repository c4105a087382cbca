"""Speed-ups in words, the same in every sentence, table and plot."""

from collections.abc import Sequence
from functools import lru_cache

from workbench import doctor, words
from workbench.experiment.spec import Experiment, Variant
from workbench.experiment.switches import parse_variant, value_text
from workbench.results.analysis.schema import Pair, Speedup, VariantResult, Verdict

UNSETTLED = ", not yet settled"
_OPPOSITES: dict[Verdict, Verdict] = {"faster": "slower", "slower": "faster"}


def is_unchecked(variant: VariantResult) -> bool:
    """Whether it has a speed, although nobody knows that it trains the same model as PyTorch."""
    # Eager is the reference, and so counts as unchecked only until it has finished.
    waiting = variant.backend == "eager" and not variant.switches and variant.status == "cancelled"
    return variant.parity.verdict == "unchecked" and variant.step_ms is not None and not waiting


def factor(speedup: Speedup) -> str:
    """Always a speed, never a time: over 1 is faster, and under 1 is slower."""
    return f"{speedup.ratio:.2f}×"


def interval(speedup: Speedup) -> str:
    return words.interval(speedup.low, speedup.high, "×")


def verdict(speedup: Speedup, *sides: VariantResult) -> str:
    return speedup.verdict + _caveat(sides)


def label(speedup: Speedup, *sides: VariantResult) -> str:
    return f"{factor(speedup)}, {verdict(speedup, *sides)}"


def roughly(ratio: float) -> str:
    """For a ratio that has no interval, and so no verdict."""
    return f"about {ratio:.{1 if ratio >= 1 else 2}f}× the speed"


def provisional(*sides: VariantResult) -> str:
    return "provisional" + _caveat(sides)


def against(speedup: Speedup, variant: VariantResult, baseline: VariantResult, called: str = "") -> str:
    """What follows "X is"."""
    name = called or baseline.name
    said = f"as fast as {name}, to within 5%" if speedup.verdict == "same" else f"{factor(speedup)} as fast as {name}"
    return f"{'only ' * (speedup.verdict == 'slower')}{said} ({certainty(speedup, variant, baseline)})"


def certainty(speedup: Speedup, *sides: VariantResult) -> str:
    return interval(speedup) + UNSETTLED * (speedup.verdict == "inconclusive") + _caveat(sides)


def between(pairs: Sequence[Pair], baseline: VariantResult, variant: VariantResult) -> Speedup | None:
    """Whichever of the two came first in the comparison."""
    for pair in pairs:
        if (pair.baseline, pair.variant) == (baseline.name, variant.name):
            return pair
        if (pair.baseline, pair.variant) == (variant.name, baseline.name):
            return _inverse(pair)
    return None


def lacking(variants: Sequence[Variant], index: int) -> tuple[int, str] | None:
    """The nearest variant that only lacks some of this one's switches, and those switches."""
    variant = variants[index]
    fewer = [
        place
        for place, other in enumerate(variants)
        if other.backend == variant.backend and other.switches.items() < variant.switches.items()
    ]
    if not fewer:
        return None
    nearest = max(fewer, key=lambda place: len(variants[place].switches))
    added = [
        f"{name}={value_text(v)}" for name, v in variant.switches.items() if name not in variants[nearest].switches
    ]
    return nearest, ",".join(added)


def is_worth_trying(text: str, experiment: Experiment, tried: Sequence[Variant] = ()) -> bool:
    """Whether a variant can run on the device, and none so far has its backend and switches, whatever came of it."""
    backend, switches = parse_variant(text)
    alike = [other for other in (*experiment.variants, *tried) if other.backend == backend]
    if not alike:
        return backend != "ort" or not _ort_obstacle(experiment.device)
    return not any(switches.items() <= other.switches.items() for other in alike)


@lru_cache(maxsize=32)
def _ort_obstacle(device: str) -> str:
    """Advice is followed on this machine."""
    return doctor.ort_obstacle(device)


def _caveat(sides: Sequence[VariantResult]) -> str:
    return ", unchecked" if any(map(is_unchecked, sides)) else ""


def _inverse(speedup: Speedup) -> Speedup:
    return Speedup(
        ratio=1 / speedup.ratio,
        low=1 / speedup.high,
        high=1 / speedup.low,
        verdict=_OPPOSITES.get(speedup.verdict, speedup.verdict),
        budget_to_settle_s=speedup.budget_to_settle_s,
    )

"""Speed-ups in words, the same in every sentence, table and plot."""

from collections.abc import Sequence

from workbench import words
from workbench.experiment.spec import Variant
from workbench.experiment.switches import value_text
from workbench.results.analysis.schema import Pair, Speedup, VariantResult, Verdict

_OPPOSITES: dict[Verdict, Verdict] = {"faster": "slower", "slower": "faster"}


def is_unchecked(variant: VariantResult) -> bool:
    """Whether it has a speed, although nobody knows that it trains the same model as PyTorch."""
    # Eager is the reference, and so counts as unchecked only until it has finished.
    waiting = variant.backend == "eager" and not variant.switches and variant.status == "cancelled"
    return variant.parity.verdict == "unchecked" and variant.step_ms is not None and not waiting


def factor(speedup: Speedup) -> str:
    """To stand before the verdict: a ratio of 0.77 is 1.30× slower."""
    return f"{_as_said(speedup).ratio:.2f}×"


def interval(speedup: Speedup) -> str:
    """That of `factor`."""
    said = _as_said(speedup)
    return words.interval(said.low, said.high, "×")


def verdict(speedup: Speedup, *sides: VariantResult) -> str:
    return speedup.verdict + _caveat(sides)


def label(speedup: Speedup, *sides: VariantResult) -> str:
    return f"{factor(speedup)} {verdict(speedup, *sides)}"


def roughly(ratio: float) -> str:
    """For a ratio that has no interval, and so no verdict."""
    return f"about {ratio:.{1 if ratio >= 1 else 2}f}× the speed"


def provisional(*sides: VariantResult) -> str:
    return "provisional" + _caveat(sides)


def against(speedup: Speedup, variant: VariantResult, baseline: VariantResult, called: str = "") -> str:
    """What follows "X is"."""
    name, leaning = called or baseline.name, "faster" if speedup.ratio > 1 else "slower"
    said = {
        "faster": f"{factor(speedup)} as fast as {name}",
        "slower": f"{factor(speedup)} slower than {name}",
        "same": f"as fast as {name}, to within 5%",
        "inconclusive": f"not clearly {leaning} than {name}, at {factor(speedup)} the speed",
    }
    return f"{said[speedup.verdict]} ({interval(speedup)}{_caveat((variant, baseline))})"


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


def _caveat(sides: Sequence[VariantResult]) -> str:
    return ", unchecked" if any(map(is_unchecked, sides)) else ""


def _as_said(speedup: Speedup) -> Speedup:
    return _inverse(speedup) if speedup.verdict == "slower" else speedup


def _inverse(speedup: Speedup) -> Speedup:
    return Speedup(
        ratio=1 / speedup.ratio,
        low=1 / speedup.high,
        high=1 / speedup.low,
        verdict=_OPPOSITES.get(speedup.verdict, speedup.verdict),
        budget_to_settle_s=speedup.budget_to_settle_s,
    )

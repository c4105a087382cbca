"""Who won the comparison that confirms a search, and what that means."""

from collections.abc import Iterator

from workbench.experiment.record import Record
from workbench.results.analysis.schema import Finding, Recommendation, VariantResult
from workbench.results.analysis.speeds import is_unchecked
from workbench.results.analysis.timing import Rounds
from workbench.words import count, listing, size

SMALLER = 0.97


def winner(record: Record, variants: list[VariantResult]) -> VariantResult | None:
    """Variants go from the simplest to the most tuned, and each must clearly beat the one that leads so far."""
    if record.search is None:
        return None
    sound = [i for i, v in enumerate(variants) if v.status == "ok" and v.parity.verdict != "mismatch"]
    peaks = {index: variants[index].memory.peak_bytes or 0 for index in sound}
    cap = record.search.memory_cap_bytes
    fitting = [index for index in sound if cap is None or peaks[index] <= cap]
    if not fitting:
        return variants[min(sound, key=lambda index: peaks[index])] if sound else None
    leader, *challengers = fitting
    for index in challengers:
        if record.search.goal == "memory":
            better = peaks[index] < SMALLER * peaks[leader]
        else:
            speedup = Rounds.of(record, [leader, index]).speedup(1)
            better = speedup is not None and speedup.verdict == "faster"
        leader = index if better else leader
    return variants[leader]


def search_findings(record: Record, variants: list[VariantResult], advised: Recommendation) -> Iterator[Finding]:
    search, best = record.search, winner(record, variants)
    if search is None or best is None:
        return
    tried = f"Of {count(len(search.candidates), 'variant')} tried"
    peak, cap = best.memory.peak_bytes or 0, search.memory_cap_bytes
    within = f" within {size(cap)}" if cap else ""
    if cap and peak > cap:
        text = f"Nothing fits in {size(cap)}. The smallest is {best.name}, at {size(peak)}; try a smaller batch."
    elif advised.variant != best.name:
        text = f"{tried}, none has been confirmed as the best for {search.goal}{within} yet."
    elif best.name == search.base:
        text = f"No single switch was shown to make {best.name} faster."
    elif record.experiment.variants[variants.index(best)].is_plain:
        better = "faster" if search.goal == "speed" else "smaller"
        text = f"Plain PyTorch is best for {search.goal} here. {tried}, none was shown to be {better}{within}."
    else:
        text = f"{tried}, the best for {search.goal}{within} is {best.name}, confirmed in a fresh comparison."
        text += " Its training is unchecked." * is_unchecked(best)
    yield Finding(kind="problem" if cap and peak > cap else "result", variant=best.name, text=text)
    if search.untried:
        which = f": {listing(search.untried_changes)}" if search.untried_changes else ""
        text = f"The budget left {count(search.untried, 'candidate')} untried{which}. A larger one may do better."
        yield Finding(kind="next", text=text)

"""Holds a comparison to the least speed-up and the most memory that were asked of it."""

from collections.abc import Iterator, Sequence

from workbench import words
from workbench.experiment.base import Frozen
from workbench.experiment.spec import Experiment
from workbench.results.analysis import speeds
from workbench.results.analysis.schema import Finding, VariantResult


class Gate(Frozen):
    """A sentence for each variant and limit, unless the variant is shown to keep it."""

    missed: tuple[str, ...] = ()
    unsettled: tuple[str, ...] = ()

    def findings(self) -> Iterator[Finding]:
        yield from (Finding(kind="problem", text=text) for text in self.missed)
        yield from (Finding(kind="warning", text=text) for text in self.unsettled)


def gate(experiment: Experiment, variants: Sequence[VariantResult]) -> Gate:
    """The baseline is what the others are to improve on, so it is held to the limits only if it is alone."""
    missed, unsettled = [], []
    least, most = experiment.min_speedup, experiment.max_memory_bytes
    for variant in variants[1:] or variants:
        name, speedup, peak = variant.name, variant.speedup, variant.memory.peak_bytes
        if least and not speedup:
            unsettled.append(f"{name} has no speed-up to hold against the {least:g}× asked for.")
        elif least and speedup and speedup.low < least:
            measured = f"{speeds.factor(speedup)} ({speeds.interval(speedup)})"
            if speedup.high < least:
                missed.append(f"{name} misses the {least:g}× asked for, at {measured}.")
            else:
                unsettled.append(f"{name} may miss the {least:g}× asked for, at {measured}. Give a larger budget.")
        if most and peak is None:
            unsettled.append(f"{name} has no peak to hold against the {words.size(most)} allowed.")
        elif most and peak and peak > most:
            missed.append(f"{name} takes {words.size(peak)} at its peak, over the {words.size(most)} allowed.")
    return Gate(missed=tuple(missed), unsettled=tuple(unsettled))

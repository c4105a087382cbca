"""Tells what the rewrite gains, which plain PyTorch can have too, from what a runtime adds to it."""

from collections.abc import Collection, Iterator, Sequence

from workbench.experiment.base import Value
from workbench.experiment.record import Record
from workbench.experiment.spec import Variant
from workbench.experiment.switches import format_variant, implied_by, switches_of
from workbench.experiment.switches.recipes import REWRITES
from workbench.results.analysis import speeds
from workbench.results.analysis.reasons import NOTEWORTHY_SHARE
from workbench.results.analysis.repair import has_fault
from workbench.results.analysis.schema import Finding, Pair, Speedup, VariantResult

_RUNTIMES = {"ort": "ORT", "compile": "torch.compile"}


def findings(
    record: Record, variants: list[VariantResult], pairs: Sequence[Pair], left_out: Collection[str] = ()
) -> Iterator[Finding]:
    """Both gains, for the fastest variant that has the rewrite; or else the variant that would tell them apart."""
    asked, device = record.experiment.variants, record.experiment.device
    timed = [index for index, variant in enumerate(variants) if variant.step_ms and not has_fault(variant)]
    timed = [index for index in timed if variants[index].name not in left_out]
    timed.sort(key=lambda index: variants[index].step_ms or 0)
    plain = next((variants[index] for index in timed if asked[index].is_plain), None)
    rewrites = [rewrite_of(variant, device) for variant in asked]
    rewritten = [index for index in timed if rewrites[index] and not asked[index].checkpoints]
    if not (plain and rewritten):
        return
    alike = [index for index in rewritten if rewrites[index] == rewrites[rewritten[0]]]
    alone = next((index for index in alike if asked[index].backend not in _RUNTIMES), None)
    fastest = {asked[index].backend: variants[index] for index in reversed(alike) if index != alone}
    runtimes = {name: fastest[backend] for backend, name in _RUNTIMES.items() if backend in fastest}
    if alone is None:
        missing, runtime = under("eager", asked[alike[0]]), _RUNTIMES[asked[alike[0]].backend]
        text = f"Add {missing}, the same rewrite in plain PyTorch, to see what {runtime} itself contributes."
        yield Finding(kind="next", text=text, suggests=missing)
    elif not runtimes:
        missing = under("ort", asked[alone])
        yield Finding(kind="next", text=f"Add {missing} to see what ORT adds to the rewrite.", suggests=missing)
    elif gain := speeds.between(pairs, plain, eager := variants[alone]):
        report = record.variants[alone].ort
        only_skips = report and report.skipped_share >= NOTEWORTHY_SHARE and {*report.rewrites} <= {*REWRITES}
        what = "Skipping tokens" if only_skips else "The rewrite"  # It may also have put in quicker kernels.
        parts = [f"{what} gives {speeds.factor(gain)} in plain PyTorch ({speeds.certainty(gain, eager)})"]
        for name, variant in runtimes.items():
            if added := speeds.between(pairs, eager, variant):
                parts.append(f"{_added(name, added)} ({speeds.certainty(added, variant, eager)})")
        yield Finding(kind="result", text="; ".join(parts) + ".")


def rewrite_of(variant: Variant, device: str) -> set[str]:
    """The switches in force that rewrite the captured graph."""
    implied = implied_by(variant.switches, device, variant.backend)
    in_force: dict[str, Value] = {name: found.value for name, found in implied.items()} | variant.switches
    return {name for name in REWRITES if in_force.get(name)}


def under(backend: str, variant: Variant) -> str:
    """The variant with another backend, and the switches that it takes."""
    return format_variant(backend, {name: v for name, v in variant.switches.items() if name in switches_of(backend)})


def _added(runtime: str, speedup: Speedup) -> str:
    if speedup.verdict == "same":
        return f"{runtime} adds nothing to that"
    if speedup.ratio < 1:
        return f"under {runtime}, that runs {speeds.factor(speedup)} as fast"
    return f"{runtime} adds {speeds.factor(speedup)} to that"

"""Eager, stock ORTModule and tuned ORTModule side by side on the CPU: `python benchmarks/tuned.py [MODEL]...`.

Every built-in model runs at `small` size with one and the same set of switches, the first that `tune` tries.
"""

import sys
from statistics import geometric_mean

from harness import MODELS, comparing, conclude

from workbench.experiment.switches import format_variant
from workbench.inputs import catalog
from workbench.results.analysis import Analysis
from workbench.results.analysis.timing import Rounds
from workbench.runner.tuning.moves import TUNED_CPU

TUNED = format_variant("ort", TUNED_CPU)


def gain(result: Analysis, name: str, over: str) -> tuple[float, str]:
    """A ratio, and the ratio with its 99% interval as text."""
    speedup = Rounds.of(result.record, [result.index(over), result.index(name)]).speedup(1)
    return speedup.ratio, f"{speedup.ratio:.2f} ({speedup.low:.2f}–{speedup.high:.2f})"


def main(models: list[str]) -> bool:
    outcomes, ratios = [], []
    print(f"tuned = {TUNED}\n| model | eager, ms | stock / eager | tuned / eager | tuned / stock | parity |")
    for model in models:
        with comparing() as compare:
            if model == "bert-mlm":
                variants = ("eager", "ort", TUNED, "compile", "eager")
                result = compare(f"{MODELS}:bert_mlm_gathered_by_hand", *variants, budget=40)
            else:
                result = compare(model, "eager", "ort", TUNED, budget=18)
        pairs = [gain(result, "ort", "eager"), gain(result, TUNED, "eager"), gain(result, TUNED, "ort")]
        parity = "/".join(dict.fromkeys(variant.parity.verdict for variant in result.variants))
        cells = [model, f"{result.variants[0].step_ms:.0f}", *(text for _, text in pairs), parity]
        print(f"| {' | '.join(cells)} |", flush=True)
        outcomes.append(result.ok)
        ratios.append(pairs[1][0])
        if model == "gpt2":
            outcomes.append(conclude("gpt2: tuned at least 1.3 times stock", pairs[2][0] >= 1.3))
        if model == "bert-mlm":
            over_compile, text = gain(result, TUNED, "compile")
            print(f"compile / eager {gain(result, 'compile', 'eager')[1]}; tuned / compile {text}")
            print(f"gathered by hand / eager {gain(result, 'eager#2', 'eager')[1]}")
            met = min(pairs[1][0], over_compile) >= 2.2
            outcomes.append(conclude("bert-mlm: tuned at least 2.2 times eager and compile", met))
    mean = geometric_mean(ratios)
    return conclude(f"geometric mean of tuned / eager {mean:.2f} (at least 1)", mean >= 1) and all(outcomes)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:] or list(catalog.BUILTINS)))

"""Trains PyTorch's own samples of every differentiable operator and module under ORT, and compares with eager mode.

    python benchmarks/operators.py RESULTS.jsonl [--variant ort:recipe=safe] [--only REGEX] [--samples 3] [--retry]

Results are appended as they come, so a run that was stopped goes on where it was.
"""

import argparse
import copy
import gc
import json
import os
import re
import signal
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from harness import conclude
from operator_samples import MODULES, OPERATORS, SUBJECTS, Case, cases, train

from workbench.engine.backends import ort

VARIANTS: dict[str, dict[str, Any]] = {
    "ort": {},
    "ort:torch_fallback=true": {"torch_fallback": True},
    "ort:recipe=safe": {"recipe": "safe"},
}
OUTCOMES = ("match", "error", "wrong, with a warning", "silently wrong", "crash")
"""From best to worst. An operator's outcome is that of its worst sample."""
SECONDS_A_CASE = 60
TOLERANCE = 1e-3


def judge(case: Case, switches: dict[str, Any]) -> dict[str, Any]:
    """Train one case under ORT."""
    try:
        wrapped = ort.wrap(copy.deepcopy(case.model), switches | {"log_level": "FATAL", "intra_op_num_threads": 1})
        found = train(wrapped, case.model.inputs)
    except Exception as error:
        return {"outcome": "error", "detail": f"{type(error).__name__}: {str(error).strip()[-500:]}"}
    report = ort.report(wrapped)
    if detail := difference(found, case.expected):
        return {"outcome": "wrong, with a warning" if report.trace_notes else "silently wrong", "detail": detail}
    left = [item.operator for item in report.in_pytorch]
    return {"outcome": "match", "mends": [mend.name for mend in report.mends], "in_pytorch": left}


def difference(found: list[torch.Tensor], expected: list[torch.Tensor]) -> str:
    """Describe the first tensor that differs. Where eager's own value is NaN, any value will do."""
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"tensor {index} is {ours.dtype} {list(ours.shape)}, not {theirs.dtype} {list(theirs.shape)}"
        finite = theirs[theirs.isfinite()]
        scale = finite.to(torch.complex128).abs().max().item() if finite.numel() else 0
        close = torch.isclose(ours, theirs, rtol=TOLERANCE, atol=TOLERANCE * scale / 10 + 1e-5) | theirs.isnan()
        if not close.all():
            return f"tensor {index} has {ours[~close][0].item()} for {theirs[~close][0].item()}"
    return ""


def run_apart(variant: str, chosen: list[Case]) -> list[dict[str, Any]]:
    """Judge the cases in a forked process. If it dies, that costs the case that it was on."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.chdir(tempfile.gettempdir())  # ORT leaves a file behind when its shape inference fails
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        try:
            for case in chosen:
                signal.alarm(SECONDS_A_CASE)
                torch.compiler.reset()
                os.write(writing, f"{json.dumps(judge(case, VARIANTS[variant]))}\n".encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as lines:
        results = [json.loads(line) for line in lines]
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if len(results) < len(chosen):
        results.append({"outcome": "crash", "detail": f"exit status {status}"})
    results = [result | {"sample": case.index} for result, case in zip(results, chosen, strict=False)]
    return results + (run_apart(variant, chosen[len(results) :]) if chosen[len(results) :] else [])


def worst(samples: list[dict[str, Any]]) -> str:
    return max((sample["outcome"] for sample in samples), key=OUTCOMES.index, default="match")


def summarise(results: dict[tuple[str, str], list[dict[str, Any]]]) -> bool:
    """Print the support table, and return whether the targets are met."""
    print(f"| Variant | Tested | Samples | {' | '.join(OUTCOMES)} |\n|{' --- |' * (len(OUTCOMES) + 3)}")
    outcomes: dict[str, Counter[str]] = {variant: Counter() for variant in VARIANTS}
    for variant in VARIANTS:
        for kind, names in (("operators", OPERATORS), ("modules", MODULES)):
            if rows := [samples for name in names if (samples := results.get((variant, name)))]:
                counts = Counter(map(worst, rows))
                outcomes[variant] += counts
                cells = " | ".join(str(counts[outcome]) for outcome in OUTCOMES)
                print(f"| `{variant}` | {len(rows)} {kind} | {sum(map(len, rows))} | {cells} |")
    bad = sum(counts["crash"] + counts["silently wrong"] for counts in outcomes.values())
    met = conclude(f"{bad} crash or are silently wrong", not bad)
    if safe := outcomes["ort:recipe=safe"]:
        share = safe["match"] / safe.total()
        met &= conclude(f"{share:.1%} match under recipe=safe", share >= 0.99)
    return met


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--variant", action="append", choices=VARIANTS, help="default: all")
    parser.add_argument("--only", default="", help="a pattern for the names to run")
    parser.add_argument("--samples", type=int, default=3, help="for each operator or module")
    parser.add_argument("--retry", nargs="?", const="error", choices=OUTCOMES, help="redo this outcome and worse")
    options = parser.parse_args()
    stored = map(json.loads, options.results.read_text().splitlines()) if options.results.exists() else ()
    results = {(row["variant"], row["name"]): row["samples"] for row in stored}
    again = OUTCOMES[OUTCOMES.index(options.retry) :] if options.retry else ()
    variants = options.variant or list(VARIANTS)

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    for variant in variants:  # so that the forks find everything imported
        judge(cases("nn.Linear", 1)[0], VARIANTS[variant])
    gc.freeze()
    for name in filter(re.compile(options.only).search, SUBJECTS):
        due = [item for item in variants if (item, name) not in results or worst(results[item, name]) in again]
        chosen = cases(name, options.samples) if due else []
        for variant in due:
            results[variant, name] = samples = run_apart(variant, chosen) if chosen else []
            with options.results.open("a") as file:
                print(json.dumps({"variant": variant, "name": name, "samples": samples}), file=file)
    return summarise(results)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)

"""`recipe=fast` against eager, `compile` and stock ORTModule on the CPU: `python benchmarks/fast.py RESULTS.jsonl`.

Each workload is one comparison at `small` size. Results are appended as they come, so a run that was stopped goes on.
"""

import argparse
import json
import multiprocessing
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from harness import comparing, conclude

from workbench.inputs import catalog
from workbench.results.analysis.timing import Rounds
from workbench.runner import evidence, parity

FAST = "ort:recipe=fast"
PADDED, PROMPTED = "bert, 60% padding", "llama, 70% prompt"
LEAST = {"bert-mlm": 3.5, PADDED: 1.6, PROMPTED: 1.5}
_LENGTH = 128


def words(count: int) -> str:
    return " ".join(f"w{random.randrange(2000)}" for _ in range(count))


def workload(name: str, folder: Path) -> dict[str, Any]:
    """The model, and for two of them a file of texts. Each text also gets a token for its start and one for its end."""
    random.seed(0)
    if name == PADDED:
        lengths = [round(_LENGTH * random.uniform(0.1, 0.7)) - 2 for _ in range(2000)]
        rows: list[dict[str, object]] = [{"text": words(length), "label": length % 2} for length in lengths]
    elif name == PROMPTED:
        answer = round(0.3 * _LENGTH)
        rows = [{"prompt": words(_LENGTH - answer - 1), "completion": words(answer - 1)} for _ in range(2000)]
    else:
        return {"model": name}
    (file := folder / "texts.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return {"model": name.partition(",")[0], "data": str(file), "padding": "fixed"}


def in_pytorch(spec: dict[str, Any]) -> dict[str, float]:
    from rewritten_eager import measure

    return measure(spec)


def measure(name: str, budget: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, comparing() as compare:
        spec = workload(name, Path(folder))
        variants = ("eager", FAST, "compile", "ort")
        result = compare(spec["model"], *variants, data=spec.get("data"), padding=spec.get("padding"), budget=budget)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
            row: dict[str, Any] = apart.submit(in_pytorch, spec).result()

    rounds = Rounds.of(result.record, range(len(variants)))

    def gain(variant: str, over: str) -> list[float]:
        speedup = rounds.speedup(result.index(variant), result.index(over))
        return [speedup.ratio, speedup.low, speedup.high]

    fast = result.variants[1]
    peaks = [result.record.variants[index].peaks[0] for index in (1, 0)]
    assert result.record.workload
    return row | {
        "name": name,
        "eager_ms": rounds.timing(0).step_ms,
        "fast_ms": rounds.timing(1).step_ms,
        "stock": gain("ort", "eager"),
        "eager": gain(FAST, "eager"),
        "compile": gain(FAST, "compile"),
        "parity": fast.parity.verdict,
        "ort_share": fast.ort_share,
        "memory": [(peak.steady_bytes - peak.idle_bytes) / 2**20 for peak in peaks],
        "idle": [peak.idle_bytes / 2**20 for peak in peaks],
        "padding": result.record.workload.padding_share,
        "labels": result.record.workload.label_density,
    }


def summarise(rows: dict[str, dict[str, Any]]) -> bool:
    columns = "eager, ms", "stock / eager", "fast / eager", "fast / `compile`", "same in PyTorch / eager", "limit"
    print(f"| workload | {' | '.join(columns)} | `ort_share` |\n|" + " --- |" * 8)
    for name, row in rows.items():
        ratios = ["{:.2f} ({:.2f}–{:.2f})".format(*row[key]) for key in ("stock", "eager", "compile")]
        rest = f"{row['in_pytorch']:.2f} | {row['limit_ms'] / row['fast_ms']:.0%} | {row['ort_share']:.2f}"
        print(f"| `{name}` | {row['eager_ms']:,.0f} | {' | '.join(ratios)} | {rest} |")
    met = [conclude("The fast recipe always matches", all(row["parity"] == "match" for row in rows.values()))]
    if plain := [row for name, row in rows.items() if name not in LEAST]:
        for key, least in (("eager", 1.25), ("compile", 1.1)):
            mean = geometric_mean(row[key][0] for row in plain)
            met.append(conclude(f"Geometric mean against {key}: {mean:.2f}, at least {least}", mean >= least))
        worst = min(row["eager"][0] for row in plain)
        met.append(conclude(f"The worst against eager: {worst:.2f}, at least 0.95", worst >= 0.95))
    for name in LEAST.keys() & rows.keys():
        ratio = rows[name]["eager"][0]
        met.append(conclude(f"{name}: {ratio:.2f}, at least {LEAST[name]}", ratio >= LEAST[name]))
    for name in {"gpt2", "llama"} & rows.keys():
        fast, eager = rows[name]["memory"]
        text = f"{name}: {fast:.0f} MiB above idle against {eager:.0f}, {fast / eager:.2f}, at most 0.7"
        met.append(conclude(text, fast <= 0.7 * eager))
    return all(met)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("workloads", nargs="*", default=[*catalog.BUILTINS, PADDED, PROMPTED])
    parser.add_argument("--budget", type=float, default=40, help="seconds of timed steps in each comparison")
    options = parser.parse_args()
    # The profiles, and the parity of the two rivals, would double the time and are not needed here.
    check = parity.check_parity
    parity.check_parity = lambda run, variants: check(run, [at for at in variants if run.variant(at).name == FAST])
    evidence.gather = lambda run: None
    stored = map(json.loads, options.results.read_text().splitlines()) if options.results.exists() else ()
    rows = {row["name"]: row for row in stored}
    for name in options.workloads:
        if name not in rows:
            rows[name] = measure(name, options.budget)
            with options.results.open("a") as file:
                print(json.dumps(rows[name]), file=file)
    return summarise(rows)


if __name__ == "__main__":
    sys.exit(not main())

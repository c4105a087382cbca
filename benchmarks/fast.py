"""`recipe=fast` under each backend against plain PyTorch, on the CPU: `python benchmarks/fast.py RESULTS.jsonl`.

Each figure is one comparison, with AdamW on both sides and the built-in models at `small` size. The backends go in the
order of their set-up time, and the run ends when its minutes are over. Results are appended as they come, so the next
run goes on from there. A target is judged by the best backend that has been measured.
"""

import argparse
import copy
import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from chats import write_chats
from harness import comparing, conclude

from workbench.inputs import catalog
from workbench.inputs.request import build_experiment, prepare
from workbench.results.analysis.timing import Rounds
from workbench.runner import evidence

CHATS, TRL = "smollm2-lora", "trl"
VARIANTS = {
    "eager": "eager:recipe=fast",
    "no-onednn": "eager:recipe=fast,onednn_linear=false",  # What is left on a processor that MKL serves well.
    "ort": "ort:recipe=fast",
    "compile": "compile:recipe=fast",
}
_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

Rows = dict[tuple[str, str], dict[str, Any]]


def workload(name: str, chats: Path) -> tuple[str, dict[str, Any]]:
    if name != CHATS:
        return name, {}
    return f"hf:{_SMOLLM2}", {"lora": 8, "data": str(chats), "batch_size": 6}


def against_eager(name: str, backend: str, chats: Path, budget: float, seconds_left: float) -> dict[str, Any] | None:
    """None if the time ran out."""
    model, settings = workload(name, chats)
    began, budget = time.monotonic(), budget * (5 if name == CHATS else 1)
    with comparing() as compare:
        result = compare(
            model, "eager", VARIANTS[backend], budget=budget, time_limit=seconds_left, timeout=1800, **settings
        )
    if time.monotonic() - began > seconds_left - budget:
        return None
    if (variant := result.variants[1]).status != "ok":
        return {"gain": [0, 0, 0], "parity": variant.status, "memory": [1, 0]}
    rounds = Rounds.of(result.record, range(2))
    speedup, peaks = rounds.speedup(1, 0), [measured.peaks[0] for measured in result.record.variants]
    return {
        "eager_ms": rounds.timing(0).step_ms,
        "gain": [speedup.ratio, speedup.low, speedup.high],
        "parity": variant.parity.verdict,
        "memory": [(peak.steady_bytes - peak.idle_bytes) / 2**20 for peak in peaks],
    }


def trl_against_eager(chats: Path) -> dict[str, Any]:
    """Steps in turn on the same batches. TRL gets its quickest settings here: float32, and no checkpointing."""
    import torch
    from datasets import Dataset
    from transformers import AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    from workbench.engine import workloads

    model, settings = workload(CHATS, chats)
    built = workloads.build(prepare(build_experiment(model, ["eager"], **settings)).experiment.workload)
    plain, batches = built.module.train(), built.batches()
    with tempfile.TemporaryDirectory() as folder:
        options = SFTConfig(folder, bf16=False, gradient_checkpointing=False, use_cpu=True, report_to=[])
        data, tokenizer = Dataset.from_dict({"text": ["unused"]}), AutoTokenizer.from_pretrained(_SMOLLM2)
        trainer = SFTTrainer(copy.deepcopy(plain), options, train_dataset=data, processing_class=tokenizer)

    def step(module: Any, optimizer: torch.optim.Optimizer, inputs: dict[str, Any]) -> float:
        began = time.perf_counter()
        (module(**inputs).loss if module is plain else trainer.compute_loss(module, inputs)).backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - began

    sides = [
        (side, torch.optim.AdamW(w for w in side.parameters() if w.requires_grad))
        for side in (plain, trainer.model.train())
    ]
    ratios = []
    for _ in range(5):
        inputs = next(batches).kwargs
        ours, theirs = (step(*side, dict(inputs)) for side in sides)
        ratios.append(ours / theirs)
    return {"gain": [median(ratios[1:]), min(ratios[1:]), max(ratios[1:])]}


def summarise(rows: Rows, names: list[str]) -> bool:
    def cell(row: dict[str, Any] | None) -> str:
        if row is None or row["parity"] != "match":
            return row["parity"] if row else "not run"
        return "{:.2f} ({:.2f}–{:.2f})".format(*row["gain"])

    best: dict[str, dict[str, Any]] = {}
    print(f"| workload | eager, ms | {' | '.join(VARIANTS)} | the best's MiB above idle | eager's |\n|" + " --- |" * 8)
    for name in names:
        found = [rows.get((name, backend)) for backend in VARIANTS]
        if matching := [row for row in found if row and row["parity"] == "match"]:
            row = best[name] = max(matching, key=lambda row: row["gain"][0])
            memory = "{1:.0f} | {0:.0f}".format(*row["memory"])
            print(f"| `{name}` | {row['eager_ms']:,.0f} | {' | '.join(map(cell, found))} | {memory} |")
    gains = {name: row["gain"][0] for name, row in best.items()}
    memory = {name: row["memory"][1] / row["memory"][0] for name, row in best.items() if name != CHATS}
    if trl := rows.get((CHATS, TRL)):
        print("TRL's SFTTrainer has {:.2f} times eager's speed (from {:.2f} to {:.2f}).".format(*trl["gain"]))

    def at_least(text: str, value: float | None, least: float) -> bool:
        return value is None or conclude(f"{text}: {value:.2f}, at least {least}", value >= least)

    def at_most(text: str, value: float | None, most: float) -> bool:
        return value is None or conclude(f"{text}: {value:.2f}, at most {most}", value <= most)

    plain = [gain for name, gain in gains.items() if name not in ("bert-mlm", CHATS)]
    over_rivals = gains[CHATS] / max(1, trl["gain"][0]) if trl and CHATS in gains else None
    verdicts = {row["parity"] for (_, backend), row in rows.items() if backend != TRL}
    met = [
        conclude(
            "Every workload was measured, and every comparison matches",
            len(best) == len(names) and verdicts == {"match"},
        ),
        at_least("Geometric mean of the built-in models but bert-mlm", geometric_mean(plain) if plain else None, 1.3),
        at_least("The worst of them", min(plain, default=None), 0.98),
        at_least("bert-mlm", gains.get("bert-mlm"), 3.7),
        at_least("SmolLM2 with LoRA, against the faster of transformers and TRL", over_rivals, 1.9),
        at_most("The largest peak above idle, against eager's", max(memory.values(), default=None), 1.05),
        at_most("That of llama", memory.get("llama"), 0.7),
    ]
    return all(met)


def main() -> bool:
    names = [*catalog.BUILTINS, CHATS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--backends", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument(
        "--budget", type=float, default=6, help="seconds of timed steps in a comparison; 5 times that for SmolLM2"
    )
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    evidence.gather = lambda *_: None  # Profiles are not needed here.
    stored = map(json.loads, options.results.read_text().splitlines()) if options.results.exists() else ()
    rows: Rows = {(row["name"], row["backend"]): row for row in stored}
    jobs = [(name, backend) for backend in options.backends for name in options.workloads]
    jobs[len(options.workloads) : 0] = [(CHATS, TRL)] * (CHATS in options.workloads)
    end = time.monotonic() + 60 * options.minutes
    with tempfile.TemporaryDirectory() as folder:
        write_chats(chats := Path(folder, "chats.jsonl"))
        for name, backend in (job for job in jobs if job not in rows):
            if (left := end - time.monotonic()) < 60:
                break
            if backend == TRL:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
                    row: dict[str, Any] | None = apart.submit(trl_against_eager, chats).result()
            elif not (row := against_eager(name, backend, chats, options.budget, left)):
                break
            rows[name, backend] = {"name": name, "backend": backend, **(row or {})}
            with options.results.open("a") as file:
                print(json.dumps(rows[name, backend]), file=file)
    return summarise(rows, options.workloads)


if __name__ == "__main__":
    sys.exit(not main())

"""Trains tiny forms of other people's architectures under a recipe, on changing shapes, and compares with eager.

    python benchmarks/architectures.py RESULTS.jsonl [--recipe safe|fast] [--only REGEX] [--retry]

Needs the extra `benchmark`. Results are appended as they come, so a run that was stopped goes on where it was.
"""

import argparse
import copy
import gc
import json
import os
import re
import signal
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from architecture_models import ARCHITECTURES
from harness import conclude
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from workbench.engine.backends import ort

SHAPES = ((3, 8), (4, 11), (2, 9), (5, 12))
"""The batch size and the length of each step."""
TOLERANCE = 1e-3
SECONDS_A_MODEL = 400


def prepared(model: nn.Module) -> nn.Module:
    """Turn dropout off, since ORT draws masks of its own. Stochastic depth and other noise stay on.

    The weights are moved a little, because many start at zero and would hide the gradients behind them.
    """
    for part in model.modules():
        for name, value in vars(part).items():
            if isinstance(value, float) and ("dropout" in name or (name == "p" and isinstance(part, nn.Dropout))):
                setattr(part, name, 0.0)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.02 * torch.randn_like(weight)
    return model.train()


def step(model: nn.Module, batch: dict[str, Any], seed: int) -> dict[str, Tensor]:
    """Return the loss, the gradients and the buffers."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    model.zero_grad()
    output = model(**copy.deepcopy(batch))
    loss = getattr(output, "loss", None)
    if loss is None:
        loss = sum((leaf - 1).square().mean() for leaf in tree_leaves(output) if isinstance(leaf, Tensor))
    loss.backward()
    gradients = {name: torch.zeros(()) if p.grad is None else p.grad for name, p in model.named_parameters()}
    return {"loss": loss.detach(), **gradients, **dict(model.named_buffers())}


def worst_error(found: dict[str, Tensor], expected: dict[str, Tensor], weights: set[str]) -> tuple[float, str]:
    """A gradient is measured against at least a thousandth of the largest, as some are zero but for rounding."""
    floor = 1e-3 * max(float(expected[name].norm()) for name in weights)
    errors = []
    for name, right in expected.items():
        difference = (found[name].double() - right.double()).masked_fill(found[name] == right, 0)
        size = max(float(right.double().nan_to_num(0, 0, 0).norm()), floor if name in weights else 1e-6)
        errors.append((float(difference.norm().nan_to_num(torch.inf)) / size, name))
    return max(errors)


def judge(name: str, recipe: str) -> dict[str, Any]:
    """Both sides take each step from the same weights, which then move by eager's gradient.

    A step matches if it agrees with eager, or else with eager in float64: rounding alone can tip a ReLU.
    """
    torch.manual_seed(0)
    model, make_batch = ARCHITECTURES[name]()
    eager = copy.deepcopy(prepared(model))
    wrapped = ort.wrap(model, {"recipe": recipe, "intra_op_num_threads": 1})
    errors, weights = [], set(dict(eager.named_parameters()))
    for seed, shape in enumerate(SHAPES):
        batch = make_batch(*shape)
        exact, found = copy.deepcopy(eager).double(), step(wrapped, batch, seed)
        errors.append(worst_error(found, step(eager, batch, seed), weights))
        if errors[-1][0] > TOLERANCE:
            wide = tree_map_only(Tensor, lambda x: x.double() if x.is_floating_point() else x, batch)
            error, tensor = worst_error(found, step(exact, wide, seed), weights)
            errors[-1] = min(errors[-1], (error, f"{tensor}, against float64"))
        torch.nn.utils.clip_grad_norm_(eager.parameters(), 0.1)
        torch.optim.SGD(eager.parameters(), lr=1).step()
        for ours, theirs in zip(model.parameters(), eager.parameters(), strict=True):
            ours.detach().copy_(theirs)
    report, (error, tensor) = ort.report(wrapped), max(errors)
    places = [f"{p.share:.0%} {p.operator} {Path(p.file).name}:{p.line}: {p.reason}" for p in report.in_pytorch]
    return {
        "outcome": "match" if error <= TOLERANCE else "mismatch",
        "detail": f"{error:.0e} in {tensor}",
        "ort_share": report.ort_share,
        "skipped_share": report.skipped_share,
        "rewrite_faults": report.rewrite_faults,
        "graphs": report.graph_count,
        "in_pytorch": list(dict.fromkeys(places)),
    }


def run_apart(name: str, recipe: str) -> dict[str, Any]:
    """Judge one architecture in a forked process."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        signal.alarm(SECONDS_A_MODEL)
        try:
            result = judge(name, recipe)
        except Exception as error:
            result = {"outcome": "error", "detail": f"{type(error).__name__}: {str(error).strip()[-500:]}"}
        with open(writing, "w") as pipe:
            json.dump(result | {"cpu_s": round(time.process_time(), 1)}, pipe)
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return json.loads(text) if text else {"outcome": "crash", "detail": f"exit status {status}"}


def warm_up(names: list[str]) -> None:
    """Pay once, before the forks, for the imports and for Dynamo's start."""
    torch.set_num_threads(1)
    ort.install()
    for name in {name.partition("/")[0]: name for name in names}.values():
        ARCHITECTURES[name]()
    small = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2))
    ort.wrap(small, {"recipe": "safe", "intra_op_num_threads": 1})(torch.ones(3, 2)).sum().backward()
    gc.freeze()


def summarise(results: dict[str, dict[str, Any]]) -> bool:
    """Print the support table, and return whether the targets are met."""
    print("| Library | Match | Median `ort_share` | Architectures, with any share under 0.99 |\n|" + " --- |" * 4)
    shares = {name: result.get("ort_share", 0.0) for name, result in results.items()}
    for library in dict.fromkeys(name.partition("/")[0] for name in results):
        names = [name for name in results if name.startswith(f"{library}/")]
        matching = sum(results[name]["outcome"] == "match" for name in names)
        listed = [
            name.partition("/")[2]
            + (f" ({shares[name]:.2f})" if shares[name] < 0.99 else "")
            + (f" (**{results[name]['outcome']}**)" if results[name]["outcome"] != "match" else "")
            for name in names
        ]
        median = statistics.median(shares[name] for name in names)
        print(f"| {library} | {matching} of {len(names)} | {median:.2f} | {', '.join(listed)} |")
    matching, median = sum(r["outcome"] == "match" for r in results.values()), statistics.median(shares.values())
    met = conclude(f"{matching} of {len(ARCHITECTURES)} match", matching == len(ARCHITECTURES))
    return conclude(f"The median ort_share is {median:.2f}", median >= 0.9) and met


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--recipe", choices=("safe", "fast"), default="safe")
    parser.add_argument("--only", default="", help="a pattern for the names to run, such as ^timm/")
    parser.add_argument("--retry", action="store_true", help="redo those that did not match")
    options = parser.parse_args()
    stored = map(json.loads, options.results.read_text().splitlines()) if options.results.exists() else ()
    results = {row["name"]: row for row in stored}
    done = {name for name, row in results.items() if row["outcome"] == "match" or not options.retry}
    if names := [name for name in ARCHITECTURES if re.search(options.only, name) and name not in done]:
        warm_up(names)
    for name in names:
        results[name] = {"name": name} | run_apart(name, options.recipe)
        with options.results.open("a") as file:
            print(json.dumps(results[name]), file=file)
        print(name, results[name]["outcome"], results[name]["detail"], flush=True)
    return summarise({name: results[name] for name in ARCHITECTURES if name in results})


if __name__ == "__main__":
    sys.exit(not main())

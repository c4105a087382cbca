"""What a comparison of a large model costs: `python benchmarks/real_size.py [smollm2|1b|3b|full]`.

The yardstick is *bare*: a script that loads the model, applies the variant and takes one step. Memory is the largest
sum, over a command's processes, of their shares of resident memory (PSS), so what they have in common counts once.
The Llamas have random weights. The whole takes about 20 minutes, and 24 GB of memory and of disk.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from chats import write_chats
from harness import MODELS, comparing, conclude
from main_loop import Stopwatch

from workbench import machine
from workbench.experiment.spec import DEFAULT_BUDGET_S

FAST = "ort:recipe=fast"
SMOLLM2 = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
BARE = """
import json, sys, torch, workbench
from workbench.engine import workloads
from workbench.inputs.request import build_experiment, prepare
experiment = prepare(build_experiment(sys.argv[1], ["eager"], **json.loads(sys.argv[2]))).experiment
workload = workloads.build(experiment.workload)
model = workbench.wrap(workload.module, recipe="fast") if sys.argv[3] == "fast" else workload.module
optimizer = torch.optim.AdamW([weight for weight in workload.module.parameters() if weight.requires_grad])
for _ in range(1 if sys.argv[3] == "fast" else 2):
    workload.loss(model, next(workload.batches())).backward()
    optimizer.step()
    optimizer.zero_grad()
"""


class Cost(NamedTuple):
    seconds: float
    gib: float
    output: str


def cost(*arguments: str) -> Cost:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as output:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, *arguments], stdout=output, env=os.environ | {"ORT_WORKBENCH_HOME": home}
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(True))))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(2)  # Reading the page tables of a large process takes a tenth of a second.
        output.seek(0)
        return Cost(time.perf_counter() - began, peak / 2**30, output.read())


def bare(model: str, variant: str, **settings: Any) -> Cost:
    return cost("-c", BARE, model, json.dumps(settings), variant)


def comparison(model: str, variant: str = FAST, **settings: Any) -> tuple[Cost, dict[str, Any]]:
    flags = [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    found = cost("-m", "workbench", "compare", model, "-v", "eager", "-v", variant, "--device", "cpu", "--json", *flags)
    result = json.loads(found.output)["variants"][1]
    print(
        f"{found.seconds:.0f} s, {found.gib:.1f} GiB:", result["status"], result["speedup"], result["parity"]["reason"]
    )
    print(json.loads(found.output)["recommendation"]["text"], flush=True)
    return found, result


@contextlib.contextmanager
def llama(layers: int, width: int, vocabulary: int, dtype: str = "float32") -> Iterator[str]:
    """Saved by a process of its own, whose memory is then free."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = f"setup.Shape{layers, width, vocabulary}, {folder!r}, {dtype!r}"
        save = f"import setup; print(setup.save({arguments}), 'weights')"
        subprocess.run([sys.executable, "-c", save], cwd=MODELS.parent, check=True)
        yield f"hf:{folder}"


def smollm2() -> bool:
    with tempfile.TemporaryDirectory() as folder, comparing() as compare:
        write_chats(chats := Path(folder, "chats.jsonl"))
        settings = {"lora": 8, "data": str(chats)}
        alone, (whole, result) = bare(SMOLLM2, "fast", **settings), comparison(SMOLLM2, **settings)
        for variant in (FAST, f"{FAST},enable_cpu_mem_arena=false"):
            clock = Stopwatch(cancel_at_first_ratio=True)
            compare(SMOLLM2, "eager", variant, watch=clock.watch, **settings)
    print(clock.activities)
    times, first = whole.seconds / (alone.seconds + DEFAULT_BUDGET_S), clock.first_ratio_s / alone.seconds
    text = f"SmolLM2: {times:.2f} times bare ({alone.seconds:.0f} s, {alone.gib:.1f} GiB) and budget (2)"
    warm = conclude(f"first ratio after a toggle, warm: {first:.2f} times bare (0.4)", first <= 0.4)
    return conclude(text, result["parity"]["verdict"] == "match" and times <= 2) and warm


def one_billion() -> bool:
    settings = {"lora": 8, "batch_size": 1, "seq_len": 32}
    with llama(16, 2048, 22528) as model:
        eager, alone = bare(model, "eager", **settings), bare(model, "fast", **settings)
        whole, result = comparison(model, **settings)
    times, memory = whole.seconds / (alone.seconds + DEFAULT_BUDGET_S), whole.gib / eager.gib
    text = f"1B: {times:.2f} times bare ({alone.seconds:.0f} s) and budget (2.5), "
    text += f"{memory:.2f} times eager's {eager.gib:.1f} GiB (1.6)"
    return conclude(text, result["parity"]["verdict"] == "match" and times <= 2.5 and memory <= 1.6)


def three_billion() -> bool:
    with llama(21, 3072, 22528, "bfloat16") as model:
        verdict = comparison(model, lora=8, batch_size=1, seq_len=16, precision="bf16")[1]["parity"]["verdict"]
    return conclude(f"3B in bfloat16: {verdict}", verdict != "unchecked")


def full() -> bool:
    """Weights, gradients and AdamW's two moments take 16 bytes for each weight."""
    wanted = 0.6 * machine.available_bytes()
    with llama(round((wanted / 16 - 2 * 8192 * 2048) / 61e6), 2048, 8192) as model:
        verdict = comparison(model, batch_size=1, seq_len=16, budget=5)[1]["parity"]["verdict"]
    return conclude(f"full fine-tuning in {wanted / 2**30:.1f} GiB: {verdict}", verdict != "unchecked")


if __name__ == "__main__":
    parts = {"smollm2": smollm2, "1b": one_billion, "3b": three_billion, "full": full}
    outcomes = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(outcomes))

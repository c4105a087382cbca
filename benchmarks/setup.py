"""How the set-up grows with a model's depth and with its bytes: `python benchmarks/setup.py [VARIANT]...`.

The models are Llamas with random weights and LoRA, loaded from a temporary folder, on one batch of 32 tokens. Each
figure comes from a new process, and is how much longer its first step took than a steady one. Needs 14 GB of memory
for stock `ort`, which holds a gradient for every frozen weight.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
import transformers
from harness import conclude

from workbench.engine.backends import backend_named
from workbench.engine.backends.base import Folders
from workbench.experiment.switches import parse_variant


class Shape(NamedTuple):
    layers: int
    width: int
    vocabulary: int


SHALLOW, DEEP = Shape(3, 576, 8192), Shape(30, 576, 8192)
LIGHT, HEAVY = Shape(16, 640, 8192), Shape(16, 2048, 22528)
TARGETS = (("10x the layers", SHALLOW, DEEP, 5.0), ("10x the weights' bytes", LIGHT, HEAVY, 1.5))


def save(shape: Shape, folder: Path, dtype: str = "float32") -> int:
    """Return the number of weights. They repeat, since drawing a billion would take longer than all the rest."""
    heads = shape.width // 64
    config = transformers.LlamaConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=4 * shape.width,
        num_attention_heads=heads,
        num_key_value_heads=next(count for count in range(-(-heads // 5), heads + 1) if heads % count == 0),
        vocab_size=shape.vocabulary,
        use_cache=False,
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    drawn = 0.02 * torch.randn(1_000_003, generator=torch.Generator().manual_seed(0))
    for weight in model.to(getattr(torch, dtype)).to_empty(device="cpu").requires_grad_(False).parameters():
        for part in weight.view(-1).split(len(drawn)):
            part.copy_(drawn[: len(part)] + (weight.dim() == 1))
    model.save_pretrained(folder)
    return model.num_parameters()


def set_up_s(folder: Path, text: str, store: Path, clock: Callable[[], float]) -> float:
    name, switches = parse_variant(text)
    kind = backend_named(name)
    kind.install()
    model = transformers.LlamaForCausalLM.from_pretrained(folder)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, task_type="CAUSAL_LM")).train()
    for weight in model.parameters():  # Loading only maps the file.
        weight.sum()
    ids = torch.randint(model.config.vocab_size, (1, 32), generator=torch.Generator().manual_seed(0))
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids.clone()}
    times = [clock()]
    backend = kind(model, switches, Folders(artifacts=store))
    for _ in range(2):
        backend.model(**batch).loss.backward()
        times.append(clock())
    if (report := backend.describe()) and report.fallback_reason:
        raise SystemExit(f"{text} fell back: {report.fallback_reason}")
    return (times[1] - times[0]) - (times[2] - times[1])


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """This one has only imported libraries, so it can be forked."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(function, *args).result()


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=["ort", "ort:recipe=fast"])
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    arguments = parser.parse_args()
    clock, met = time.process_time if arguments.cpu_time else time.perf_counter, []
    transformers.logging.disable_progress_bar()
    transformers.LlamaForCausalLM  # noqa: B018  Imported once, before the forks.
    for name, *shapes, most in TARGETS:
        seconds: dict[str, list[float]] = {variant: [] for variant in arguments.variants}
        for shape in shapes:
            with tempfile.TemporaryDirectory() as home:
                count = in_new_process(save, shape, folder := Path(home, "model"))
                for number, variant in enumerate(arguments.variants):
                    measure = set_up_s, folder, variant, Path(home, f"store{number}"), clock
                    seconds[variant].append(in_new_process(*measure))
                    warm = f", and {in_new_process(*measure):.1f} s with its export stored" if shape == DEEP else ""
                    size = f"{shape.layers} layers, {count / 1e6:,.0f}M weights"
                    print(f"{size}, {variant}: {seconds[variant][-1]:.1f} s{warm}", flush=True)
        for variant, (small, large) in seconds.items():
            ratio = large / small
            met.append(conclude(f"{name}, {variant}: {ratio:.2f}x the set-up, against {most}x", ratio <= most))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())

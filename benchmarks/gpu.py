"""`recipe=fast` under each backend beside eager, `compile`, TRL and Liger, on a GPU: `python benchmarks/gpu.py`.

Llama-1B with LoRA, and BERT-base as a classifier, in bf16 mixed precision with AdamW. Weights and tokens are random,
so nothing is downloaded. Each batch is padded to its longest row, and 30% of it is padding. Every contender trains on
the same batches in processes of its own, one at a time.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from workbench import doctor, machine
from workbench.errors import InputError
from workbench.results.analysis.interval import Estimate

LLAMA, BERT = "llama-lora", "bert"
PEERS = ("compile", "trl", "liger")
FAST = ("eager:recipe=fast", "compile:recipe=fast", "ort:recipe=fast")
CONTENDERS = ("eager", FAST[0], "trl", "liger", FAST[2], "compile", FAST[1])
"""Those that take longest to set up come last, in case time runs out."""
BATCHES, LR, CONFIDENCE = 4, 1e-5, 0.95
LEAST_SPEEDUP, MOST_ACTIVATIONS = 1.4, 0.6
_WARM_UP = 2 * BATCHES
"""The second shape makes a compiler start again, and cuDNN plans for each."""


class Size(NamedTuple):
    layers: int | None
    """In place of the model's own number."""
    processes: int
    rounds: int


SIZES = {"full": Size(None, 3, 10), "short": Size(4, 1, 6), "tiny": Size(2, 1, 4)}
Batch = dict[str, Any]


def build_model(name: str, size: str, device: str, mixed: bool = True) -> Any:
    """With `mixed`, frozen weights are in bf16, as people load them."""
    import torch
    import transformers

    torch.manual_seed(0)
    shape: dict[str, Any] = {}
    if name == LLAMA:  # That of Llama 3.2 1B.
        shape = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256}
        shape |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}
    if size == "tiny":
        shape |= {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 512, "num_attention_heads": 2}
        shape |= {"num_key_value_heads": 1} if name == LLAMA else {}
    if layers := SIZES[size].layers:
        shape["num_hidden_layers"] = layers
    with torch.device(device):
        if name == BERT:
            return transformers.BertForSequenceClassification(transformers.BertConfig(**shape)).train()
        import peft

        config = transformers.LlamaConfig(**shape, pad_token_id=0, use_cache=False)
        base = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16 if mixed else torch.float32)
    adapters = peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    return peft.get_peft_model(base, adapters).train()


def build_batches(name: str, size: str, vocabulary: int, device: str) -> list[Batch]:
    """Rows are evenly spread from 40% of the longest to all of it, and the longest differs from batch to batch."""
    import torch

    rows, most = (4, 32) if size == "tiny" else {LLAMA: (8, 1024), BERT: (64, 512)}[name]
    generator, batches = torch.Generator().manual_seed(0), []
    for step in range(BATCHES):
        longest = most - step * most // 16
        lengths = (torch.linspace(1, 0.4, rows) * longest).round()[torch.randperm(rows, generator=generator)]
        mask = torch.arange(longest) < lengths[:, None]
        ids = torch.randint(3, vocabulary, mask.shape, generator=generator) * mask
        labels = ids.masked_fill(~mask, -100) if name == LLAMA else ids[:, 0] % 2
        batch = {"input_ids": ids, "attention_mask": mask.long(), "labels": labels}
        batches.append({key: tensor.to(device) for key, tensor in batch.items()})
    return batches


class Meter:
    """Times whole steps. In one more, which is not timed, it counts what the forward pass leaves alive."""

    def __init__(self, device: str, rounds: int) -> None:
        import torch

        from workbench.engine.worker.clock import clock_for
        from workbench.engine.worker.memory import memory_of

        self._clock, self._memory = clock_for(torch.device(device)), memory_of(torch.device(device))
        self.steps = _WARM_UP + rounds * BATCHES + 1
        self._step_ms: list[float] = []
        self._activation_bytes = self._peak_bytes = 0
        self._loss = math.nan

    def begin(self) -> None:
        if len(self._step_ms) == _WARM_UP:
            self._memory.restart_peak()
        self._clock.start()

    def forward(self, run: Callable[[], Any]) -> Any:
        if len(self._step_ms) < self.steps - 1:
            return run()
        before, loss = self._memory.live_bytes(), run()
        self._activation_bytes, self._loss = self._memory.live_bytes() - before, loss.item()
        return loss

    def end(self) -> None:
        self._step_ms.append(sum(self._clock.stop()))

    def result(self) -> dict[str, Any]:
        return {
            "round_ms": np.reshape(self._step_ms[_WARM_UP:-1], (-1, BATCHES)).mean(axis=1).tolist(),
            "setup_s": sum(self._step_ms[:_WARM_UP]) / 1000,
            "activation_bytes": self._activation_bytes,
            "peak_bytes": self._memory.peak_bytes(),
            "loss": self._loss,
        }


def train(name: str, contender: str, size: str, device: str) -> dict[str, Any]:
    import torch

    import workbench

    kind = torch.device(device).type
    if kind == "cuda":
        torch.cuda.set_device(torch.device(device).index or 0)
    model = build_model(name, size, device)
    batches, meter = build_batches(name, size, model.config.vocab_size, device), Meter(device, SIZES[size].rounds)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], LR, fused=True)
    if contender == "trl":
        train_with_trl(model, batches, optimizer, meter, kind)
        return meter.result()
    if contender == "liger":
        from liger_kernel.transformers import apply_liger_kernel_to_llama

        apply_liger_kernel_to_llama(model=model.get_base_model())
    elif contender == "compile":
        model.compile()
    elif contender in FAST:
        backend = contender.partition(":")[0]
        # malloc cannot see into ORT's arena.
        counted = {"enable_cpu_mem_arena": False} if (backend, kind) == ("ort", "cpu") else {}
        workbench.enable(model, backend=backend, recipe="fast", **counted)
    for step in range(meter.steps):
        meter.begin()
        with torch.autocast(kind, torch.bfloat16):
            loss = meter.forward(lambda step=step: model(**batches[step % BATCHES]).loss)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        meter.end()
    return meter.result()


def train_with_trl(model: Any, batches: list[Batch], optimizer: Any, meter: Meter, kind: str) -> None:
    """With its own loss and collator, and without the checkpointing and clipping that the others do not pay for."""
    import datasets
    import tokenizers
    import transformers
    import trl

    class Timed(trl.SFTTrainer):
        def compute_loss(self, *args: Any, **kwargs: Any) -> Any:
            return meter.forward(lambda: super(Timed, self).compute_loss(*args, **kwargs))

    class Steps(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            meter.begin()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            meter.end()

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "bos": 1, "eos": 2}, "pad"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="pad", bos_token="bos", eos_token="eos"
    )
    rows = [row[row != 0].tolist() for batch in batches for row in batch["input_ids"]]
    with tempfile.TemporaryDirectory() as folder:
        settings = trl.SFTConfig(
            folder,
            per_device_train_batch_size=len(rows) // BATCHES,
            max_steps=meter.steps,
            train_sampling_strategy="sequential",
            lr_scheduler_type="constant",
            gradient_checkpointing=False,
            max_grad_norm=0,
            bf16=True,
            use_cpu=kind == "cpu",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        settings._n_gpu = min(settings.n_gpu, 1)  # Otherwise it takes every GPU, with DataParallel.
        data = datasets.Dataset.from_dict({"input_ids": rows})
        Timed(
            model, settings, None, data, processing_class=tokenizer, callbacks=[Steps()], optimizers=(optimizer, None)
        ).train()


def obstacle(name: str, contender: str, device: str) -> str:
    """Why a contender cannot take part, or nothing."""
    if package := {"trl": "trl", "liger": "liger_kernel"}.get(contender):
        if name != LLAMA:
            return "it does not train this model"
        if not find_spec(package):
            return f"{package} is not installed"
        return "it needs a GPU" * (contender == "liger" and device == "cpu")
    return doctor.ort_obstacle(device) if contender.startswith("ort") else ""


def train_apart(name: str, contender: str, size: str, device: str, timeout_s: float | None) -> dict[str, Any] | str:
    """The figures, or why there are none."""
    if timeout_s is not None and timeout_s <= 0:
        return "FAILED: out of time"
    with tempfile.TemporaryDirectory() as folder:  # Each compilation starts cold.
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "TORCHINDUCTOR_CACHE_DIR": folder}
        environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        command = [sys.executable, __file__, name, "--size", size, "--device", device, "--alone", contender]
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout_s)
        except subprocess.TimeoutExpired:
            return "FAILED: out of time"
    if done.returncode:
        print(f"{contender} failed on {name}:\n{done.stderr[-4000:]}", file=sys.stderr)
        return f"FAILED with status {done.returncode}"
    return json.loads(done.stdout.splitlines()[-1])


def speedup(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> tuple[float, float, float]:
    """With its interval, by the rule of a comparison."""
    rounds = [np.log(other["round_ms"]) - np.log(own["round_ms"]) for own, other in zip(ours, theirs, strict=False)]
    estimate = Estimate(np.array([each.mean() for each in rounds]), rounds)
    centre, margin = estimate.centre, estimate.margin(CONFIDENCE)
    return math.exp(centre), math.exp(centre - margin), math.exp(centre + margin)


def summarise(name: str, runs: dict[str, list[dict[str, Any]]], missing: dict[str, str], judged: bool) -> bool:
    columns = (
        f"step, ms | speed / eager ({CONFIDENCE:.0%}) | activations, MiB | / eager | peak, MiB | warm-up, s | loss"
    )
    print(f"\n| {name} | {columns} |\n|" + " --- |" * 8)
    eager = runs.get("eager")
    for contender, own in runs.items():
        last, step_ms = own[-1], np.median([each["round_ms"] for each in own])
        speed = "{:.2f} ({:.2f}–{:.2f})".format(*speedup(own, eager)) if eager and own is not eager else ""
        share = f"{last['activation_bytes'] / eager[-1]['activation_bytes']:.2f}" if eager else ""
        memory = f"{last['activation_bytes'] / 2**20:,.1f} | {share} | {last['peak_bytes'] / 2**20:,.0f}"
        print(f"| `{contender}` | {step_ms:,.1f} | {speed} | {memory} | {last['setup_s']:.0f} | {last['loss']:.4f} |")
    print(*(f"\n- `{contender}`: {reason}" for contender, reason in missing.items()), sep="")
    fast = [contender for contender in FAST if contender in runs]
    targets = {"All that can run here finished": not any(reason.startswith("FAILED") for reason in missing.values())}
    if judged and eager and fast:
        best = max(fast, key=lambda contender: speedup(runs[contender], eager)[0])
        own = runs[best]
        targets[f"{best} has {LEAST_SPEEDUP}× eager's speed"] = speedup(own, eager)[0] >= LEAST_SPEEDUP
        targets |= {f"It is ahead of {peer}": speedup(own, runs[peer])[1] > 1 for peer in PEERS if peer in runs}
        share = own[-1]["activation_bytes"] / eager[-1]["activation_bytes"]
        targets[f"It has at most {MOST_ACTIVATIONS}× eager's activations"] = share <= MOST_ACTIVATIONS
    for text, met in targets.items():
        print(f"- {text}: target {'met' if met else 'MISSED'}")
    return all(targets.values())


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=[LLAMA, BERT], help=f"{LLAMA}, {BERT} or both")
    parser.add_argument("--size", choices=SIZES, default="full", help="short has 4 layers; tiny suits a CPU")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--time-limit", type=float, metavar="SECONDS")
    parser.add_argument("--alone", help=argparse.SUPPRESS)
    options, began = parser.parse_args(), time.monotonic()
    if options.alone:
        print("\n" + json.dumps(train(options.models[0], options.alone, options.size, options.device)))
        return True
    if set(options.models) - {LLAMA, BERT}:
        parser.error(f"the models are {LLAMA} and {BERT}")
    try:
        device = doctor.choose_device(options.device)[0]
        doctor.check_precision("bf16", device)
    except InputError as error:
        parser.error(str(error))
    runs: dict[str, dict[str, list[dict[str, Any]]]] = {name: {} for name in options.models}
    missing = {name: {c: why for c in options.only if (why := obstacle(name, c, device))} for name in options.models}
    for number in range(SIZES[options.size].processes):
        for contender in options.only[:: -1 if number % 2 else 1]:
            for name in (name for name in options.models if contender not in missing[name]):
                left_s = options.time_limit and began + options.time_limit - time.monotonic()
                if isinstance(found := train_apart(name, contender, options.size, device, left_s), str):
                    missing[name][contender] = found
                else:
                    runs[name].setdefault(contender, []).append(found)
    here = machine.describe(device)
    judged = options.size == "full" and device != "cpu"
    print(f"{here.gpu or here.cpu}; {', '.join(f'{name} {version}' for name, version in here.versions.items())}.")
    print("" if judged else f"This is the {options.size} form on {device}. The targets are for the full one on a GPU.")
    return all([summarise(name, runs[name], missing[name], judged) for name in options.models])  # noqa: C419


if __name__ == "__main__":
    sys.exit(not main())

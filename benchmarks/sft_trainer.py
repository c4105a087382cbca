"""An unchanged `SFTTrainer` with LoRA, with and without `workbench.enable`: `python benchmarks/sft_trainer.py`.

SmolLM2-135M-Instruct in float32, on padded batches of chats made of Python's help topics. TRL's other defaults stay:
its own loss, and gradient checkpointing. Each trainer runs its own `train()` in a process of its own, and they take
turns, one whole step each on the same batch.
"""

import argparse
import math
import multiprocessing
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from statistics import geometric_mean, median

from chats import chats
from harness import conclude
from scipy import stats

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGET = 1.25
WARM_UP = 3


def train(backend: str | None, options: argparse.Namespace, pipe: Connection) -> None:
    """Waits for its turn before each step, and sends back the step's time and loss."""
    import datasets
    import peft
    import transformers
    import trl

    import workbench

    class Turns(transformers.TrainerCallback):
        def on_step_begin(self, *_: object, **__: object) -> None:
            pipe.recv()
            self.start = time.perf_counter()

        def on_log(self, *_: object, logs: dict[str, float], **__: object) -> None:
            if "loss" in logs:
                pipe.send((time.perf_counter() - self.start, logs["loss"]))

    transformers.set_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        settings = trl.SFTConfig(
            folder, bf16=False, use_cpu=True, per_device_train_batch_size=options.batch_size, logging_steps=1,
            max_steps=WARM_UP + options.steps, save_strategy="no", report_to=[], disable_tqdm=True,
        )  # fmt: skip
        trainer = trl.SFTTrainer(
            transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"),
            settings,
            train_dataset=datasets.Dataset.from_list(chats(200)),
            peft_config=peft.LoraConfig(task_type="CAUSAL_LM"),
            callbacks=[Turns()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        if backend:
            workbench.enable(trainer, backend, recipe="fast")
        trainer.train()


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="*", default=["eager", "ort"])
    parser.add_argument("--steps", type=int, default=8, help="timed steps of each trainer")
    parser.add_argument("--batch-size", type=int, default=4)
    options = parser.parse_args()
    context, pipes = multiprocessing.get_context("spawn"), {}
    for backend in (None, *options.backends):
        pipes[backend], theirs = context.Pipe()
        context.Process(target=train, args=(backend, options, theirs)).start()
        theirs.close()  # So a trainer that fails ends the benchmark.

    seconds, losses = ({backend: [] for backend in pipes} for _ in range(2))
    for step in range(WARM_UP + options.steps):
        for backend in list(pipes)[:: -1 if step % 2 else 1]:
            pipes[backend].send(None)
            elapsed, loss = pipes[backend].recv()
            seconds[backend].append(elapsed)
            losses[backend].append(loss)
            time.sleep(0.2)  # Its threads spin for a while.

    print(f"Without enable: {median(seconds[None][WARM_UP:]):.2f} s a step")
    met = []
    for backend in options.backends:
        ratios = [plain / ours for plain, ours in zip(seconds[None], seconds[backend], strict=True)][WARM_UP:]
        gain, logs = geometric_mean(ratios), list(map(math.log, ratios))
        low, high = map(math.exp, stats.ttest_1samp(logs, 0).confidence_interval())
        gap = max(abs(ours / plain - 1) for plain, ours in zip(losses[None], losses[backend], strict=True))
        text = f"{backend}: {gain:.2f}× ({low:.2f}–{high:.2f}), at least {TARGET}; losses within {gap:.0e}"
        met.append(conclude(f"{text}; first step {seconds[backend][0]:.0f} s", gain >= TARGET and gap < 1e-3))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())

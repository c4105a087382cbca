"""The flags that several commands share."""

import inspect
from typing import Annotated, Any

import typer


def _workload(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A built-in name (see `models`), hf:ID, script:FILE.py or FILE.py:FUNCTION."),
]
Arguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGUMENTS]", help="Those of script:FILE.py.", show_default=False)
]
Variants = Annotated[
    list[str] | None,
    typer.Option(
        "--variant",
        "-v",
        metavar="VARIANT",
        help="eager, eager:gradient_checkpointing=true, compile, ort, or ort:SWITCH=VALUE,... (see `options`). "
        "The first is the baseline. [default: eager and ort]",
    ),
]
Size = Annotated[str | None, _workload("tiny|small|base", "The size of a built-in model. [default: small]")]
Lora = Annotated[int | None, _workload("RANK", "Train LoRA adapters of this rank, and freeze the rest.")]
Dtype = Annotated[
    str | None,
    _workload("float32|bfloat16", "Of the weights. [default: bfloat16 with --lora and --precision bf16, else float32]"),
]
BatchSize = Annotated[int | None, _workload("N", "Samples in a batch.")]
SeqLen = Annotated[int | None, _workload("N", "The most tokens in a sample.")]
Padding = Annotated[
    str | None,
    _workload(
        "fixed|longest",
        "Pad to --seq-len, or to each batch's longest sample. [default: longest with --data, else fixed]",
    ),
]
Data = Annotated[
    str | None,
    _workload("PATH", "Texts or chats (.txt, .csv, .json, .parquet, .xlsx, …), or a folder of images or audio."),
]
TextColumn = Annotated[str | None, _workload("NAME", "The column of --data that holds the text.")]
LabelColumn = Annotated[str | None, _workload("NAME", "The column of --data that holds the labels.")]
Encoding = Annotated[str | None, _workload("NAME", "The encoding of --data, such as cp1252. [default: detected]")]
Device = Annotated[str | None, _workload("D", "auto, cpu, cuda, cuda:N, or the experimental ort. [default: auto]")]
Precision = Annotated[
    str | None, _workload("P", "fp32, tf32 (GPUs), or mixed precision with fp16 or bf16. [default: fp32]")
]
Optimizer = Annotated[str | None, _workload("O", "adamw, adam, sgd, fused_adamw or ort_fused_adam. [default: adamw]")]
LearningRate = Annotated[float | None, _workload("X", "The learning rate. [default: one that suits the model]")]
GradAccum = Annotated[int | None, _workload("N", "Batches in one optimizer step. [default: 1]")]
Seed = Annotated[int | None, _workload("N", "Seeds the weights and the batches. [default: 0]")]
Nproc = Annotated[int | None, _workload("N", "Processes for each variant, under DistributedDataParallel. [default: 1]")]
BalanceLengths = Annotated[
    bool, typer.Option("--balance-lengths", help="Regroup texts by length with ORT's load-balancing sampler.")
]
MaxMemory = Annotated[
    str | None, _workload("SIZE", "The most memory that a variant may take at its peak, such as 4GiB.")
]
MinSpeedup = Annotated[
    float | None, _workload("X", "Exit with 1 if a variant's speed-up over the baseline is clearly below this.")
]
Timeout = Annotated[
    float | None, _workload("SECONDS", "The longest wait for any one answer of a worker. [default: 300]")
]
TimeLimit = Annotated[
    float | None, _workload("SECONDS", "End the whole comparison after this long, with the best verdict so far.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else on standard output.")]
Strict = Annotated[
    bool,
    typer.Option("--strict", help="Exit with 1 also for unchecked training or an unsettled limit."),
]
Id = Annotated[str, typer.Argument(metavar="ID", help="A comparison's id, its start or end, or `latest`.")]

_WORKLOAD = {
    "size": Size, "lora": Lora, "dtype": Dtype, "batch_size": BatchSize, "seq_len": SeqLen, "padding": Padding,
    "data": Data, "text_column": TextColumn, "label_column": LabelColumn, "encoding": Encoding, "device": Device,
    "precision": Precision, "optimizer": Optimizer, "lr": LearningRate, "grad_accum": GradAccum, "seed": Seed,
    "nproc": Nproc, "balance_lengths": BalanceLengths, "timeout": Timeout, "time_limit": TimeLimit,
}  # fmt: skip


def with_workload(command: Any) -> Any:
    """Give a command the flags that describe a workload. It takes them as `**settings`."""
    *own, _ = inspect.signature(command).parameters.values()
    defaults = {"balance_lengths": False}
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=defaults.get(name), annotation=kind)
        for name, kind in _WORKLOAD.items()
    ]
    command.__signature__ = inspect.Signature([*own, *added])
    command.__annotations__ |= _WORKLOAD
    return command

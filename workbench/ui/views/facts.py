"""The circumstances of a comparison in words, for pages and Markdown alike. An empty value does not apply."""

import re
from collections.abc import Sequence
from datetime import datetime

from workbench import words
from workbench.experiment.record import Record
from workbench.experiment.workload import short_name
from workbench.inputs import catalog
from workbench.results.analysis import Analysis
from workbench.results.analysis.schema import Finding
from workbench.results.analysis.timing import CONFIDENCE, SAME_BAND


def title(record: Record) -> str:
    return record.workload.description if record.workload else record.experiment.as_typed().workload.model


def chips(record: Record) -> list[str]:
    experiment = record.experiment
    device = record.environment.gpu if experiment.device.startswith("cuda") else None
    found = [device or f"{experiment.device}, {words.count(record.environment.cores, 'core')}"]
    found += [experiment.precision, experiment.optimizer]
    if experiment.device == "ort":
        found.append("experimental device")
    if experiment.nproc > 1:
        found.append(f"{experiment.nproc} processes")
    return found if record.state == "complete" else [*found, record.state]


def stamp(analysis: Analysis) -> str:
    return f"{when(analysis.record.created)} · {analysis.record.id}"


def when(moment: datetime) -> str:
    """In this machine's time zone, which it names."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"


def model_name(model: str, size: str = "") -> str:
    """Short, for lists: no folder, and a Hub commit cut to seven digits."""
    short = re.sub(r"(@[0-9a-f]{7})[0-9a-f]{33}$", r"\1", model) if model.startswith("hf:") else short_name(model)
    return f"{short}, {size}" if size else short


def reuse(analysis: Analysis) -> str:
    """What was not measured again."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for variant in analysis.variants:
        if variant.reused:
            alike.setdefault(variant.reused, []).append(variant.name)
    parts = [
        f"{words.listing([what.replace('setup', 'set-up time') for what in reused], 8)} of {words.listing(names)}"
        for reused, names in alike.items()
    ]
    source = "the search or an earlier comparison" if analysis.record.search else "an earlier comparison"
    return f"Reused from {source}: {'; '.join(parts)}. All timings are new." if parts else ""


def more_findings(folded: Sequence[Finding]) -> str:
    """The title of those that are folded."""
    cautions = sum(finding.kind == "warning" for finding in folded)
    among = f", with {words.count(cautions, 'caution')}" if cautions else ""
    return words.count(len(folded), "more finding") + among


def workload(record: Record) -> dict[str, str]:
    experiment, spec, info = record.experiment, record.experiment.as_typed().workload, record.workload
    built_in = catalog.model_kind(spec.model) == "builtin"
    columns = [
        f"{kind} from {name}" for kind, name in (("text", spec.text_column), ("labels", spec.label_column)) if name
    ]
    found = {
        "Model": f"{spec.model}, {spec.size}" if built_in else spec.model,
        "Task": info.task or "" if info else "",
        "Parameters": f"{info.parameters:,}" if info else "",
        "LoRA": f"rank {spec.lora}" if spec.lora else "",
        "Batch size": _whole(spec.batch_size),
        "Sequence length": _whole(spec.seq_len),
        "Data": ", ".join([spec.data, *columns]) if spec.data else "",
    }
    if info:
        if info.trainable_parameters != info.parameters:
            found["Parameters"] += f", of which {info.trainable_parameters:,} train"
        if lengths := info.token_lengths:
            found["Tokens in a sample"] = f"{lengths.min:,} to {lengths.max:,}, median {lengths.median:,g}"
        if info.padding_share is not None:
            how = ", to each batch's longest sample" if spec.padding == "longest" else ""
            found["Padding"] = f"{words.percent(info.padding_share)} of the positions{how}"
        if info.label_density is not None:
            found["Label density"] = f"{words.percent(info.label_density)} of the labels count"
    rate = "" if experiment.lr is None else f", learning rate {experiment.lr:g}"
    return found | {
        "Precision": experiment.precision,
        "Optimizer": experiment.optimizer + rate,
        "Accumulation": f"{experiment.grad_accum} batches a step" if experiment.grad_accum > 1 else "",
        "Processes": f"{experiment.nproc}, under DistributedDataParallel" if experiment.nproc > 1 else "",
        "Sampler": "ORT's, which regroups samples by length" if experiment.balance_lengths else "",
        "Seed": str(spec.seed),
    }


def environment(record: Record) -> dict[str, str]:
    found = record.environment
    threads = sorted({measured.threads for measured in record.variants if measured.threads})
    return {
        "Device": record.experiment.device,
        "GPU": found.gpu or "",
        "CPU": f"{found.cpu}, {words.count(found.cores, 'core')}",
        "PyTorch's threads": words.listing([str(count) for count in threads]),
        "Memory": words.size(found.memory_bytes),
        "Platform": found.platform,
        **found.versions,
    }


def method(analysis: Analysis) -> dict[str, str]:
    record = analysis.record
    experiment = record.experiment
    timings = [variant.timing for variant in analysis.variants if variant.timing]
    order = "They took short turns in random order, one at a time." if record.interleaved else "They ran in turn."
    length = (
        f"Each trained for {words.count(experiment.steps, 'step')}."
        if experiment.steps
        else f"The budget for timed steps was {experiment.budget_s:g} s; timing stops early once the verdict is clear."
    )
    if timings:
        steps, processes = min(t.steps for t in timings), min(t.processes for t in timings)
        length += (
            f" Warm-up is left out. Each step time rests on at least {words.count(steps, 'step')} from "
            f"{words.count(processes, 'process', 'processes')}."
        )
    return {
        "Timing": "Every variant trained in processes of its own, from the same weights and batches, through forward, "
        f"backward and the optimizer. {order} {length}",
        "Verdicts": f"Intervals are {CONFIDENCE:.0%} and allow for the bias of each process. A speed-up is the "
        f"baseline's step time over the variant's. It is same when its interval lies within ±{SAME_BAND:.0%}, "
        "faster or slower when the interval excludes 1, and inconclusive otherwise.",
        "Parity": "The loss, every gradient and every buffer were compared with eager's, from the same weights, "
        "with dropout off and with the same noise. Beyond a floor, tolerances come from eager's own rounding error."
        if any(measured.check for measured in record.variants)
        else "",
        "Memory and profiles": "They were measured apart from the timed steps, so that they do not disturb them.",
    }


def _whole(value: int | None) -> str:
    return "" if value is None else f"{value:,}"

"""One flat row for each variant, for spreadsheets and data frames. Scripts depend on the column names."""

import csv
import io
import math
from typing import Any

from workbench.inputs.reproduce import variant_text
from workbench.results.analysis import Analysis

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def rows(analysis: Analysis) -> list[dict[str, Any]]:
    record = analysis.record
    found = []
    for asked, variant in zip(record.experiment.variants, analysis.variants, strict=True):
        speedup, timing, memory = variant.speedup, variant.timing, variant.memory
        found.append(
            {
                "name": variant.name,
                "backend": variant.backend,
                "status": variant.status,
                "parity": variant.parity.verdict,
                "verdict": speedup and speedup.verdict,
                "speedup": speedup and speedup.ratio,
                "speedup_low": speedup and speedup.low,
                "speedup_high": speedup and speedup.high,
                "step_ms": variant.step_ms,
                "samples_per_s": variant.samples_per_s,
                "tokens_per_s": variant.tokens_per_s,
                "forward_ms": timing and timing.forward_ms,
                "backward_ms": timing and timing.backward_ms,
                "optimizer_ms": timing and timing.optimizer_ms,
                "setup_s": variant.setup_s,
                "break_even_steps": variant.break_even_steps,
                "peak_bytes": memory.peak_bytes,
                "setup_peak_bytes": memory.setup_peak_bytes,
                "activation_bytes": memory.activation_bytes,
                "last_loss": variant.losses[-1] if variant.losses else None,
                "switches": variant_text(asked).partition(":")[2],
                "message": variant.message,
                "model": record.experiment.as_typed().workload.model,
                "batch_size": record.experiment.workload.batch_size,
                "seq_len": record.experiment.workload.seq_len,
                "device": record.experiment.device,
                "precision": record.experiment.precision,
                "id": record.id,
                "label": analysis.label,
                "ort_share": variant.ort_share,
                "evaluation_loss": variant.evaluation and variant.evaluation.loss,
                "recommended": variant.name == analysis.recommendation.variant,
            }
        )
    return found


def csv_text(analysis: Analysis) -> str:
    table, text = rows(analysis), io.StringIO()
    # All text is quoted, so that a spreadsheet that splits at semicolons or tabs finds no new cell inside it.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(table[0])
    writer.writerows([_inert(value) for value in row.values()] for row in table)
    return text.getvalue()


def _inert(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        value = str(value)
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r", "\n"))):
        return f"'{value}"
    return value

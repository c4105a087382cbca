"""What ran, where and how, and what it printed."""

import contextlib
import os
import re

from workbench import words
from workbench.errors import InputError
from workbench.inputs.reproduce import command, python_call
from workbench.results.analysis import Analysis
from workbench.results.analysis.enable_line import enable_line
from workbench.ui.views import facts
from workbench.ui.views.markup import fragment
from workbench.ui.views.palette import badges

MAX_LOG_BYTES = 40_000
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


def workload(analysis: Analysis) -> str:
    info = analysis.record.workload
    return fragment("described", facts.workload(analysis.record), info.notes if info else ())


def environment(analysis: Analysis) -> str:
    return fragment("described", facts.environment(analysis.record))


def method(analysis: Analysis) -> str:
    return fragment("described", facts.method(analysis))


def reproduce(analysis: Analysis) -> str:
    """How to run the comparison again, and how to use each sound variant in a training loop of one's own."""
    experiment, info = analysis.record.experiment, analysis.record.workload
    lines = []
    for badge, variant in zip(badges(analysis), experiment.variants, strict=True):
        if not (variant.is_plain or badge.fault):
            with contextlib.suppress(InputError):  # Stored by a release that had other switches.
                line = enable_line(variant.backend, variant.switches, experiment.workload.model, info=info)
                lines.append((badge, line))
    return fragment("reproduce", command(experiment), python_call(experiment), lines)


def logs(analysis: Analysis) -> str:
    entries = [
        (badge, text, variant.status not in ("ok", "cancelled"))
        for badge, variant in zip(badges(analysis), analysis.variants, strict=True)
        if variant.log and (text := _excerpt(variant.log))
    ]
    return fragment("logs", entries)


def _excerpt(path: str) -> str:
    """The whole of a short log; the start and the end of a long one."""
    try:
        with open(path, "rb") as file:
            left_out = os.fstat(file.fileno()).st_size - MAX_LOG_BYTES
            data = file.read(MAX_LOG_BYTES // 4 if left_out > 0 else MAX_LOG_BYTES)
            if left_out > 0:
                file.seek(left_out, os.SEEK_CUR)
                data += f"\n\n[{words.size(left_out)} left out. The whole log is ".encode() + os.fsencode(path)
                data += b"]\n\n" + file.read(MAX_LOG_BYTES)
    except OSError as error:
        return f"Cannot read {path}: {error.strerror}."
    return _TERMINAL_CODES.sub("", data.decode(errors="replace")).strip()

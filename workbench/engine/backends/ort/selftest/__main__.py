"""Trains small models with the real ORTModule and checks them against eager PyTorch, for `doctor`.

`python -m workbench.engine.backends.ort.selftest DEVICE RESULT_FILE` appends a line of JSON as each stage starts
and as it ends, so that the caller can name the stage even if the process dies.
"""

import faulthandler
import json
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from workbench.doctor.training import CRASH_FILE, REPORT_FIX
from workbench.engine.backends.ort import install


def _import_ortmodule(device: str) -> str:
    install()
    import onnxruntime

    return f"ORTModule {onnxruntime.__version__} imports"


def main(device: str, results: Path) -> None:
    """Run every stage for the device, stopping early only if ORTModule cannot be imported."""

    def write(**record: object) -> None:
        with results.open("a") as file:
            file.write(json.dumps(record) + "\n")

    stages: list[tuple[str, Callable[[str], str]]] = [("import", _import_ortmodule)]
    for name, stage in stages:
        write(name=name)
        start = time.perf_counter()
        try:
            write(name=name, ok=True, detail=f"{stage(device)} ({time.perf_counter() - start:.1f} s)")
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            write(name=name, ok=False, detail=cause[:1000], fix=REPORT_FIX, log=traceback.format_exc())
            continue
        if name == "import":
            from workbench.engine.backends.ort.selftest.stages import stages_for

            stages.extend(stages_for(device))


if __name__ == "__main__":
    with Path(sys.argv[2]).with_name(CRASH_FILE).open("a") as crash:  # not standard error, which ORT diverts
        faulthandler.enable(crash)
        main(sys.argv[1], Path(sys.argv[2]))

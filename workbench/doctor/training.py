"""Trains in other processes, since a broken installation can abort: ORT's self-test, and a comparison."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from workbench.doctor.diagnosis import Check

REPORT_FIX = "Mend any check that failed above. If none did, report a bug, and attach the file named below."
CRASH_FILE = "crash.txt"


def training_checks(
    device: str, timeout_s: float, module: str = "workbench.engine.backends.ort.selftest"
) -> list[Check]:
    """Return the self-test's checks. If it dies or hangs, the stage that it had reached fails."""
    environment = _environment()
    with tempfile.TemporaryDirectory() as folder:
        results, log, crash = (Path(folder, name) for name in ("results.jsonl", "log.txt", CRASH_FILE))
        results.touch()
        crash.touch()
        command = [sys.executable, "-P", "-m", module, device, str(results)]
        with log.open("wb") as output:
            try:
                status: int | None = subprocess.run(
                    command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=timeout_s
                ).returncode
            except subprocess.TimeoutExpired:
                status = None
        records = [json.loads(line) for line in results.read_text().split("\n")[:-1]]
        printed, stack = log.read_text(errors="replace"), crash.read_text(errors="replace")
    last_words = " ".join(printed.strip().splitlines()[-2:])[-500:]
    checks = [Check(**record) for record in records if "ok" in record]
    if status != 0 or not checks:
        stage = records[-1]["name"] if records and "ok" not in records[-1] else "self_test"
        detail = _ending(status, timeout_s) + (f": {last_words}" if last_words else "")
        checks.append(Check(name=stage, ok=False, detail=detail, fix=REPORT_FIX, log=printed + stack))
    return checks


def comparison_check(device: str, variants: list[str], ranks: int, timeout_s: float) -> Check:
    """Compare a tiny model as a user would, so that the forked workers and their instruments are tested too."""
    name = "comparison" if ranks == 1 else "two_ranks"
    command = [sys.executable, "-P", "-m", "workbench", "compare", "bert", "--size", "tiny", "--budget", "1", "--json"]
    command += ["--device", device, "--nproc", str(ranks), "--time-limit", str(timeout_s)]
    command += [word for variant in variants for word in ("-v", variant)]
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            command, env=_environment() | {"ORT_WORKBENCH_HOME": home}, capture_output=True, text=True
        )
    results = json.loads(done.stdout or "{}").get("variants", [])
    faults = [f"{each['name']}: {each['message']}" for each in results if each["status"] != "ok"] or [
        f"{each['name']}: {each['parity']['reason']}" for each in results[1:] if each["parity"]["verdict"] != "match"
    ]
    if faults or not results:
        detail = "; ".join(faults) or " ".join(done.stderr.split())[-500:]
        return Check(name=name, ok=False, detail=detail, fix=REPORT_FIX, log=done.stderr + done.stdout)
    return Check(name=name, ok=True, detail=f"in a comparison on {device}, {' and '.join(variants[1:])} matched eager")


def _environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ORTMODULE_")}
    # As this process finds its packages, and not in the working directory, where a `torch.py` may lie.
    return environment | {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry)}


def _ending(status: int | None, timeout_s: float) -> str:
    if status is None:
        return f"the self-test did not finish within {timeout_s:g} s"
    if status < 0:
        return f"the self-test was killed by {signal.Signals(-status).name}"
    return f"the self-test ended early, with status {status}"

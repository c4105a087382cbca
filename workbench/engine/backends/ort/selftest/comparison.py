"""Runs a whole comparison as a user would, so that the forked workers and their instruments are tested too."""

import json
import os
import subprocess
import sys
import tempfile


def compare(device: str, ranks: int) -> str:
    """Compare the smallest built-in model under eager and ORT, in a store that is thrown away."""
    command = [sys.executable, "-P", "-m", "workbench", "compare", "mlp", "--size", "tiny", "--budget", "1", "--json"]
    command += ["--device", device, "--nproc", str(ranks)]
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(command, env=os.environ | {"ORT_WORKBENCH_HOME": home}, capture_output=True, text=True)
    variants = json.loads(done.stdout)["variants"] if done.stdout else []
    faults = [f"{item['name']}: {item['message']}" for item in variants if item["status"] != "ok"]
    if faults or not variants or variants[-1]["parity"]["verdict"] != "match":
        error = RuntimeError(
            "; ".join(faults) or (variants[-1]["parity"]["reason"] if variants else done.stderr[-500:])
        )
        error.add_note(done.stderr + done.stdout)
        raise error
    return f"`compare mlp --nproc {ranks}` ran, and ort matched eager"

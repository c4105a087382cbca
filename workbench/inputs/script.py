"""Runs `script:FILE.py` in a process of its own, until `engine/workloads/script` has packed what it trains."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import replace

from workbench.errors import InputError
from workbench.experiment.packed import Packed
from workbench.experiment.spec import Experiment
from workbench.inputs.catalog.names import split_script_model

_MAIN = "from workbench.engine.workloads.script.script_process import main; main()"


def take_over(experiment: Experiment, waiting: Callable[[], object]) -> Packed:
    """What the script prints goes to standard error."""
    path, _ = split_script_model(experiment.workload.model)
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _MAIN, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=2,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            env=os.environ | {"PYTHONHASHSEED": "0"},  # As in the workers.
        )
    try:
        ours.send(experiment)
        end = time.monotonic() + experiment.timeout_s
        while not ours.poll(0.2):
            waiting()
            if time.monotonic() > end:
                raise InputError(
                    f"{path} did not get to its training within {experiment.timeout_s:g} s. Give a larger --timeout."
                )
        if isinstance(packed := ours.recv(), str):
            raise InputError(packed)
        file = os.open(packed.path, os.O_RDONLY)
    except (EOFError, ConnectionError):
        code = process.wait()
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        raise InputError(f"{path} {ending} before it trained. See its output, or run it by itself.") from None
    finally:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)  # With its loaders' processes.
        process.wait()
        ours.close()
    packed = replace(packed, path=f"/proc/{os.getpid()}/fd/{file}")
    weakref.finalize(packed, os.close, file)
    return packed

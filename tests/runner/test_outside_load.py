import subprocess
import sys
import time

import psutil
import pytest

from workbench.runner import outside_load


def test_a_spinning_process_counts_as_load_unless_it_is_a_worker():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        stranger, worker, process = outside_load.OutsideLoad(), outside_load.OutsideLoad(), psutil.Process(spinner.pid)
        try:
            began, before = time.monotonic(), process.cpu_times().user
            with stranger.watching([]), worker.watching([spinner.pid]):
                time.sleep(outside_load.SHORTEST_S)
            spun = (process.cpu_times().user - before) / (time.monotonic() - began)
        finally:
            spinner.kill()
    share = spun / len(psutil.Process().cpu_affinity())
    assert share > 0
    assert stranger.share - worker.share == pytest.approx(share, abs=0.05)
    assert worker.share > -0.05

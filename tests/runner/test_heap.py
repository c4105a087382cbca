import ctypes
import mmap
import os

import numpy as np

from workbench.engine.worker.serve import responder
from workbench.experiment.protocol import Job
from workbench.inputs.request import build_experiment

FORKS, SIZES = 6, range(600, 16_000, 300)


def layouts(prepare):
    """In how many ways some forks of this process place the same blocks."""
    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p
    addresses = np.frombuffer(mmap.mmap(-1, FORKS * len(SIZES) * 8), np.uint64).reshape(FORKS, -1)
    for row in addresses:
        if not (pid := os.fork()):
            try:
                prepare()
                row[:] = [malloc(size) for size in SIZES]
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
    assert addresses.all()
    return len(np.unique(addresses, axis=0))


def test_forks_share_their_heaps_layout_until_they_become_workers():
    experiment = build_experiment("mlp", ["eager"])
    job = Job(experiment, experiment.variants[0])
    assert layouts(lambda: None) < FORKS == layouts(lambda: responder(job))

import os
import threading

import pytest

from workbench.engine.worker import placement


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_main_thread_keeps_off_a_pinned_threads_core_for_one_block():
    allowed, done = os.sched_getaffinity(0), threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        os.sched_setaffinity(thread.native_id, {max(allowed)})
        with placement.on(placement.free_cores()):
            assert max(allowed) not in os.sched_getaffinity(0)
    finally:
        done.set()
    assert os.sched_getaffinity(0) == allowed


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_variant_whose_threads_take_turns_has_every_core(compare, without_profiles, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    result = compare(":needs_every_core", "ort:allow_spinning=false", budget=0.05)
    assert (result.variants[0].status, result.variants[0].message) == ("ok", "")

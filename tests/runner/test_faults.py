import threading
import time
from pathlib import Path

import pytest

from tests.runner.helpers import place_of, said, workers
from workbench import InputError
from workbench.results.store import Store
from workbench.runner import Cancel, Watch


@pytest.mark.parametrize(
    ("model", "cause"),
    [("segfaults", "SIGSEGV (Segmentation fault) at "), ("exits", "exit status 3"), ("unexportable", "i0e")],
)
def test_a_variant_that_dies_does_not_stop_the_others(compare, model, cause):
    result = compare(f":{model}", "ort", "eager")
    ort, eager = result.variants
    assert (ort.status, ort.step_ms, eager.status, eager.speedup) == ("failed", None, "ok", None)
    assert cause in ort.message
    assert len(ort.message) < 300
    assert ("torch_fallback=true" in said(result)) == (model == "unexportable")
    assert eager.step_ms > 0
    assert not workers()


def test_a_hang_times_out_and_says_where(compare):
    ort = compare(":hangs", "ort", timeout=5).variants[0]
    assert ort.status == "timed_out"
    assert place_of("the long sleep") in ort.message
    assert not workers()


@pytest.mark.parametrize(
    ("model", "status", "cause"),
    [
        ("too_large", "out_of_memory", "smaller batch"),
        ("turns_nan", "failed", "NaN at step 2"),
        ("calls_exit", "failed", "no more"),
    ],
)
def test_a_fault_has_a_status_a_cause_and_a_log(compare, model, status, cause):
    eager = compare(f":{model}", "eager").variants[0]
    assert eager.status == status
    assert cause in eager.message
    assert "Traceback" in Path(eager.log).read_text()


def test_flooded_output_is_cut(compare):
    ort = compare(":floods", "ort").variants[0]
    assert ort.status == "ok"
    assert Path(ort.log).stat().st_size < 3_000_000
    assert "bytes of output left out" in Path(ort.log).read_text()


def test_fallback_is_a_status_and_never_a_speed_up(compare):
    result = compare(":unexportable", "eager", "ort:fallback_policy=FALLBACK_UNSUPPORTED_ONNX_MODEL")
    ort = result.variants[1]
    assert (ort.status, ort.speedup, result.ok) == ("fell_back", None, False)
    assert "i0e" in ort.message


def test_a_model_of_the_wrong_form_is_refused_and_leaves_nothing(compare):
    with pytest.raises(InputError, match="module, batches"):
        compare(":wrong_return")
    assert Store().ids() == []


def test_cancel_keeps_what_was_finished_and_the_speed_up_that_was_earned(compare):
    cancel = Cancel()

    def cancel_at_the_first_interval(progress):
        if progress.analysis and progress.analysis.pairs:
            cancel.request()

    result = compare(":ordinary", budget=2, watch=Watch(cancel, cancel_at_the_first_interval))
    assert (Store().load(result.record.id).state, result.ok) == ("cancelled", False)
    for variant in result.variants:
        assert variant.status == "cancelled"
        assert variant.step_ms > 0
        assert variant.memory.peak_bytes > 0
    ort = result.variants[1]
    assert ort.parity.verdict == "match"
    assert ort.speedup.low < ort.speedup.ratio < ort.speedup.high
    assert not workers()


def test_two_comparisons_on_one_store_take_turns(compare):
    events = []

    def run(name):
        compare(":ordinary", "eager", watch=Watch(on_progress=lambda p: events.append((name, p.id, p.activity))))

    second = threading.Thread(target=run, args=("second",))

    def start_second(progress):
        events.append(("first", progress.id, progress.activity))
        if not second.ident:
            second.start()
            while not any(name == "second" for name, _, _ in events):
                time.sleep(0.05)

    compare(":ordinary", "eager", watch=Watch(on_progress=start_second))
    second.join()
    running = [name for name, id, _ in events if id]
    assert running == sorted(running)
    assert set(running) == {"first", "second"}
    assert ("second", None, "Waiting for another comparison to finish") in events


def test_a_full_disk_loses_neither_the_result_nor_older_comparisons(compare, monkeypatch):
    older = compare(":ordinary", "eager").record.id

    def fill_the_disk(_):
        def no_space(_):
            raise OSError(28, "No space left on device")

        monkeypatch.setattr("os.fsync", no_space)

    result = compare(":ordinary", "eager", watch=Watch(on_progress=fill_the_disk))
    assert result.variants[0].status == "ok"
    assert "was not stored" in said(result)
    assert "No space left on device" in said(result)
    assert not result.record.stored
    assert Store().load(older).state == "complete"
    assert Store().load(result.record.id).state == "interrupted"


def test_a_bad_batch_in_mid_run_fails_the_variant_and_loses_nothing(compare):
    result = compare(":bad_twentieth_batch", "eager", steps=30)
    assert result.variants[0].status == "failed"
    assert "A batch must be" in result.variants[0].message
    assert Store().load(result.record.id).variants[0].peaks

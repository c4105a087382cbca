from pathlib import Path

import pytest

from tests.analysis.records import record
from workbench import words
from workbench.experiment.search import Search
from workbench.results.analysis import Analysis
from workbench.results.store import Folder

GIB = 1 << 30


def analysed(*variants, **fields):
    return Analysis(record(*variants, **fields), Folder(Path("nowhere")))


def test_set_up_is_paid_back_when_the_saved_time_covers_it():
    result = analysed((900, 1.0, GIB), (400, 3.6, 2 * GIB))
    eager, ort = result.variants
    assert (eager.setup_s, ort.setup_s) == pytest.approx((0.1, 3.2))
    assert (eager.break_even_steps, ort.break_even_steps) == (None, 7)  # 3.1 s at 0.5 s a step
    assert result.findings[0].text.startswith("ort is 2.25× as fast as eager")
    assert "uses 2.0× as much memory (2.00 against 1.00 GiB)" in result.findings[1].text


def test_a_slower_variant_never_pays_back():
    ort = analysed((400, 1.0, GIB), (900, 1.0, GIB)).variants[1]
    assert (ort.speedup.verdict, ort.break_even_steps) == ("slower", None)


@pytest.mark.parametrize(
    ("search", "steps_ms", "best"),
    [
        (Search(goal="speed"), (100, 80, 50), "ort:allow_spinning=false"),
        (Search(goal="speed"), (100, 80, 79), "ort"),
        (Search(goal="speed"), (100, 120, 99), "eager"),
        (Search(goal="speed", memory_cap_bytes=2 * GIB), (100, 80, 50), "ort"),
        (Search(goal="speed", memory_cap_bytes=GIB // 2), (100, 80, 50), "ort"),
        (Search(goal="memory"), (100, 180, 50), "ort"),
    ],
)
def test_the_winner_must_clearly_beat_what_is_simpler(search, steps_ms, best):
    peaks = (2 * GIB, GIB, 3 * GIB)
    result = analysed(*((ms, 1.0, peak) for ms, peak in zip(steps_ms, peaks, strict=True)), search=search)
    assert result.to_dict()["best"] == best
    assert ("Plain PyTorch is best" in result.findings[0].text) == (best == "eager")
    assert ("Nothing fits" in result.findings[0].text) == (search.memory_cap_bytes == GIB // 2)


def test_an_interval_is_given_in_words_when_its_ends_say_nothing():
    assert words.interval(0.9, 1.25, "×") == "99% interval 0.90–1.25×"
    assert words.interval(12.34, 1500, " ms") == "too few timings for an interval"

import json
import math
from datetime import UTC, datetime

import pytest

from tests.analysis.records import record
from workbench import InputError
from workbench.experiment.samples import Curve
from workbench.results.store import Store


@pytest.fixture
def store():
    return Store()


def add(store, second=0, **fields):
    folder = store.create(datetime(2026, 1, 1, 12, 0, second, tzinfo=UTC))
    saved = record((10, 1.0, 1 << 30), id=folder.path.name).model_copy(update=fields)
    store.save(saved, "a headline")
    return saved


def test_a_record_comes_back_whole_with_its_infinities(store):
    saved = add(store)
    curve = Curve(losses=(1.0, math.inf), step_ms=(1.0, 2.0))
    saved = saved.model_copy(update={"variants": (saved.variants[0].model_copy(update={"curve": curve}),)})
    store.save(saved)
    assert store.load(saved.id) == saved
    json.loads(store.folder(saved.id).record.read_text(), parse_constant=pytest.fail)


def test_ids_may_be_shortened_but_never_reach_outside(store):
    older, newer = add(store, 1), add(store, 2)
    assert store.find("latest") == newer.id
    assert store.find(older.id[:15]) == store.find(older.id[-8:]) == older.id
    with pytest.raises(InputError, match="fits 2"):
        store.find("2026")
    for name in ("..", f"../comparisons/{older.id}", ""):
        with pytest.raises(InputError, match="no comparison"):
            store.find(name)


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "id"', b"[]", b'{"format": 1}', b"\xff\xfe\x00", None])
def test_a_damaged_comparison_hides_no_other(store, content):
    sound, damaged = add(store, 1), add(store, 2)
    path = store.folder(damaged.id).record
    path.unlink() if content is None else path.write_bytes(content)
    assert [(s.id, s.state) for s in store.summaries()] == [(damaged.id, "unreadable"), (sound.id, "complete")]
    with pytest.raises(InputError, match="damaged"):
        store.load(damaged.id)
    store.delete(damaged.id)
    assert store.ids() == [sound.id]


def test_a_newer_format_is_refused_by_name(store):
    saved = add(store)
    store.folder(saved.id).record.write_text('{"format": 2, "anything": "else"}')
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        store.load(saved.id)
    assert "format 2" in store.summaries()[0].headline


def test_a_lost_summary_is_rebuilt_and_a_label_is_kept(store):
    saved = add(store)
    store.set_label(saved.id, " first\ntry ")
    store.folder(saved.id).summary.unlink()
    assert [(s.model, s.label) for s in store.summaries()] == [("mlp", "first try")]


def test_a_run_whose_process_has_gone_reads_as_interrupted(store):
    saved = add(store, state="running")
    assert store.load(saved.id).state == store.summaries()[0].state == "interrupted"

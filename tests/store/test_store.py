import json
import math
import os
from datetime import UTC, datetime, timedelta

import pytest
from filelock import FileLock
from typer.testing import CliRunner

import workbench
from tests.analysis.records import record
from workbench import InputError
from workbench.experiment.record import VariantRecord
from workbench.experiment.samples import Curve
from workbench.inputs.request import build_experiment
from workbench.results.analysis import history
from workbench.results.store import Store
from workbench.ui.cli import app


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
    store.folder(saved.id).record.write_text('{"format": 99, "anything": "else"}')
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        store.load(saved.id)
    assert "format 99" in store.summaries()[0].headline


def test_a_lost_summary_is_rebuilt_and_a_label_is_kept(store):
    saved = add(store)
    store.set_label(saved.id, " first\ntry ")
    store.folder(saved.id).summary.unlink()
    assert [(s.model, s.label) for s in store.summaries()] == [("mlp", "first try")]


def test_a_run_whose_process_has_gone_reads_as_interrupted(store):
    saved = add(store, state="running")
    assert store.load(saved.id).state == store.summaries()[0].state == "interrupted"


def test_a_lost_summary_is_stored_again_with_its_result(store):
    saved = add(store)
    store.folder(saved.id).summary.unlink()
    assert history.listed(store)[0].headline == store.summaries()[0].headline == "eager 10.0 ms a step"


def test_a_record_that_lacks_a_variant_is_damaged(store):
    with pytest.raises(InputError, match="damaged"):
        store.load(add(store, variants=()).id)


def test_a_file_name_that_is_not_utf8_is_stored_as_it_is_and_shown_escaped(store, tmp_path):
    name = os.fsdecode(b"/caf\xe9.py:build")
    broken = VariantRecord(status="failed", message=f"No file {name}", curve=Curve(losses=(math.inf,), step_ms=(1,)))
    saved = add(store, experiment=build_experiment(name, ["eager"]), variants=(broken,))
    assert store.load(saved.id) == saved
    json.loads(store.folder(saved.id).record.read_text(), parse_constant=pytest.fail)
    assert store.summaries()[0].model == "/caf\\udce9.py:build"
    comparison = workbench.load(saved.id)
    reports = [comparison.report(tmp_path / f"r.{ending}").read_text() for ending in ("html", "md", "csv", "json")]
    for text in (*reports, repr(comparison), comparison._repr_html_()):
        assert b"udce9" in text.encode()


def cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_the_list_is_cut_by_model_and_by_number(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = add(store, 1, experiment=build_experiment(f"{tmp_path}/nets/m.py:build", ["eager"])).id
    older, newer = add(store, 2).id, add(store, 3).id

    def listed(*flags):
        return [entry["id"] for entry in json.loads(cli("list", "--json", *flags))]

    assert (listed("--limit", "2"), listed("--model", "mlp", "--limit", "1")) == ([newer, older], [newer])
    assert all(listed("--model", asked) == [own] for asked in ("nets/m.py:build", "m.py", "build"))
    assert listed("--model", "m.py:other") == listed("--model", "bert") == []


def test_delete_takes_all_or_none(store):
    first, second, third = (add(store, second).id for second in range(3))
    with pytest.raises(InputError, match="no comparison 'typo'"):
        cli("delete", first, "typo")
    assert cli("delete", "latest", first, "latest") == f"Deleted {third}\nDeleted {first}\n"
    assert store.ids() == [second]


def test_prune_passes_over_a_comparison_that_is_being_refined(store):
    _, refined, _ = (add(store, second).id for second in range(3))
    with FileLock(store.folder(refined).running):
        assert "Would delete 2" in cli("prune", "--keep", "0", "--dry-run")
        assert "Deleted 2 comparisons." in cli("prune", "--keep", "0")
        assert not store.delete_unless_in_use(refined)
    assert store.ids() == [refined]


def test_prune_spares_the_newest_the_young_and_the_labelled(store):
    ages = (40, 30, 20, 10, 1)
    ids = [add(store, place, created=datetime.now(UTC) - timedelta(days)).id for place, days in enumerate(ages)]
    store.set_label(ids[0], "keep me")
    with pytest.raises(InputError, match="--keep N"):
        cli("prune")
    assert "Would delete 4" in cli("prune", "--keep", "0", "--dry-run") and len(store.ids()) == 5
    assert "Deleted 1 comparison." in cli("prune", "--older-than", "5", "--keep", "3")
    assert "Deleted 1 comparison." in cli("prune", "--older-than", "15")
    assert store.ids() == [ids[4], ids[3], ids[0]]


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "x" * 5000),
        ("diff", "x" * 5000 + "/ort/exported", "b.onnx"),
        ("compare", "mlp", "--save-weights", "~nouser/x"),
        ("compare", "mlp", "-v", "ort:json_config_path=~nouser/x"),
        ("compare", "mlp", "-v", "ort:ortmodule_cache_dir=~nouser/x"),
        ("sweep", "mlp", "--over", "batch_size=1", "-o", "x" * 5000 + "/a.html"),
    ],
    ids=lambda arguments: " ".join(arguments)[:60],
)
def test_a_path_that_cannot_be_is_refused(arguments):
    with pytest.raises(InputError):
        cli(*arguments)

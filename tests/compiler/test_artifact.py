import os
import time

import pytest
import torch

from workbench.engine.compiler import artifact
from workbench.engine.compiler.artifact import Store, SwitchesRead, contents, key_of


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def kept(store, key="a", value="graph"):
    store.keep(key, {}, value, store.clock())
    return next(store.folder.glob(f"{key}-*"))


def test_only_the_switches_that_were_read_must_agree(store):
    switches = SwitchesRead({"opset": 17, "threads": 2})
    store.keep("a", switches.read, f"opset {switches['opset']}", store.clock())
    assert store.find("a", {"opset": 17, "threads": 8}) == "opset 17"
    assert store.find("a", {"opset": 15, "threads": 2}) is None
    assert store.find("b", {"opset": 17, "threads": 2}) is None


def test_a_key_shows_every_element_and_where_each_fact_ends():
    ones, other = torch.ones(5000), torch.ones(5000)
    other[2500] += 1e-6
    assert key_of(contents(ones)) == key_of(contents(torch.ones(1).expand(5000))) != key_of(contents(other))
    assert key_of(b"ab", b"c") != key_of(b"a", b"bc")


def test_saved_time_is_what_others_spent_and_counts_once(store):
    store.keep("a", {}, "graph", store.clock() - 100)
    assert store.find("a", {})
    assert store.saved_s == 0
    store.restart()
    began = store.clock()
    assert store.find("a", {}) == store.find("a", {})
    assert store.saved_s == pytest.approx(100, abs=5)
    store.keep("made from a", {}, "graph", began)
    later = Store(store.folder)
    later.find("made from a", {})
    assert later.saved_s == pytest.approx(100, abs=5)


def test_live_objects_are_the_finders_own(store):
    theirs, ours = torch.zeros(100_000), torch.ones(3)
    store.keep("a", {}, [theirs], store.clock(), [theirs])
    assert store.find("a", {}, [ours])[0] is ours
    assert next(store.folder.iterdir()).stat().st_size < 1000


@pytest.mark.parametrize("fault", ["cut short", "renamed", "another user's", "writable by others", "a link"])
def test_a_file_that_may_not_be_what_this_user_wrote_is_not_loaded(store, monkeypatch, tmp_path, fault):
    file = kept(store)
    assert store.find("a", {}) == "graph"
    if fault == "cut short":
        file.write_bytes(file.read_bytes()[:-1])
    elif fault == "renamed":
        kept(store, "b").replace(file)
    elif fault == "another user's":
        monkeypatch.setattr(os, "getuid", lambda: file.stat().st_uid + 1)
    elif fault == "writable by others":
        file.chmod(0o666)
    else:
        file.symlink_to(file.replace(tmp_path / file.name))
    assert store.find("a", {}) is None


def test_the_artifacts_used_longest_ago_go_and_other_files_stay(store, monkeypatch):
    for age, key in ((30, "a"), (20, "b")):
        os.utime(file := kept(store, key), (time.time() - age,) * 2)
    for name in ("notes.txt", "killed.artifact.part"):
        (store.folder / name).write_text("x" * 1000)
        os.utime(store.folder / name, (0, 0))
    monkeypatch.setattr(artifact, "MOST_BYTES", 2 * file.stat().st_size)
    store.find("a", {})
    kept(store, "c")
    assert sorted(file.name.partition("-")[0] for file in store.folder.iterdir()) == ["a", "c", "notes.txt"]


def test_a_folder_that_cannot_be_made_costs_only_a_warning(store, caplog):
    store.folder.write_text("")
    store.keep("a", {}, "graph", store.clock())
    assert store.find("a", {}) is None
    assert "could not be kept" in caplog.text

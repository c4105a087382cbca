from itertools import islice

import pytest
from PIL import Image

from tests.workloads.helpers import build, same_batches
from workbench.inputs.data import windows

CLEAN = "text,label\none,a\none two,b\none two three four five six,c\nnot much café here,a\n"


def with_data(folder, model, content, name="data.csv", **settings):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return build(model, size="tiny", data=str(folder / name), batch_size=4, **settings)


def test_lengths_padding_and_classes_come_from_the_file(tmp_path):
    workload = with_data(tmp_path, "bert", CLEAN, seq_len=7)
    info, batch = workload.info(), next(workload.batches())
    lengths = batch.kwargs["attention_mask"].sum(dim=1).tolist()
    assert dict(zip(lengths, batch.kwargs["labels"].tolist(), strict=True)) == {3: 0, 4: 1, 7: 2, 6: 0}
    assert info.token_lengths.model_dump() == {"min": 3, "median": 5, "max": 7}
    assert (info.padding_share, batch.tokens) == (pytest.approx(8 / 28), 20)
    assert workload.module.model.config.num_labels == 3


def test_a_spreadsheets_export_gives_the_same_batches(tmp_path):
    export = ("Notes\n\n" + CLEAN.replace(",", ";") + ";\n").replace("\n", "\r\n").encode("cp1252")
    clean, messy = with_data(tmp_path, "bert", CLEAN), with_data(tmp_path, "bert", export, "export.csv")
    assert same_batches(islice(clean.batches(), 5), islice(messy.batches(), 5))


def test_the_encoding_reaches_the_batches(tmp_path):
    clean = with_data(tmp_path, "bert", CLEAN)
    named = with_data(tmp_path, "bert", CLEAN.encode("cp850"), "dos.csv", encoding="cp850")
    misnamed = with_data(tmp_path, "bert", CLEAN.encode("cp850"), "dos.csv", encoding="cp1251")
    assert same_batches([next(clean.batches())], [next(named.batches())])
    assert not same_batches([next(clean.batches())], [next(misnamed.batches())])


@pytest.mark.parametrize("model", ["bert", "bert-mlm", "gpt2", "t5"])
def test_every_task_trains_on_one_short_line(tmp_path, model):
    workload = with_data(tmp_path, model, "word\n", "data.txt")
    assert workload.loss(workload.module, next(workload.batches())).isfinite()
    assert any("made up" in note for note in workload.info().warnings) == (model == "bert")


def test_targets_are_padded_to_their_own_length(tmp_path):
    workload = with_data(
        tmp_path, "t5", "article,summary\na long story of many words,short one\nanother tale,tale\n", padding="fixed"
    )
    batch = next(workload.batches())
    assert (batch.kwargs["input_ids"].shape, batch.kwargs["labels"].shape) == ((4, 32), (4, 4))
    assert workload.info().label_density == 7 / 8


def test_images_keep_their_class(tmp_path):
    for colour in ("black", "white"):
        (tmp_path / "images" / colour).mkdir(parents=True)
        Image.new("RGB", (50, 40), colour).save(tmp_path / "images" / colour / "1.png")
    workload = build("vit", size="tiny", data=str(tmp_path / "images"))
    batch = next(workload.batches())
    assert batch.kwargs["pixel_values"].mean(dim=(1, 2, 3)).tolist() == (2 * batch.kwargs["labels"] - 1).tolist()
    assert workload.loss(workload.module, batch).item() == pytest.approx(0.69, abs=0.2)


def test_rows_that_the_run_drops_are_counted_once_wherever_they_stand(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_ROWS", 300)
    workload = with_data(tmp_path, "bert", "text,label\n" + "one,a\ntwo,b\n" * 160 + ",a\nthree,c\n")
    assert not any("left out" in note for note in workload.info().notes)
    list(islice(workload.batches(), 250))
    assert workload.info().notes[-2:] == (
        "Rows left out for an empty text or label: 1.",
        "Rows left out for a class that the first rows lack: 1.",
    )

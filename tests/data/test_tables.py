import json
import subprocess
import sys
from itertools import islice

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from tests.data.test_texts import ROWS, read, table, write
from workbench.errors import InputError
from workbench.inputs import data
from workbench.runner import pool

FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
RECORDS = FRAME.to_dict("records")


def with_class_labels(rows, names):
    """As Hugging Face datasets saves a ClassLabel."""
    features = {"text": {"dtype": "string", "_type": "Value"}, "label": {"names": names, "_type": "ClassLabel"}}
    columns = {"text": [text for text, _ in rows], "label": [names.index(name) if name else -1 for _, name in rows]}
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


JSON = {
    **{orient: FRAME.to_json(orient=orient) for orient in ("records", "columns", "index", "split", "table")},
    "lines": FRAME.to_json(orient="records", lines=True),
    "indented": json.dumps(RECORDS, indent=4).replace("\n", "\r\n"),
    "indented lines": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "under a key": json.dumps({"version": 1, "tags": ["a"], "data": RECORDS}),
    "splits": json.dumps({"test": RECORDS[:1], "train": RECORDS}),
    "a list for each column": json.dumps(FRAME.to_dict("list")),
    "joined files": json.dumps(RECORDS[:2]) + json.dumps(RECORDS[2:]),
    "nulls": json.dumps([None, {"text": None, "label": "positive"}, *RECORDS]),
    "pandas' empty cells": json.dumps([record | {"score": float("nan")} for record in RECORDS]),
    "bom": json.dumps(RECORDS, ensure_ascii=False).encode("utf-8-sig"),
    "utf-16": json.dumps(RECORDS, ensure_ascii=False).encode("utf-16"),
}


@pytest.mark.parametrize("form", JSON)
def test_json_reads_the_same_however_it_was_saved(tmp_path, form):
    assert read(write(tmp_path, JSON[form], "a.json")) == ROWS


def test_an_array_may_be_named_jsonl(tmp_path):
    assert read(write(tmp_path, JSON["indented"], "a.jsonl")) == ROWS


def _shards(path):
    (path / "data").mkdir(parents=True)
    FRAME[:2].to_parquet(path / "data" / "train-00000-of-00002.parquet")
    FRAME[2:][["label", "text"]].to_parquet(path / "data" / "train-00001-of-00002.parquet")
    FRAME.to_parquet(path / "data" / "test-00000-of-00001.parquet")
    for name in ("README.md", "dataset_infos.json", "data/._train-00000-of-00002.parquet", "_SUCCESS"):
        (path / name).write_text("{}")


def _saved_to_disk(path):
    (path / "train").mkdir(parents=True)
    (path / "train" / "state.json").write_text("{}")
    rows = with_class_labels(ROWS, ["negative", "positive"])
    with pa.ipc.new_stream(path / "train" / "data-00000-of-00001.arrow", rows.schema) as stream:
        stream.write_table(rows, max_chunksize=2)


PARQUET = {
    "pandas": FRAME.to_parquet,
    "an index": FRAME.set_axis(list("aabba")).to_parquet,
    "categories": FRAME.astype("category").to_parquet,
    "row groups": lambda path: FRAME.to_parquet(path, row_group_size=2, compression="zstd"),
    "nulls": pd.concat([FRAME, pd.DataFrame({"text": [None, "a b c"], "label": ["positive", None]})]).to_parquet,
    "nested": pd.DataFrame({"review": [{"body": text} for text in FRAME.text], "label": FRAME.label}).to_parquet,
    "other columns": FRAME.assign(
        image=[{"bytes": b"\xff", "path": "a b c"}] * 5, vector=[[0.5]] * 5, day=pd.Timestamp(1), tags=[["a"]] * 5
    ).to_parquet,
    "class labels": lambda path: parquet.write_table(
        with_class_labels([*ROWS, ("a test row", None)], ["negative", "positive"]), path
    ),
    "shards": _shards,
    "saved to disk": _saved_to_disk,
    "partitions": lambda path: FRAME.to_parquet(path, partition_cols=["label"]),
}


@pytest.mark.parametrize("form", PARQUET)
def test_parquet_reads_the_same_however_it_was_saved(tmp_path, form):
    PARQUET[form](tmp_path / "a.parquet")
    rows = read(tmp_path / "a.parquet")
    assert rows == (sorted(ROWS, key=lambda row: row[1]) if form == "partitions" else ROWS)


def test_an_arrow_file_and_a_folder_of_csv_files(tmp_path):
    feather.write_feather(FRAME, tmp_path / "a.arrow")
    assert read(tmp_path / "a.arrow") == ROWS
    (folder := tmp_path / "parts").mkdir()
    write(folder, table(ROWS[:2]), "1.csv")
    write(folder, table(ROWS[2:], delimiter=";").encode("utf-16"), "2.csv")
    assert read(folder) == ROWS
    assert data.inspect(folder).notes == ("Read from 2 files in the folder: 1.csv and 2.csv.",)
    write(folder, "name,age\nAda,36\nAlan,41\n", "3.csv")
    with pytest.raises(InputError, match=r"3\.csv shares no column with 1\.csv"):
        data.inspect(folder)


def test_classes_keep_the_order_that_the_file_declares(tmp_path):
    parquet.write_table(with_class_labels(ROWS, ["positive", "negative"]), tmp_path / "a.parquet")
    assert list(data.inspect(tmp_path / "a.parquet").classes.items()) == [("positive", 2), ("negative", 3)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "", "holds no texts"),
        ("a.json", "[]", "holds no texts"),
        ("a.json", "[1, 2]", "record 1 holds no JSON object"),
        ("a.json", '[\n{"text": "a"},\n{"text": b}\n]', "line 3 is not valid JSON"),
        ("a.json", '[\n{"text": "a"}\n{"text": "b"}\n]', "line 3 is not valid JSON"),
        ("a.json", '[{"text": "a"},', "premature EOF"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.parquet", FRAME.to_parquet()[:-20], "cut short"),
        ("a.parquet", FRAME[:0].to_parquet(), "holds no texts"),
        ("a.parquet", pd.DataFrame({"input_ids": [[1, 2]]}).to_parquet(), "No column holds text: 'input_ids'"),
        ("a.arrow", "text", "Cannot read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        data.inspect(write(tmp_path, content, name))


def test_several_labels_a_row_are_not_taken_for_one(tmp_path):
    FRAME.assign(labels=[[1, 2]] * 5).drop(columns="label").to_parquet(path := tmp_path / "a.parquet")
    assert "made up" in data.inspect(path).warnings[0]
    with pytest.raises(InputError, match="'labels' holds lists"):
        data.inspect(path, label_column="labels")


def test_long_files_are_read_only_as_far_as_the_run_goes(tmp_path):
    write(tmp_path, "[" + '{"text": "a"},\n' * 15_000 + "damaged]", "a.json")
    pd.DataFrame({"text": ["a"] * 30_000}).to_parquet(path := tmp_path / "a.parquet", row_group_size=15_000)
    with path.open("r+b") as file:
        file.seek(parquet.read_metadata(path).row_group(1).column(0).data_page_offset)
        file.write(b"\xff" * 8)
    for name, message in (("a.json", "line 15001"), ("a.parquet", "Cannot read")):
        source = data.open_data(tmp_path / name, task="masked-lm")
        assert (source.summary().rows, source.summary().complete) == (10_000, False)
        with pytest.raises(InputError, match=message):
            list(islice(source.windows(), 2))


def test_reading_parquet_leaves_no_thread_for_a_fork_to_lose(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    script = (
        "import os, sys; from workbench.inputs import data; count = lambda: len(os.listdir('/proc/self/task'));"
        "before = count(); data.inspect(sys.argv[1]); print(count() - before)"
    )
    command = [sys.executable, "-c", script, tmp_path / "a.parquet"]
    assert int(subprocess.check_output(command, env=pool._environment(on_cuda=False))) == 0

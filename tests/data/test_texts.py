import csv
import gzip
import io
import json
import re
import tempfile
from itertools import islice
from pathlib import Path

import openpyxl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from workbench.errors import InputError
from workbench.inputs import data
from workbench.inputs.data import open_data, windows

ROWS = [
    ("A fine film, and the café scene is très good", "positive"),
    ('He said "never again" and left', "negative"),
    ("Dull; slow; far too long", "negative"),
    ("Two lines\nof plain praise", "positive"),
    ("The plot makes no sense at all", "negative"),
]


def table(rows=ROWS, header=("text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n", **dialect).writerows([header, *rows] if header else rows)
    return buffer.getvalue()


def write(folder, content, name="data.csv"):
    (path := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(path, text=None, label=None, task="text-classification"):
    return open_data(path, text, label, task=task).first_window


SAME_TABLE = {
    "clean": table(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "pipes": table(delimiter="|"),
    "declared separator": "sep=;\n" + table(delimiter=";"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "crlf": table().replace("\n", "\r\n"),
    "cr": table().replace("\n", "\r"),
    "bom": table().encode("utf-8-sig"),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "utf-16 without a mark": table().encode("utf-16-le"),
    "windows": table().encode("cp1252"),
    "utf-16, big end first": table().encode("utf-16-be"),
    "utf-32": table().encode("utf-32"),
    "decomposed": table().replace("é", "e\u0301"),
    "empty rows": "\n,\n" + table().replace("negative\n", "negative\n\n,\n"),
    "title": "Film reviews, as of May\n\n" + table(),
    "title that is a column's name": "Reviews\n" + table(header=("Satz", "Klasse")),
    "other names": table(header=("Satz", "Klasse"), delimiter=";"),
    "no header": table(header=None),
    "joined files": table(ROWS[:2]) + "\ufeff" + table(ROWS[2:]),
    "trailing separators": table([(*row, "") for row in ROWS], header=(" Text ", "LABEL", "")),
    "index column": table([(i, label, text) for i, (text, label) in enumerate(ROWS)], header=("", "label", "text")),
    "labels as typed": table().replace("positive", " Positive.", 1),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert read(write(tmp_path, SAME_TABLE[form])) == ROWS


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Это очень хороший фильм, и я советую посмотреть его всем своим друзьям", "cp1251"),  # noqa: RUF001
        ("この映画はとても面白かったので、友達にもすすめたいと思います", "cp932"),
        ("Schöne Grüße aus München für die ganze Familie", "mac-roman"),
        ("It’s “fine” – and costs 5 € in the café", "cp1252"),
    ],
)
def test_a_legacy_encoding_is_recognised_and_named(tmp_path, text, encoding):
    path = write(tmp_path, text.encode(encoding), "data.txt")
    assert read(path) == [(text, "")]
    assert encoding in data.inspect(path).notes[0]


def test_an_encoding_that_is_given_replaces_the_guess(tmp_path):
    rows = [("It’s £5", "0"), ("naïve", "1")] * 2
    source = open_data(write(tmp_path, table(rows).encode("cp1252")), encoding="Windows-1252")
    assert source.first_window == rows
    assert source.summary().notes == ()


def test_a_stray_byte_in_utf_8_is_reported(tmp_path):
    path = write(tmp_path, table().encode().replace("é".encode(), b"\xe9"))
    assert "not Unicode" in data.inspect(path).notes[0]
    source = open_data(path, encoding="utf-8")
    assert source.first_window == [(text.replace("é", "\ufffd"), label) for text, label in ROWS]
    assert "not valid utf-8: 1." in source.summary().notes[0]


def test_utf_8_may_begin_after_the_sample(tmp_path):
    assert read(write(tmp_path, "a" * (1 << 20) + "\ncafé", "a.txt"))[1] == ("café", "")


@pytest.mark.parametrize("encoding", ["klingon", "base64", "utf-16"])
def test_an_encoding_that_cannot_read_the_file_is_refused(tmp_path, encoding):
    with pytest.raises(InputError, match=f"as '{encoding}'.*--encoding"):
        data.inspect(write(tmp_path, table()), encoding=encoding)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('ab é,;|\t"\n', max_size=20), min_size=2, max_size=6), st.sampled_from(",;\t"))
def test_any_text_survives_the_round_trip(fillings, separator):
    # With the separator before a line break, a quoted text looks like two rows of an unquoted TSV.
    assume(separator != "\t" or not any(re.match("[^\t\n]*\t[^\t\n]*\n", filling) for filling in fillings))
    rows = [(f"x{filling}y", str(index % 2)) for index, filling in enumerate(fillings)]
    with tempfile.TemporaryDirectory() as folder:
        assert read(write(Path(folder), table(rows, delimiter=separator))) == rows


def test_other_formats(tmp_path):
    lines = "\n\n".join(json.dumps({"id": 1, "review": {"body": text}, "label": label}) for text, label in ROWS)
    assert read(write(tmp_path, lines, "a.jsonl")) == ROWS
    assert read(write(tmp_path, "one, two\r\n\r\n three \r\n", "a.txt")) == [("one, two", ""), ("three", "")]
    assert read(write(tmp_path, "text\none, two\nthree, four\n")) == [("one, two", ""), ("three, four", "")]
    unquoted = 'sentence\tlabel\n"Wow, he said\t1\nnot " closed\t0\n'
    assert read(write(tmp_path, unquoted, "a.tsv")) == [('"Wow, he said', "1"), ('not " closed', "0")]


def test_the_summary(tmp_path):
    rows = [("a b c", "10"), ("a", "2.0"), ("a b c d e f", "2"), ("", "2"), ("no label", "#N/A")]
    summary = data.inspect(write(tmp_path, table(rows)))
    assert list(summary.classes.items()) == [("2", 2), ("10", 1)]
    assert summary.sentence() == (
        "3 texts from column 'text', of 1 to 6 words (median 3), in 2 classes by column 'label'."
    )
    assert summary.notes[0].endswith("empty text or label: 2.")
    assert summary.notes[1].endswith("'10'.")


def test_ambiguous_columns_are_asked_for_only_if_the_task_needs_them(tmp_path):
    rows = [(f"the first of {i}", f"the second of {i}", i % 2, "ab"[i // 2]) for i in range(4)]
    path = write(tmp_path, table(rows, header=("premise", "hypothesis", "gold", "genre")))
    with pytest.raises(InputError, match=r"'premise', 'hypothesis'.*--text-column"):
        data.inspect(path)
    with pytest.raises(InputError, match=r"'gold', 'genre'.*--label-column"):
        data.inspect(path, "premise")
    with pytest.raises(InputError, match="Did you mean 'genre'"):
        data.inspect(path, "premise", "genra")
    assert read(path, "Hypothesis", "4")[0] == ("the second of 0", "a")
    assert read(path, "premise", task="masked-lm")[0] == ("the first of 0", "")
    assert read(path, "premise", task="seq2seq")[0] == ("the first of 0", "the second of 0")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "holds no texts"),
        ("a.csv", "text,label\n", "holds no texts"),
        ("a.csv", "x,y\n1,2\n3,4\n", "No column holds text"),
        ("a.csv", "text,label\ngood,1\nbad, really,0\n", "line 3: 3 cells"),
        ("a.csv", 'text,label\ngood,1\n"bad,0\nfine,1\n', "line 3: the quotes do not pair up"),
        ("a.csv", "text,label\ngood,1\nfine,1\n", "1 different value"),
        ("a.csv", b"PK\x03\x04\x14\x00\x00\x00\x08\x00\x00\x00", "not a text file"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2 is not valid JSON"),
        ("a.jsonl", "[" * 100_000, "line 1 is not valid JSON"),
        ("a.csv", table(quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"), 'line 3: .*write "" for a quote'),
        ("a.docx", "text", "none of them"),
        ("a.xlsx", "text", "as an Excel workbook"),
        ("a.csv.gz", "text", "Cannot unpack"),
        ("a.csv.gz", gzip.compress(table().encode(), mtime=0)[:-20], "Cannot unpack"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        data.inspect(write(tmp_path, content, name))


def test_a_long_file_is_read_only_as_far_as_the_run_goes(tmp_path):
    path = write(tmp_path, '{"text": "a"}\n' * 15_000 + "damaged\n", "a.jsonl")
    summary = data.inspect(path)
    assert (summary.rows, summary.complete) == (10_000, False)
    with pytest.raises(InputError, match="line 15001"):
        list(islice(open_data(path, task="masked-lm").windows(), 2))


def test_windows_cover_a_sorted_file_and_start_again(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_ROWS", 3)
    rows = [(f"text {index}", "a" if index < 5 else "b") for index in range(11)]
    source = open_data(write(tmp_path, table(rows)))
    assert source.classes == ("a", "b")
    assert list(islice((row for window in source.windows() for row in window), 22)) == rows * 2


@pytest.mark.parametrize("ratings", [("1", "2", "4", "5"), ("0.5", "2.5", "4", "4.5"), ("a", "b", "c", "d")])
def test_ratings_are_labels_even_if_none_repeats(tmp_path, ratings):
    rows = [(text, rating) for (text, _), rating in zip(ROWS, ratings, strict=False)]
    summary = data.inspect(write(tmp_path, table(rows, header=("review", "rating"))))
    assert (summary.label_column, tuple(summary.classes), summary.warnings) == ("rating", ratings, ())


@pytest.mark.parametrize(
    ("task", "warning"),
    [
        ("text-classification", r"labels are made up.* To use 'note', set --label-column"),
        ("token-classification", "made up"),
        ("question-answering", "made up"),
        ("seq2seq", r"restore its masked input\. To use 'note'"),
        ("masked-lm", "^$"),
        ("causal-lm", "^$"),
    ],
)
def test_a_run_that_would_not_use_the_files_labels_is_warned_of(tmp_path, task, warning):
    path = write(tmp_path, table([(text, index) for index, (text, _) in enumerate(ROWS)], header=("review", "note")))
    assert re.search(warning, " ".join(data.inspect(path, task=task).warnings))


@pytest.mark.parametrize("label_first", [False, True])
def test_quotation_marks_in_an_unquoted_tsv_join_no_rows(tmp_path, label_first):
    rows = [('"Wow, he said', "1"), ("nothing here", "0"), ('it is 5"', "0"), ('"Go" she said', "1")] * 2
    lines = ["\t".join(row[::-1] if label_first else row) for row in [("text", "label"), *rows]]
    assert read(write(tmp_path, "\n".join(lines), "a.tsv")) == rows
    late = [lines[0], *[lines[2]] * 1200, *lines[1:]]
    assert read(write(tmp_path, "\n".join(late), "late.tsv"))[1200:] == rows
    assert read(write(tmp_path, "\n".join([*lines, '"0"\t"0"']), "whole.tsv"))[-1].text == '"0"'
    quoted = table([row[::-1] for row in ROWS], ("label", "text"), delimiter="\t")
    assert read(write(tmp_path, quoted, "b.tsv")) == ROWS


def test_gzipped_files_and_a_folder_of_them(tmp_path):
    records = [{"text": text, "label": label} for text, label in ROWS]
    contents = {"csv": table(), "json": json.dumps(records), "jsonl": "\n".join(map(json.dumps, records))}
    for suffix, content in contents.items():
        assert read(write(tmp_path, gzip.compress(content.encode("utf-16")), f"a.{suffix}.gz")) == ROWS
    write(tmp_path, contents["jsonl"], "a.jsonl")
    assert read(tmp_path) == ROWS


def test_a_workbook_with_a_cover_a_title_and_a_remark(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Data")
    for row in [["Film reviews"], [], ["text", "label"], *ROWS[:2], [], [*ROWS[2], None, "check"], *ROWS[3:]]:
        sheet.append(row)
    book.save(path := tmp_path / "a.xlsx")
    assert read(path) == ROWS
    assert data.inspect(path).notes == ("Of the workbook's 2 sheets, only 'Data' is read.",)


def test_a_label_that_first_appears_late_is_found_and_the_rows_before_it_are_counted(tmp_path):
    records = [{"text": "a b"}] * 1500 + [{"text": text, "label": label} for text, label in ROWS]
    path = write(tmp_path, "\n".join(map(json.dumps, records)), "a.jsonl")
    assert read(path) == ROWS
    assert data.inspect(path).notes == ("Rows left out for an empty text or label: 1,500.",)

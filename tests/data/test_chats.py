import json
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from workbench.errors import InputError
from workbench.inputs import data

TURNS = [
    ("system", "Be brief."),
    ("user", "Café?"),
    ("assistant", 'Yes, "now".\n'),
    ("user", "Tea?"),
    ("assistant", "No"),
]
SHARE_GPT = {"system": "system", "user": "human", "assistant": "gpt"}


def messages(turns):
    return [{"role": role, "content": content} for role, content in turns]


def save(folder, records, suffix=".jsonl"):
    frame, path = pd.DataFrame(records), folder / f"data{suffix}"
    if suffix == ".parquet":
        frame.to_parquet(path)
    elif suffix == ".csv":
        frame.to_csv(path)
    else:
        frame.to_json(path, orient="records", lines=suffix == ".jsonl")
    return path


def read(path, text=None, label=None):
    """The first chat's turns, and the answers that count."""
    chat = data.open_data(path, text, label, task="causal-lm").windows.first[0]
    return [message[:2] for message in chat.messages], [message.content for message in chat.messages if message.counts]


CHATS = {
    "messages": {"id": "a b c", "prompt": "Café?", "messages": messages(TURNS)},
    "sharegpt": {"conversations": [{"from": SHARE_GPT[role], "value": text} for role, text in TURNS]},
    "parts": {
        "messages": messages(
            (role, [{"type": "text", "text": t} for t in (text[:1], text[1:])]) for role, text in TURNS
        )
    },
    "another name": {"dialog_turns": messages((role.title(), text) for role, text in TURNS)},
    "system apart": {"system": "Be brief.", "messages": messages(TURNS[1:])},
    "json in a cell": {"messages": json.dumps(messages(TURNS))},
    "preferences": {"prompt": "Café?", "chosen": messages(TURNS), "rejected": messages(TURNS[:3])},
}


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet", ".csv"])
@pytest.mark.parametrize("form", CHATS)
def test_a_chat_reads_the_same_however_it_was_saved(tmp_path, form, suffix):
    assert read(save(tmp_path, [CHATS[form]] * 3, suffix)) == (TURNS, ['Yes, "now".\n', "No"])


def test_chats_without_a_key_and_in_arrows_other_types(tmp_path):
    (tmp_path / "lines.jsonl").write_text(json.dumps(messages(TURNS)))
    (tmp_path / "one.json").write_text(json.dumps(messages(TURNS)))
    (tmp_path / "many.json").write_text(json.dumps([messages(TURNS)] * 2))
    (tmp_path / "object.json").write_text(json.dumps({"messages": messages(TURNS)}))
    pd.DataFrame({"messages": [np.array(messages(TURNS))]}).to_csv(tmp_path / "numpy.csv")
    text = pa.large_string()
    as_json = pa.ListArray.from_arrays([0, 5], pa.array(map(json.dumps, messages(TURNS)), pa.json_()))
    for name, column in {
        "maps": pa.array([messages(TURNS)], pa.list_(pa.map_(text, text))),
        "large": pa.array([messages(TURNS)], pa.large_list(pa.struct({"role": text, "content": text}))),
        "json": as_json,
        "by field": [pd.DataFrame(messages(TURNS)).to_dict("list")],
    }.items():
        parquet.write_table(pa.table({"messages": column}), tmp_path / f"{name}.parquet")
    for path in tmp_path.iterdir():
        assert read(path)[0] == TURNS, path.name


@pytest.mark.parametrize("suffix", [".json", ".csv"])
@pytest.mark.parametrize(
    ("record", "prompt"),
    [
        ({"prompt": "Add these", "completion": "4"}, "Add these"),
        ({"user": "Add these", "assistant": "4"}, "Add these"),
        ({"Question": "Add these", "Answer": 4}, "Add these"),
        ({"instruction": "Add these", "input": "", "output": "4"}, "Add these"),
        ({"instruction": "Add these", "input": "2, 2", "output": "4"}, "Add these\n\n2, 2"),
        ({"prompt": messages([("user", "Add these")]), "completion": messages([("assistant", "4")])}, "Add these"),
    ],
)
def test_a_prompt_and_its_completion_are_a_chat(tmp_path, record, prompt, suffix):
    assert read(save(tmp_path, [record] * 2, suffix)) == ([("user", prompt), ("assistant", "4")], ["4"])


def test_a_column_named_text_comes_before_the_answers_beside_it(tmp_path):
    path = save(tmp_path, [{"instruction": "Add these", "input": "2, 2", "output": "4", "text": "all of it"}])
    summary = data.inspect(path, task="causal-lm")
    assert (summary.kind, summary.text_column) == ("text", "text")
    assert "set --text-column to 'instruction' and --label-column to 'output'" in summary.warnings[0]
    assert read(path, "instruction", "output")[0][0] == ("user", "Add these\n\n2, 2")


def test_only_answers_count_that_the_file_means_to_be_learnt(tmp_path):
    assert read(save(tmp_path, [{"prompt": messages(TURNS[:4]), "completion": "No"}])) == (TURNS, ["No"])
    weighted = [message | {"weight": int(message["content"] == "No")} for message in messages(TURNS)]
    assert read(save(tmp_path, [{"messages": weighted}])) == (TURNS, ["No"])
    assert read(save(tmp_path, [{"messages": messages(TURNS[2:])}]))[1] == ["No"]


def test_the_column_flags_overrule_the_names(tmp_path):
    path = save(tmp_path, [{"prompt": "a", "completion": "b", "de": "c", "en": "d", "context": "e"}])
    assert read(path, "de", "en") == ([("user", "c"), ("assistant", "d")], ["d"])
    assert data.inspect(path, "completion", task="causal-lm").kind == "text"


def test_a_users_id_is_no_prompt(tmp_path):
    summary = data.inspect(save(tmp_path, [{"user": "u7", "text": "a", "response": "b"}]), task="causal-lm")
    assert (summary.kind, summary.text_column) == ("text", "text")


def test_the_summary_counts_the_rows_that_are_left_out(tmp_path):
    picture = [("user", [{"type": "image"}]), ("assistant", "A cat")]
    chats = [messages([("sytem", "Be brief."), *TURNS[1:]]), messages(TURNS[:2]), None, [], messages(picture)]
    summary = data.inspect(save(tmp_path, [{"messages": chat} for chat in chats]))
    assert summary.sentence() == "1 chat from column 'messages', of 7 words."
    assert summary.notes == (
        "Unusual roles, whose messages are not taken as answers: 'sytem'.",
        "Rows left out for no prompt or no answer: 3.",
        "Rows left out for an image, a sound or a file: 1.",
    )


@pytest.mark.parametrize(
    ("record", "task", "message"),
    [
        ({"messages": messages([("anna", "Hi"), ("ben", "Hello")])}, "causal-lm", "roles are anna and ben"),
        ({"messages": [*messages(TURNS), {"content": "Hi"}]}, "causal-lm", "line 1, message 6 has no role"),
        ({"messages": [{"role": "user", "body": "Hi"}]}, "causal-lm", "message 1 has no content"),
        ({"messages": ["Hi", "Hello"]}, "causal-lm", "message 1 has no role"),
        ({"messages": json.dumps(messages(TURNS))[:50]}, "causal-lm", "not a list of messages"),
        ({"a": messages(TURNS), "b": messages(TURNS)}, "causal-lm", "Several columns hold chats: 'a', 'b'"),
        ({"prompt": "Add these", "completion": ""}, "causal-lm", "no prompt or no answer"),
        ({"source": "a b c", "messages": messages(TURNS)}, "masked-lm", "holds chats"),
    ],
)
def test_refusals_name_the_cause(tmp_path, record, task, message):
    with pytest.raises(InputError, match=message):
        data.inspect(save(tmp_path, [record]), task=task)


def share_gpt(turns):
    return [{"from": SHARE_GPT[role], "value": text} for role, text in turns]


@pytest.mark.parametrize("suffix", [".json", ".parquet", ".csv"])
def test_a_chosen_message_answers_the_chat_beside_it(tmp_path, suffix):
    good, bad = share_gpt([("assistant", "No"), ("assistant", "Go away")])
    records = [{"conversations": share_gpt(TURNS[:turns]), "chosen": good, "rejected": bad} for turns in (4, 2, 2)]
    path = save(tmp_path, records, suffix)
    assert read(path) == read(path, "conversations") == (TURNS, ["No"])
    summary = data.inspect(path)
    assert (summary.rows, summary.notes) == (
        3,
        ("This is preference data. The model trains on the chosen answers alone.",),
    )


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize("task", ["causal-lm", "seq2seq"])
def test_answers_that_are_marked_as_bad_are_not_learnt(tmp_path, suffix, task):
    records = [{"prompt": "2 + 2", "completion": str(answer), "label": answer == 4} for answer in (3, 4, 5)]
    source = data.open_data(save(tmp_path, records, suffix), "prompt", "completion", task=task)
    assert [chat.text for chat in source.windows.first] == ["2 + 2\n4"]
    assert source.summary().notes[-1] == "Rows left out for an answer that is marked as bad: 2."


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize("before", [1200, 10_500])
def test_a_key_counts_however_late_it_first_appears(tmp_path, suffix, before):
    plain = {"instruction": "Add", "output": "4"}
    path = save(tmp_path, [plain] * before + [plain | {"input": "2, 2", "system": "Be brief."}], suffix)
    chats = chain.from_iterable(data.open_data(path, task="causal-lm").windows)
    assert next(islice(chats, before, None)).text == "Be brief.\nAdd\n\n2, 2\n4"

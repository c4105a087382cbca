import json
import os
from itertools import islice

import pandas as pd
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

from tests.workloads.helpers import assert_same_step, build, step, without_dropout
from workbench.engine.backends import ort
from workbench.engine.workloads.feed import Feed
from workbench.engine.workloads.vocabulary import END, START, hashed_vocabulary, tokenizer_vocabulary
from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec


def chat(*contents, system=None):
    turns = [{"role": ("user", "assistant")[n % 2], "content": content} for n, content in enumerate(contents)]
    return [{"role": "system", "content": system}, *turns] if system else turns


CHAT = chat("Say yes", "yes", "Say it again", " yes, café 😀 ", system="Be brief")


def save(folder, *records):
    (folder / "chats.jsonl").write_text("\n".join(map(json.dumps, records)))
    return str(folder / "chats.jsonl")


def byte_tokenizer(template):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(["<go>", "<end>", "</s>"])
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>", chat_template=template)


def first_batch(tokenizer, path, seq_len=200, batch_size=1):
    feed = Feed(WorkloadSpec(model="any", data=path, batch_size=batch_size, seq_len=seq_len), "causal-lm")
    return next(feed.text(tokenizer_vocabulary(tokenizer, len(tokenizer)), 2)).kwargs


def learnt(tokenizer, batch, row=0):
    """The text of the labels that count, with a bar wherever others were left out."""
    runs = torch.unique_consecutive(batch["labels"][row] != -100, return_counts=True)[1].tolist()
    return "|".join(tokenizer.decode(run) for run in batch["labels"][row].split(runs) if run[0] != -100)


def each(turn, after=""):
    return "{% for m in messages %}" + turn + "{% endfor %}" + after


def marked(answer, after=""):
    return each(
        "{% if m.role == 'assistant' %}{% generation %}" + answer + "{% endgeneration %}" + after + "{% else %}"
        "<go>{{ m.content }}<end>{% endif %}"
    )


TEMPLATES = {
    "plain turns": (each("<go>{{ m.role }}\n{{ m.content }}<end>\n"), "yes<end>| yes, café 😀 <end>"),
    "trims": (each("<go>{{ m.role }} {{ m.content | trim }} <end>"), "yes <end>|yes, café 😀 <end>"),
    "ends the text as well": (each("<go>{{ m.content }}<end>", "</s>"), "yes<end>| yes, café 😀 <end>"),
    "moves the system message to the last prompt": (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[Q]"
        "{% if loop.revindex <= 2 %}{{ messages[0].content }}{% endif %}{{ m.content }}[/Q]"
        "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}",
        "yes</s>| yes, café 😀 </s>",
    ),
    "thinks in the last turn only": (
        each("<go>{% if loop.last %}<think></think>{% endif %}{{ m.content }}<end>"),
        "yes<end>| yes, café 😀 <end>",
    ),
    "ends turns in words": (each("{{ m.role }}: {{ m.content }} [done]\n"), "yes [done]| yes, café 😀  [done]"),
    "marks the whole turn": (marked("<go>{{ m.content }}<end>;"), "<go>yes<end>;|<go> yes, café 😀 <end>;"),
    "marks too little": (marked("{{ m.content }}", "<end>"), "yes<end>| yes, café 😀 <end>"),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_loss_is_on_every_answer_and_its_end(tmp_path, name):
    template, expected = TEMPLATES[name]
    tokenizer = byte_tokenizer(template)
    batch = first_batch(tokenizer, save(tmp_path, {"messages": CHAT}))
    whole = tokenizer.apply_chat_template(CHAT, return_dict=True)["input_ids"]
    assert batch["input_ids"][batch["attention_mask"] == 1].tolist() == whole
    assert learnt(tokenizer, batch) == expected


def test_a_tool_call_is_an_answer_and_its_result_is_not(tmp_path):
    turn = "<go>{{ m.content }}{% for call in m.tool_calls %}{{ call.name }}(){% endfor %}<end>"
    tokenizer = byte_tokenizer("{{ tools[0].name if tools }}" + each(turn))
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "clock"}]}
    messages = [*chat("Time?"), call, {"role": "tool", "content": "12"}, {"role": "assistant", "content": "Noon"}]
    batch = first_batch(tokenizer, save(tmp_path, {"messages": messages, "tools": [{"name": "clock"}]}))
    assert tokenizer.decode(batch["input_ids"][0]).startswith("clock<go>Time?")
    assert learnt(tokenizer, batch) == "clock()<end>|Noon<end>"


def test_a_tokenizer_without_offsets(tmp_path):
    tokenizer = ByT5Tokenizer(extra_ids=0, chat_template=each("{{ m.role }}:{{ m.content }}</s>"))
    batch = first_batch(tokenizer, save(tmp_path, {"messages": chat("a", "bc", "d", "e")}))
    assert learnt(tokenizer, batch) == "bc</s>|e</s>"


@pytest.mark.parametrize(
    ("record", "text", "expected"),
    [
        ({"prompt": "2+2", "completion": "4"}, "2+2\n4</s>", "4</s>"),
        ({"prompt": "2+2 ->", "completion": " 4"}, "2+2 -> 4</s>", " 4</s>"),
        (
            {"messages": chat("a", "b", "c", "d")},
            "User: a\nAssistant: b</s>\nUser: c\nAssistant: d</s>",
            " b</s>| d</s>",
        ),
    ],
)
def test_without_a_template_the_chat_is_plain_text(tmp_path, record, text, expected):
    tokenizer = byte_tokenizer(None)
    batch = first_batch(tokenizer, save(tmp_path, record))
    assert tokenizer.decode(batch["input_ids"][batch["attention_mask"] == 1]) == text
    assert learnt(tokenizer, batch) == expected


def test_a_templates_refusal_names_the_row(tmp_path):
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    path = save(tmp_path, {"messages": CHAT[1:]}, {"messages": CHAT})
    with pytest.raises(InputError, match=r"chats\.jsonl, line 2: No system role"):
        first_batch(byte_tokenizer(refusing + each("{{ m.content }}")), path)


@pytest.mark.parametrize("model", ["llama", "gpt2"])
def test_a_built_in_model_learns_the_completion_only(tmp_path, model):
    path = save(tmp_path, {"prompt": "one two three", "completion": "four"})
    workload = build(model, size="tiny", data=path, seq_len=8, batch_size=2, padding="fixed")
    batch, (words,) = next(workload.batches()), hashed_vocabulary(1000).split(["one two three four"])
    assert batch.kwargs["input_ids"][0].tolist() == [START, *words, END, 0, 0]
    assert batch.kwargs["labels"][0].tolist() == [-100] * 4 + [words[3], END, -100, -100]
    assert workload.info().label_density == 2 / 8
    assert workload.loss(workload.module, batch).isfinite()


def test_a_text_to_text_model_writes_the_last_answer(tmp_path):
    batch = next(build("t5", size="tiny", data=save(tmp_path, {"messages": chat("a", "b", "c", "d")})).batches())
    asked, answer = hashed_vocabulary(1000).split(["User: a Assistant: b User: c Assistant:", "d"])
    assert batch.kwargs["input_ids"][0, 1 : len(asked) + 2].tolist() == [*asked, END]
    assert batch.kwargs["labels"][0].tolist() == [START, *answer, END]


def test_a_chat_whose_answer_is_cut_off_is_left_out(tmp_path):
    records = [{"prompt": "word " * words, "completion": "a b c"} for words in (2, 6, 7, 40)]
    workload = build("llama", size="tiny", data=save(tmp_path, *records), seq_len=8, batch_size=1)
    assert {int((batch.kwargs["labels"] >= 0).sum()) for batch in islice(workload.batches(), 8)} == {1, 4}
    assert workload.info().warnings[0].startswith("In 50% of the chats, no answer starts within the first 8 tokens")
    assert "25% of the chats are cut at 8 tokens." in workload.info().notes
    with pytest.raises(InputError, match=r"In 100% of the chats.*Raise --seq-len.* 41 at most"):
        build("llama", size="tiny", data=save(tmp_path, *records[2:]), seq_len=8)


@pytest.mark.parametrize("model", ["llama", "t5"])
def test_padding_to_the_longest_changes_the_shapes_and_not_the_training(tmp_path, model):
    path = save(tmp_path, *({"prompt": "a b " * n, "completion": "c " * (n % 4 + 1)} for n in range(1, 13)))
    fixed, longest = (build(model, size="tiny", data=path, batch_size=2, padding=way) for way in ("fixed", "longest"))
    without_dropout(fixed.module), without_dropout(longest.module)
    wrapped = ort.wrap(longest.module, {}) if model == "llama" else longest.module
    lengths = set()
    for wide, narrow in islice(zip(fixed.batches(), longest.batches(), strict=True), 6):
        assert narrow.kwargs["attention_mask"][:, -1].any()
        assert (narrow.kwargs["labels"][:, -1] >= 0).any()
        assert_same_step(step(longest, wrapped, narrow), step(fixed, fixed.module, wide))
        lengths.add(narrow.kwargs["input_ids"].shape[1])
    assert len(lengths) > 2
    assert longest.info().padding_share < fixed.info().padding_share


@pytest.mark.hub
def test_smollm2s_own_tokenizer_and_template(tmp_path):
    try:
        tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the Hugging Face Hub cannot be reached")
    messages = chat("Name a colour.", "Blue", "And in code?", "```python\nprint('Blue')\n```")
    pd.DataFrame({"messages": [messages]}).to_parquet(tmp_path / "chats.parquet")
    batch = first_batch(tokenizer, str(tmp_path / "chats.parquet"))
    whole = tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
    assert batch["input_ids"][batch["attention_mask"] == 1].tolist() == whole
    # Its padding is the very token that ends a turn, which must count there and nowhere else.
    assert learnt(tokenizer, batch) == "Blue<|im_end|>|```python\nprint('Blue')\n```<|im_end|>"

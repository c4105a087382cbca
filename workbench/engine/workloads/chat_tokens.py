"""Turns a chat into token ids, and marks those of the answers."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from jinja2 import TemplateError

from workbench.engine.workloads.vocabulary import CHARACTERS_PER_TOKEN, Vocabulary
from workbench.errors import InputError
from workbench.inputs.data.chats import Chat
from workbench.inputs.data.messages import Message

_STAND_IN = "\U0010fffd"  # A character for private use, which no answer starts or ends with.
_GENERATION_TAG = re.compile(r"\{%-?\s*generation\s*-?%\}")


class ChatTokens(NamedTuple):
    ids: list[int]
    is_answer: list[bool]

    def cut(self, length: int) -> "ChatTokens":
        return ChatTokens(self.ids[:length], self.is_answer[:length])

    def has_labels(self, length: int) -> bool:
        """Whether an answer starts within `length` tokens. Nothing predicts the first token."""
        return any(self.is_answer[1:length])


class PlainFormat:
    """For a model with no chat template: the turns on lines of their own, and the end token after each answer."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def __call__(self, chat: Chat, length: int) -> ChatTokens:
        """At least the first `length` tokens."""
        tokens = ChatTokens(list(self._vocabulary.prefix), [False] * len(self._vocabulary.prefix))
        for text, is_answer in plain_turns(chat.messages):
            if len(tokens.ids) < length:
                ids = self._vocabulary.split([text[: length * CHARACTERS_PER_TOKEN]])[0]
                ids += self._vocabulary.suffix if is_answer else ()
                tokens.ids.extend(ids)
                tokens.is_answer.extend([is_answer] * len(ids))
        return tokens


def plain_turns(messages: list[Message]) -> list[tuple[str, bool]]:
    """The pieces of a chat's text, and whether each is an answer. A lone prompt and its answer get no role names."""
    if len(messages) == 2:
        prompt, answer = (message.content for message in messages)
        return [(prompt if prompt[-1:].isspace() or answer[:1].isspace() else prompt + "\n", False), (answer, True)]
    pieces = [("", False)]
    for number, message in enumerate(messages):
        pieces[-1] = (pieces[-1][0] + "\n" * bool(number) + f"{message.role.capitalize()}:", False)
        if message.counts:
            pieces += [(f" {message.content}", True), ("", False)]
        else:
            pieces[-1] = (f"{pieces[-1][0]} {message.content}", False)
    return pieces if pieces[-1][0] else pieces[:-1]


class TemplateFormat:
    """The tokens of `apply_chat_template`, with each answer marked up to and including the token that ends its turn.

    Few templates mark the answers themselves, and many write a turn differently once another follows it. So an answer
    is found as the part of the whole text that changes when that answer alone is replaced.
    """

    def __init__(self, tokenizer: Any, split: Callable[[list[str]], list[list[int]]]) -> None:
        self._tokenizer, self._split = tokenizer, split
        added = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
        self._special = tuple(sorted({*tokenizer.all_special_tokens, *added}, key=len, reverse=True))
        probe = Chat([Message("user", "Hello"), Message("assistant", _STAND_IN)], "a test chat")
        # A template may end a turn with words that are not a token of their own.
        closing = self._render(probe).rpartition(_STAND_IN)[2].strip()
        self._turn_end = re.compile(rf"\s*(?:{'|'.join(map(re.escape, filter(None, (*self._special, closing))))})")

    def __call__(self, chat: Chat, length: int) -> ChatTokens:
        """At least the first `length` tokens."""
        whole = self._render(chat)
        text = whole[: length * CHARACTERS_PER_TOKEN]
        tokens = self._tokens(text, self._answers(chat, whole), length)
        if self._tokenizer.is_fast and self._marks_its_answers(chat):
            # Its marks add to ours, since some leave out the end of the turn, and others take in the turn's header.
            options = {
                "return_dict": True,
                "return_assistant_tokens_mask": True,
                "tokenizer_kwargs": {"verbose": False},
            }
            for index, marked in enumerate(self._apply(chat, **options)["assistant_masks"][: len(tokens.ids)]):
                tokens.is_answer[index] |= bool(marked)
        return tokens

    def _marks_its_answers(self, chat: Chat) -> bool:
        all_count = all(message.counts for message in chat.messages if message.role == "assistant")
        return all_count and bool(_GENERATION_TAG.search(self._tokenizer.get_chat_template(tools=chat.tools)))

    def _answers(self, chat: Chat, whole: str) -> Iterator[tuple[int, int]]:
        for index, message in enumerate(chat.messages):
            if message.counts:
                replaced = [*chat.messages[:index], Message(message.role, _STAND_IN), *chat.messages[index + 1 :]]
                other = self._render(chat._replace(messages=replaced))
                if other != whole:
                    start = _shared(whole, other)
                    end = len(whole) - _shared(whole[start:][::-1], other[start:][::-1])
                    turn_end = self._turn_end.match(whole, end)
                    yield start, turn_end.end() if turn_end else end

    def _tokens(self, text: str, answers: Iterable[tuple[int, int]], length: int) -> ChatTokens:
        if not self._tokenizer.is_fast:  # It cannot say where its tokens lie, so each piece is tokenized alone.
            edges = [0, *(edge for answer in answers for edge in answer), len(text)]
            pieces = self._split([text[start:end] for start, end in pairwise(edges)])
            marks = [bool(number % 2) for number, piece in enumerate(pieces) for _ in piece]
            return ChatTokens([token for piece in pieces for token in piece], marks)
        encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids, offsets = encoded["input_ids"][:length], encoded["offset_mapping"][:length]
        marks = [False] * len(ids)
        for start, end in answers:
            first = bisect_right(offsets, start, key=lambda offset: offset[1])
            last = bisect_left(offsets, end, key=lambda offset: offset[0])
            marks[first:last] = [True] * (last - first)
            if last == len(ids):
                break
        return ChatTokens(ids, marks)

    def _render(self, chat: Chat) -> str:
        return str(self._apply(chat, tokenize=False))

    def _apply(self, chat: Chat, **options: Any) -> Any:
        messages = [{"role": each.role, "content": each.content, **each.extras} for each in chat.messages]
        try:
            return self._tokenizer.apply_chat_template(messages, tools=chat.tools or None, **options)
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(
                f"The model's chat template refuses {chat.place}: {str(error).rstrip('.')}. "
                "Change the chat to fit, or choose another model."
            ) from error


def _shared(first: str, second: str) -> int:
    """How many characters two texts start with alike."""
    return bisect_left(range(1, len(first) + 1), True, key=lambda length: first[:length] != second[:length])


def chat_format(vocabulary: Vocabulary) -> PlainFormat | TemplateFormat:
    if getattr(vocabulary.tokenizer, "chat_template", None):
        return TemplateFormat(vocabulary.tokenizer, vocabulary.split)
    return PlainFormat(vocabulary)

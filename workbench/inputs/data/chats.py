"""Chats, and prompts with their completions: data in which only the answers are to be learnt."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from workbench.errors import InputError
from workbench.experiment.workload import Lengths
from workbench.inputs.data.columns import CLASS_NAMES, find_column, fold, guess_text_column, list_columns, named
from workbench.inputs.data.data_summary import DataSummary
from workbench.inputs.data.messages import USUAL_ROLES, Message, NotTextError, holds_messages, read_list, read_messages
from workbench.inputs.data.records import Row
from workbench.inputs.data.table_files import Table
from workbench.inputs.data.text_files import as_text, clean
from workbench.inputs.data.windows import WINDOW_ROWS, Windows
from workbench.words import listing

# In each of these, an earlier name wins.
_CHAT_NAMES = ("messages", "conversations", "conversation", "chat", "dialogue", "dialog", "chosen")
_PROMPT_NAMES = ("prompt", "instruction", "question", "query", "problem", "input")
_ANSWER_NAMES = ("completion", "output", "response", "solution", "answer")
_CONTEXT_NAMES = ("input", "context")
_SYSTEM_NAMES = ("system", "system prompt")
_CHOSEN_NAMES = ("chosen", "chosen response", "response chosen", "preferred")
_VERDICT_NAMES = ("label", "kto tag")
_YES, _NO = {"true", "1", "1.0"}, {"false", "0", "0.0"}


class Chat(NamedTuple):
    messages: list[Message]
    place: str
    tools: list[Any] | None = None

    @property
    def text(self) -> str:
        return "\n".join(message.content for message in self.messages)


@dataclass(frozen=True)
class ChatColumns:
    prompt: int
    """The whole chat, if there is no `answer`."""
    answer: int | None = None
    context: int | None = None
    """Text that belongs to the prompt, such as Alpaca's `input`."""
    takes_context: bool = False


def find_chat_columns(table: Table, text_column: str | None, label_column: str | None) -> ChatColumns | None:
    """Where a table keeps its prompts and answers. `None` if it holds plain texts."""
    columns = table.columns
    if not columns:
        return None
    chats = columns_of_messages(table)
    answer = None if label_column is None else find_column(columns, label_column, "--label-column")
    if answer is not None and answer not in chats and fold(columns[answer]) in CLASS_NAMES - {"target"}:
        return None
    if text_column is not None:
        prompt: int | None = find_column(columns, text_column, "--text-column")
        if prompt == answer:
            raise InputError("--text-column and --label-column name the same column. Choose two different ones.")
        if answer is None and prompt not in chats:
            return None
        if answer is None and (chosen := _by_name(table, _CHOSEN_NAMES)) is not None:
            answer = chosen if _unanswered_chat(table, chats, chosen) == prompt else None
    elif answer is not None:
        prompt = _by_name(table, _PROMPT_NAMES + _CHAT_NAMES, answer)
        prompt = guess_text_column(columns, table.sample_texts, answer) if prompt is None else prompt
    else:
        prompt, answer = _by_name(table, _PROMPT_NAMES), _by_name(table, _CHOSEN_NAMES + _ANSWER_NAMES)
        if answer is not None and (unanswered := _unanswered_chat(table, chats, answer)) is not None:
            prompt = unanswered
        if prompt is None and answer is None:  # Beside any other answer, a column `user` holds ids.
            prompt, answer = _by_name(table, ("user",)), _by_name(table, ("assistant",))
        if answer is None:  # If every answer is empty, the file is refused rather than its prompts learnt.
            answer = next(iter(named(columns, range(len(columns)), frozenset(_ANSWER_NAMES[:3]))), None)
        if prompt is None or answer is None or (chats and prompt not in chats and answer not in chats):
            prompt, answer = _whole_chat(table, chats), None
    if prompt is None:
        return None
    # A column that the user chose is the whole prompt, but an instruction means little without its input.
    if answer is None or prompt in chats or (text_column is not None and fold(columns[prompt]) != "instruction"):
        return ChatColumns(prompt, answer)
    return ChatColumns(prompt, answer, _by_name(table, _CONTEXT_NAMES, prompt, answer), takes_context=True)


def columns_of_messages(table: Table) -> list[int]:
    filled = ([row.cells[index] for row in table.sample if row.cells[index]] for index in range(len(table.columns)))
    return [index for index, cells in enumerate(filled) if 2 * sum(map(holds_messages, cells)) >= len(cells) > 0]


def _by_name(table: Table, names: tuple[str, ...], *taken: int) -> int | None:
    folded = [fold(column) for column in table.columns]
    found = (folded.index(name) for name in names if name in folded)
    return next((index for index in found if index not in taken and _is_filled(table, index)), None)


def _is_filled(table: Table, index: int) -> bool:
    return any(as_text(row.cells[index]).strip() or holds_messages(row.cells[index]) for row in table.sample)


def _unanswered_chat(table: Table, chats: list[int], answer: int) -> int | None:
    """The column of chats that mostly end where the answer in another column would follow."""
    for index in (index for index in chats if index != answer):
        answered = []
        for row in table.sample[:20]:
            with suppress(NotTextError, InputError):  # Reading the rows says what is wrong with one.
                answered += [last.role == "assistant" for last in read_messages(row.cells[index], row.place)[-1:]]
        if 2 * sum(answered) < len(answered):
            return index
    return None


def verdict_column(table: Table) -> int | None:
    """The column that says whether each answer is a good one, as in data for KTO."""
    index = _by_name(table, _VERDICT_NAMES)
    if index is None or not {row[index].lower() for row in table.sample_texts} <= {"", *_YES, *_NO}:
        return None
    return index


def _whole_chat(table: Table, chats: list[int]) -> int | None:
    others = (index for index in range(len(table.columns)) if index not in chats)
    if (found := _by_name(table, _CHAT_NAMES, *others)) is not None:
        return found
    if len(chats) > 1:
        raise InputError(
            f"Several columns hold chats: {list_columns(table.columns, chats)}. Choose with --text-column."
        )
    for index, name in enumerate(table.columns):
        cells = (row.cells[index] for row in table.sample)
        if not chats and fold(name) in _CHAT_NAMES[:2] and any(isinstance(cell, list) and cell for cell in cells):
            return index  # Reading it says what its messages lack.
    return chats[0] if chats else None


class ChatData:
    """Opening it reads the first window only."""

    def __init__(self, table: Table, columns: ChatColumns) -> None:
        self._table, self._columns = table, columns
        self._system = _by_name(table, _SYSTEM_NAMES, columns.prompt)
        self._tools = table.columns.index("tools") if "tools" in table.columns else None
        self._verdict, self.left_out = verdict_column(table), table.left_out
        self._empty = [index for index in range(len(table.columns)) if not _is_filled(table, index)]
        self._roles: set[str] = set()
        self.windows = Windows(self._chats, lambda chat: sum(len(message.content) for message in chat.messages))
        if not self.windows.first:
            roles = f" Their roles are {listing(sorted(self._roles), 6)}." if self._roles else ""
            reasons = " or ".join(self.left_out.rows) or "no text"
            raise InputError(
                f"{table.path} has no usable chat: its rows have {reasons}.{roles} "
                "Each needs a prompt and an answer in text; in a list of messages, an answer has the role 'assistant'."
            )

    def summary(self) -> DataSummary:
        names, columns = self._table.columns, self._columns
        texts = [chat.text for chat in self.windows.first]
        words = [len(text.split()) for text in texts]
        notes = [*self._table.notes, *self._table.damage_notes(texts)]
        if columns.context is not None:
            notes.append(f"Column '{names[columns.context]}' is added to each prompt.")
        if unusual := sorted(f"'{role[:40]}'" for role in self._roles - USUAL_ROLES):
            notes.append(f"Unusual roles, whose messages are not taken as answers: {listing(unusual)}.")
        if fold(names[columns.prompt if columns.answer is None else columns.answer]) in _CHOSEN_NAMES:
            notes.append("This is preference data. The model trains on the chosen answers alone.")
        elif self._verdict is not None:
            notes.append(f"This is preference data. The model trains where '{names[self._verdict]}' is true.")
        notes += self.left_out.notes()
        return DataSummary(
            kind="chats",
            rows=len(texts),
            complete=self.windows.complete,
            columns=names,
            text_column=names[columns.prompt],
            label_column=None if columns.answer is None else names[columns.answer],
            word_lengths=Lengths(min=min(words), median=median(words), max=max(words)),
            notes=tuple(notes),
        )

    def _chats(self) -> Iterator[Chat]:
        found = False
        for number, row in enumerate(self._table.rows()):
            if not found and number >= WINDOW_ROWS:
                return  # A large file of the wrong kind is refused without being read to its end.
            if clean(self._cell(row, self._verdict, _VERDICT_NAMES)).lower() in _NO:
                self.left_out.add("an answer that is marked as bad", row.place)
                continue
            try:
                messages = self._messages(row)
            except NotTextError:
                self.left_out.add("an image, a sound or a file", row.place)
                continue
            self._roles.update(message.role for message in messages)
            asked = next((index for index, message in enumerate(messages) if message.content.strip()), len(messages))
            # A greeting that opens the chat answers nothing.
            messages = [message._replace(counts=False) for message in messages[: asked + 1]] + messages[asked + 1 :]
            if any(message.counts for message in messages):
                found = True
                yield Chat(messages, row.place, read_list(self._cell(row, self._tools, ("tools",))))
            else:
                self.left_out.add("no prompt or no answer", row.place)

    def _messages(self, row: Row) -> list[Message]:
        def text(index: int | None, names: tuple[str, ...] = ()) -> str:
            found = as_text(self._cell(row, index, names))
            return found if found.strip() else ""

        columns, prompt = self._columns, row.cells[self._columns.prompt]
        if columns.answer is None:
            messages = read_messages(prompt, row.place)
        else:
            if holds_messages(prompt):
                messages = [message._replace(counts=False) for message in read_messages(prompt, row.place)]
            else:
                context = text(columns.context, _CONTEXT_NAMES if columns.takes_context else ())
                messages = [Message("user", "\n\n".join(filter(None, (text(columns.prompt), context))))]
            if not holds_messages(answer := row.cells[columns.answer]):
                messages.append(Message("assistant", text(columns.answer), counts=bool(text(columns.answer))))
            elif (answers := read_messages(answer, row.place))[0].role == "assistant":
                messages += answers
            else:  # Preference data often repeats the prompt in front of the answer.
                messages = answers
        if messages and messages[0].role != "system" and (system := text(self._system, _SYSTEM_NAMES)):
            messages.insert(0, Message("system", system))
        return messages

    def _cell(self, row: Row, index: int | None, names: tuple[str, ...]) -> Any:
        """A column's value. If the first rows showed no such column, this row may still fill one of these names."""
        if index is not None:
            return row.cells[index]
        later = [*((self._table.columns[at], row.cells[at]) for at in self._empty), *row.later.items()]
        return next((value for key, value in later if fold(key) in names), None)

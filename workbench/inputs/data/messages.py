"""Reads the messages of a chat, in the spellings that datasets use."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

from workbench.errors import InputError
from workbench.inputs.data.text_files import as_text

ROLE_KEYS = ("role", "from")
USUAL_ROLES = {"system", "developer", "user", "assistant", "tool"}
_CONTENT_KEYS = ("content", "value", "text", "parts")
_EXTRA_KEYS = ("name", "tool_calls", "tool_call_id", "reasoning_content", "thinking")
_ROLES = (
    dict.fromkeys(("human", "prompter"), "user")
    | dict.fromkeys(("gpt", "chatgpt", "bot", "model", "ai", "bing", "bard", "function_call"), "assistant")
    | dict.fromkeys(("observation", "function"), "tool")
)
_WRITTEN_LIST = re.compile(r"""\s*\[?\s*\{\s*["'](?:role|from|content|value)["']\s*:""")
_TEXT_OR_GAP = re.compile(r"""(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|\}\s+\{""")
_FORM = 'A chat is a list such as [{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}].'


class Message(NamedTuple):
    role: str
    content: str
    counts: bool = False
    """Whether it is an answer, on which the loss is taken."""
    extras: Mapping[str, Any] = MappingProxyType({})
    """What else a chat template may write, such as tool calls."""


class NotTextError(Exception):
    """A message holds an image, a sound or a file."""


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and bool(value.keys() & ROLE_KEYS and value.keys() & {*_CONTENT_KEYS, "tool_calls"})


def is_one_message(value: Any) -> bool:
    """As preference files give an answer. The role must be a known one, since a mail too has `from` and `text`."""
    return is_message(value) and as_text(_first(value, ROLE_KEYS)).strip().lower() in USUAL_ROLES | _ROLES.keys()


def holds_messages(cell: Any) -> bool:
    """Whether a cell is a list of messages, or such a list or one message written out as text."""
    if isinstance(cell, str):
        is_written = bool(_WRITTEN_LIST.match(cell)) and any(key in cell for key in ROLE_KEYS)
        return is_written and (cell.lstrip().startswith("[") or read_list(cell) is not None)
    return isinstance(cell, list) and any(map(is_message, cell[:2]))


def read_messages(cell: Any, place: str) -> list[Message]:
    if not (isinstance(cell, list) or as_text(cell).strip()):
        return []
    items = read_list(cell)
    if items is None:
        raise InputError(f"{place}: {as_text(cell)[:60]!r} is not a list of messages in JSON. {_FORM}")
    return [_message(item, f"{place}, message {number}") for number, item in enumerate(items, 1) if item is not None]


def read_list(cell: Any) -> list[Any] | None:
    """A list, which a CSV file holds as JSON or, from pandas, as Python."""
    if isinstance(cell, str):
        for parse in (json.loads, _python_list):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = parse(cell.strip())
                break
    return cell if isinstance(cell, list) else [cell] if is_one_message(cell) else None


def _python_list(text: str) -> Any:
    """NumPy, through which Hugging Face datasets writes CSV, puts no commas between a list's items."""
    return ast.literal_eval(_TEXT_OR_GAP.sub(lambda found: found["text"] or "}, {", text))


def _message(item: Any, place: str) -> Message:
    role = as_text(_first(item, ROLE_KEYS)).strip().lower() if isinstance(item, dict) else ""
    extras = {key: item[key] for key in _EXTRA_KEYS if item.get(key)} if role else {}
    if not role or not (extras or item.keys() & _CONTENT_KEYS):
        raise InputError(f"{place} has no {'content' if role else 'role'}. {_FORM}")
    role, content = _ROLES.get(role, role), _content(_first(item, _CONTENT_KEYS))
    says_something = bool(content.strip() or "tool_calls" in extras)
    return Message(role, content, role == "assistant" and says_something and item.get("weight") != 0, extras)


def _first(item: dict[str, Any], keys: tuple[str, ...]) -> Any:
    # In Parquet every message has every field, and those that it does not use are null.
    return next((item[key] for key in keys if item.get(key) is not None), None)


def _content(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_content, value))
    if not isinstance(value, dict):
        return as_text(value)
    if (text := _first(value, _CONTENT_KEYS)) is not None:
        return _content(text)
    if re.search("image|audio|video|file", str(value.get("type"))):
        raise NotTextError
    return "" if value.get("type") == "text" else json.dumps(value, default=str)  # Such as a tool's result.

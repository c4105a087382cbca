"""Chats of real English, of 60 to 190 tokens each."""

import json
import random
import re
from pathlib import Path
from pydoc_data.topics import topics


def chats(count: int) -> list[dict[str, object]]:
    """A question and an answer, each of one or two sentences from Python's help."""
    chance, text = random.Random(0), (" ".join(topic.split()) for topic in topics.values())
    sentences = [each for topic in text for each in re.split(r"(?<=\.) ", topic) if 40 < len(each) < 200]

    def turn(role: str, lead: str = "") -> dict[str, str]:
        count = chance.randint(1, 2)
        start = chance.randrange(len(sentences) - count)
        return {"role": role, "content": lead + " ".join(sentences[start : start + count])}

    return [{"messages": [turn("user", "Explain this: "), turn("assistant")]} for _ in range(count)]


def write_chats(file: Path) -> None:
    file.write_text("".join(f"{json.dumps(chat)}\n" for chat in chats(500)))

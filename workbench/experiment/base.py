"""What all stored types share."""

import json
import math
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic_core import PydanticSerializationError

Value = bool | int | float | str | tuple[str, ...]
"""The value of a switch."""


class Frozen(BaseModel):
    """An immutable record that round-trips through JSON, NaN and infinity included."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings", protected_namespaces=())

    def model_dump_json(self, *, indent: int | None = None, **options: Any) -> str:
        try:
            return super().model_dump_json(indent=indent, **options)
        except PydanticSerializationError:
            # A file name that is not UTF-8 reaches Python as lone surrogates, which only the json module can write.
            return json.dumps(_quoting_infinities(self.model_dump(mode="json", **options)), indent=indent)


def _quoting_infinities(value: object) -> object:
    if isinstance(value, dict):
        return {key: _quoting_infinities(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_quoting_infinities, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value

"""What all stored types share."""

from pydantic import BaseModel, ConfigDict

Value = bool | int | float | str | tuple[str, ...]
"""The value of a switch."""


class Frozen(BaseModel):
    """An immutable record that round-trips through JSON, NaN and infinity included."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings", protected_namespaces=())

"""Reads the records of Parquet and Arrow files, a few at a time.

pyarrow is kept to one thread: workers are forked from the process that opens the data, and its pools would not survive.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet, types

from workbench.errors import InputError
from workbench.inputs.data.records import Record

_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20


def read_arrow(path: Path) -> Iterator[Record]:
    """Classes that Hugging Face datasets stored as numbers come as their names."""
    with _opened(path) as (schema, batches):
        names, numbers = _class_names(schema), count(1)
        unread: dict[str, Any] = {field.name: [] for field in schema if not _is_readable(field.type)}
        for batch in batches:
            with_json = [field for field in batch.schema if "arrow.json" in str(field.type)]
            for start in range(0, len(batch), _BATCH_ROWS):
                for record in batch.slice(start, _BATCH_ROWS).to_pylist(maps_as_pydicts="lossy"):
                    record |= {field.name: _decoded(record[field.name], field.type) for field in with_json}
                    for column in names.keys() & record.keys():
                        record[column] = names[column].get(record[column])  # -1 marks a row without a label.
                    yield f"row {next(numbers)}", record | unread


def class_names(path: Path) -> dict[str, list[str]]:
    """For each column that the file declares as classes, their names in the order of their ids."""
    with _opened(path) as (schema, _):
        return {column: list(names.values()) for column, names in _class_names(schema).items()}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    is_arrow = path.suffix.lower() == ".arrow"
    try:
        with path.open("rb") as file:
            if is_arrow:
                is_stream = not file.peek().startswith(b"ARROW1")
                options = pa.ipc.IpcReadOptions(use_threads=False)
                reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)
                batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
                yield reader.schema, (batch.select(_wanted(reader.schema)) for batch in batches)
            else:
                table = parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
                schema = table.schema_arrow
                yield schema, table.iter_batches(_BATCH_ROWS, columns=_wanted(schema), use_threads=False)
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot read {path} as {'Arrow' if is_arrow else 'Parquet'} ({cause}). If it is a Git LFS pointer or "
            "was cut short, fetch it again."
        ) from error


def _decoded(value: Any, kind: pa.DataType) -> Any:
    """Hugging Face datasets stores values of mixed types, such as messages with and without parts, as JSON."""
    if isinstance(value, str) and isinstance(kind, pa.JsonType):
        return json.loads(value)
    if isinstance(value, dict) and types.is_struct(kind):
        return {field.name: _decoded(value[field.name], field.type) for field in kind}
    return [_decoded(item, kind.value_type) for item in value] if isinstance(value, list) else value


def _wanted(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if _is_readable(field.type) and not field.name.startswith("__index_level_")]


def _is_readable(kind: pa.DataType) -> bool:
    """Not dates, nor what is large and holds no text: bytes such as images, and lists of numbers such as embeddings."""
    if types.is_struct(kind):
        return not any(_is_bytes(field.type) for field in kind)
    if item := getattr(kind, "value_field", None):
        return not (types.is_primitive(item.type) or _is_bytes(item.type))
    return not (types.is_temporal(kind) or _is_bytes(kind))


def _is_bytes(kind: pa.DataType) -> bool:
    return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind))


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            field.name: dict(enumerate(features[field.name]["names"]))
            for field in schema
            if types.is_integer(field.type) and features.get(field.name, {}).get("_type") == "ClassLabel"
        }
    return {}

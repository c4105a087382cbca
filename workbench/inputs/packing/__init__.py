"""Copies a function or the user's objects to the workers, through a temporary file."""

import errno
import io
import os
import pickle
import re
import sys
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from typing import IO, Any

from workbench.errors import InputError
from workbench.experiment.packed import FirstLoss, Packed
from workbench.experiment.spec import Experiment
from workbench.inputs.packing import storages
from workbench.inputs.packing.code_pickler import CodePickler
from workbench.inputs.packing.forked import call_in_fork
from workbench.inputs.packing.loaded import torch
from workbench.inputs.packing.object_pickler import ObjectPickler, path_to

__all__ = ["can_pack", "pack_function", "pack_objects", "unpack"]

_LENGTH_BYTES = 8
_ALIGNMENT = 64
_MOST_WAIT_S = 120
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def pack_function(function: object, experiment: Experiment) -> Packed:
    cure = "Create what it needs inside the function."
    return _pack(CodePickler, function, {"function": function}, cure, experiment)


def pack_objects(objects: object, parts: Mapping[str, object], experiment: Experiment, variable: str | None) -> Packed:
    """`parts` are the objects by the names that the user knows them by."""
    cure = (
        "Take it out for the comparison, give a list of batches if it belongs to the data, or pass a function that "
        "creates the objects."
    )
    return _pack(ObjectPickler, objects, parts, cure, experiment, variable)


def can_pack(value: object) -> bool:
    try:
        with open(os.devnull, "wb") as nowhere, warnings.catch_warnings(action="ignore"):
            ObjectPickler(nowhere, buffer_callback=lambda _: None).dump(value)
    except Exception:
        return False
    return True


def unpack(packed: Packed) -> Any:
    """In a worker. Every call gives a copy of its own."""
    sys.path += [folder for folder in packed.import_path if folder not in sys.path]
    for file in packed.files:  # A worker notes what it reads as the workload's sources.
        with suppress(OSError):
            open(file, "rb").close()
    with open(packed.path, "rb") as contents, open(packed.path, "rb") as stream:
        stream.seek(packed.pickle_at)
        unpickler = pickle.Unpickler(stream, buffers=_read_buffers(packed.path, contents))
        value = unpickler.load()
        unpickler.load()()
    return value


def _pack(
    kind: type[CodePickler],
    value: object,
    parts: Mapping[str, object],
    cure: str,
    experiment: Experiment,
    variable: str | None = None,
) -> Packed:
    stream = io.BytesIO()

    def write(buffer: pickle.PickleBuffer) -> None:
        file.write(buffer.raw().nbytes.to_bytes(_LENGTH_BYTES))
        file.seek(_aligned(file.tell()))
        file.write(buffer.raw())

    pickler = kind(stream, buffer_callback=write)
    try:
        with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
            # It has no name, so not even a kernel that is killed leaves gigabytes behind.
            file = stack.enter_context(tempfile.TemporaryFile())
            pickler.dump(value)
            pickler.dump(pickler.on_arrival())
            pickle_at = file.tell()
            pickled = stream.getbuffer()
            file.write(pickled)
            file.flush()
            stack.pop_all()
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _FULL:
            raise InputError(
                f"The model and its data cannot be copied to {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR to a folder on another disk."
            ) from None
        member = path_to(pickler.last, parts) or f"Something in the {' or the '.join(parts)}"
        raise InputError(f"{member} cannot be sent to a worker ({str(error).rstrip('.')}). {cure}") from error
    packed = Packed(f"/proc/{os.getpid()}/fd/{file.fileno()}", pickle_at, _words(pickled))
    packed = _with_first_loss(replace(packed, variable=variable), experiment)
    weakref.finalize(packed, file.close)
    return packed


def _with_first_loss(packed: Packed, experiment: Experiment) -> Packed:
    """For `engine/workloads/first_loss.py`, which only the fork imports."""
    spec, timeout_s = experiment.workload, min(_MOST_WAIT_S, experiment.timeout_s / 2)
    threads = torch().get_num_threads() if "torch" in sys.modules else 1
    found = call_in_fork(
        lambda: import_module("workbench.engine.workloads.first_loss").examine(spec, packed, threads), timeout_s
    )
    loss, settings = (found, {}) if isinstance(found, str) else found
    packed = replace(packed, settings=settings)
    if isinstance(loss, str):
        note = f"The workers' copy was not checked against your model, whose first loss failed on the CPU ({loss})."
        return replace(packed, note=note)
    return replace(packed, first_loss=FirstLoss(loss, spec, threads, timeout_s))


def _read_buffers(path: str, file: IO[bytes]) -> Iterator[Any]:
    mapped = storages.MappedFile(path)
    while True:
        size = int.from_bytes(file.read(_LENGTH_BYTES))
        start = file.seek(_aligned(file.tell()))
        if size >= storages.LARGE_BYTES:
            buffer = storages.bytes_of(mapped.part(start, size))
            file.seek(start + size)
        else:
            file.readinto(buffer := storages.bytes_of(torch().UntypedStorage(size)))  # type: ignore[attr-defined]
        yield buffer


def _aligned(position: int) -> int:
    return position + -position % _ALIGNMENT


def _words(stream: memoryview) -> frozenset[str]:
    strings = (found[1].decode() for found in re.finditer(rb"\x8c.(\w+)\x94", stream, re.DOTALL))
    return frozenset(word for word in strings if word.isupper() or word in os.environ)

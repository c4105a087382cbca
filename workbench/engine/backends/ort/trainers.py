"""What `ORTTrainer` and a comparison of a Trainer must do alike."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn


def switches_for(trainer: Any, switches: Mapping[str, Any]) -> dict[str, Any]:
    """A `compute_loss` of the user's own usually reads the logits, which `recipe=fast` would leave out."""
    is_own = not getattr(trainer.compute_loss, "__module__", "").startswith("transformers.")
    return {**({"loss_as_submodule": False} if is_own and switches.get("recipe") == "fast" else {}), **switches}


def redirection(model: nn.Module) -> Callable[..., Any]:
    """A function that runs a call of the model on a backend, or else generation's in PyTorch."""
    takes_use_cache = "use_cache" in inspect.signature(model.forward).parameters
    always = {"use_cache": False} if takes_use_cache else {}  # T5 makes a cache whatever its config says.

    def run(backend: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs.get("past_key_values") is not None:  # ORT can neither take nor return a cache.
            return model(*args, **kwargs)
        return backend(*args, **kwargs | always)

    return run


@contextmanager
def attributes(module: nn.Module, values: Mapping[str, Any]) -> Iterator[None]:
    """Within a block, give `module` these attributes of its own. `None` leaves one to its class."""

    def put(given: Mapping[str, Any]) -> None:
        vars(module).update(given)
        for name in (name for name, value in given.items() if value is None):
            del vars(module)[name]

    before = {name: vars(module).get(name) for name in values}
    put(values)
    try:
        yield
    finally:
        put(before)

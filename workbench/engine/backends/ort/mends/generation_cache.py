"""Upstream fault: transformers' decoders return their key-value cache even in training, and ORT rejects its type."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from onnxruntime.training.ortmodule._fallback_exceptions import ORTModuleIOError

from workbench.engine.backends.ort.context import Setup
from workbench.engine.overlays import replaced
from workbench.experiment.observations import Mend

_MEND = Mend(
    name="generation_cache",
    text="Stock ORTModule fails on the key-value cache that this model returns; it was exported with use_cache=False.",
)


def export_without_cache_if_need_be(export: Callable[[], Any], setup: Setup) -> Any:
    """Export, and if the output holds a cache, export again with the cache turned off in every configuration."""
    try:
        return export()
    except ORTModuleIOError as error:
        if "cache_utils" not in str(error):
            raise
    with ExitStack() as stack:
        for module in setup.module.modules():
            if getattr(config := getattr(module, "config", None), "use_cache", False):
                stack.enter_context(replaced(config, "use_cache", False))
        try:
            exported = export()
        except ORTModuleIOError as error:
            if "cache_utils" not in str(error):
                raise
            raise ORTModuleIOError("ORTModule cannot return a key-value cache. Pass use_cache=False.") from error
    setup.mends.append(_MEND)
    return exported

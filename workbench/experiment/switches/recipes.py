"""Recipes: one word for a set of switches. To add one, add it here and say what it is for in the switch's help."""

from collections.abc import Mapping
from typing import Any

from workbench.experiment.base import Value
from workbench.experiment.switches.table import switches_of

REWRITES = ("skip_unused_tokens", "fused_attention", "chunked_loss")
"""The switches that rewrite the graph that TorchDynamo captures, under any backend."""
KERNEL_GROUPS = switches_of("ort")["torch_kernels"].choices

_SAFE: Mapping[str, Value] = {"capture": "guarded", "torch_fallback": True, "skip_frozen_weights": True}
RECIPES: Mapping[str, Mapping[str, Value]] = {
    "stock": {},
    "safe": _SAFE,
    "fast": {**_SAFE, **dict.fromkeys(REWRITES, True), "loss_as_submodule": True},
}
_BY_DEVICE: Mapping[tuple[str, str], Mapping[str, Value]] = {
    ("fast", "cpu"): {
        "torch_kernels": KERNEL_GROUPS,
        "allow_spinning": False,
        "fast_dropout": True,
        "onednn_linear": True,
    },
    # Padding elimination drops a padding token of any later batch, even one that has a label or is attended to.
    ("safe", "cuda"): {"enable_embedding_sparse_optimizer": False},
    ("fast", "cuda"): {"enable_embedding_sparse_optimizer": False, "aten_sdpa_fallback": True},
}


def recipe_switches(recipe: object, device: str | None, backend: str = "ort") -> dict[str, Value]:
    """Return what a recipe sets of a backend's switches on a device, or with None on every device."""

    kind = "cuda" if (device or "").startswith("cuda") else device and "cpu"
    found = {**RECIPES.get(str(recipe), {}), **_BY_DEVICE.get((str(recipe), kind or ""), {})}
    return {name: value for name, value in found.items() if name in switches_of(backend)}


def with_recipe(switches: Mapping[str, Value], device: str | None = None, backend: str = "ort") -> dict[str, Value]:
    """Return checked switches, followed by those that their recipe sets and they do not."""
    recipe = recipe_switches(switches.get("recipe", "stock"), device, backend)
    return {**switches, **{name: value for name, value in recipe.items() if name not in switches}}


def for_training(switches: Mapping[str, Any]) -> dict[str, Any]:
    """Return the switches of a user's own training, whose recipe is `safe` unless they name one or ask for a trace."""
    return {"recipe": "stock" if switches.get("capture") == "trace" else "safe", **switches}


def as_compared(switches: Mapping[str, Value]) -> dict[str, Value]:
    """Return the switches with which training does what a variant did, whose recipe is `stock` unless it names one."""
    return {"recipe": "stock", **switches}

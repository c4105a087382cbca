"""The switches of the `eager` backend: what people do in plain PyTorch instead of using ORT's."""

from collections.abc import Mapping
from types import MappingProxyType

from workbench.experiment.switches.switch import Switch

_CHECKPOINTING = Switch(
    "gradient_checkpointing", "bool", False, "Memory",
    "Has PyTorch keep only each layer's input, and compute the layer again in the backward pass. It is the rival of "
    "memory_optimization_level, for transformers' and timm's models.",
    common=True, origin="workbench",
)  # fmt: skip

EAGER_SWITCHES: Mapping[str, Switch] = MappingProxyType({_CHECKPOINTING.name: _CHECKPOINTING})

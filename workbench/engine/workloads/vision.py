"""Lets a torchvision be imported that was built for another build of torch.

timm imports it, and so does transformers whenever it is installed. Neither needs its compiled operators to train a
model. It survives their not loading, but for two of them, for which it registers shape functions without asking.
"""

import importlib
import sys
from importlib.util import find_spec

import torch

from workbench.errors import InputError

_OPERATORS = ("torchvision::nms", "torchvision::qnms")


def import_torchvision() -> None:
    """Call this before transformers' models are imported."""
    if "torchvision" in sys.modules or find_spec("torchvision") is None:
        return
    try:
        try:
            importlib.import_module("torchvision")
        except RuntimeError as error:
            if _OPERATORS[0] not in str(error):
                raise
            for operator in _OPERATORS:
                torch.library.define(operator, "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
            for name in [name for name in sys.modules if name.startswith("torchvision.")]:
                del sys.modules[name]
            importlib.import_module("torchvision")
    except Exception as error:
        raise InputError(
            f"torchvision cannot be imported beside torch {torch.__version__} ({error}), and transformers imports it "
            "whenever it is installed. Install the two together, from the same index, or `pip uninstall torchvision`."
        ) from error

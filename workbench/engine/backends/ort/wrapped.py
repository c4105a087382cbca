"""The ORTModule that users hold."""

import logging
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Self

import torch
from onnxruntime.training.ortmodule import DebugOptions, LogLevel, ORTModule
from onnxruntime.training.ortmodule._logger import configure_ortmodule_logger
from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort import managers, settings
from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.environment import ort_environment

_NOISE = (
    "is accelerating your model",
    "collides with ORTModule's attribute name",
    "Fast path enabled",
    "does not create a deep copy of this model",  # the backend puts back whatever the export changes
    "This model cannot be deep copied",
)


class Wrapped(ORTModule):
    """Has no mode of its own, and gives gradients whenever eager would.

    Upstream faults: ORTModule is missing from its own `modules()`, so a library that saves and restores the modes, as
    Lightning does around validation, leaves it in eval mode. And in eval mode it returns results without gradients.
    Its versions of nn.Module's methods lack the arguments that those have gained, such as `assign`.
    """

    _run: Callable[..., Any]

    def __init__(self, module: torch.nn.Module, debug_options: Any) -> None:
        configure_ortmodule_logger(debug_options.logging.log_level).addFilter(_is_worth_logging)
        super().__init__(module, debug_options)
        self.run_through(Dispatch(self._torch_module))

    def run_through(self, run: Callable[..., Any]) -> None:
        """Hand every call to `run`."""

        @wraps(self.forward.__func__)  # Trainers read the signature.
        def forward(wrapped: Wrapped, /, *args: Any, **kwargs: Any) -> Any:
            return wrapped._run(*args, **kwargs)

        self.__dict__.update(_run=run, forward=forward.__get__(self))

    @property
    def training(self) -> bool:
        return self.module.training

    @training.setter
    def training(self, mode: bool) -> None:
        if "_torch_module" in vars(self):  # nn.Module's constructor comes here before there is one
            self.module.training = mode

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.load_state_dict(*args, **kwargs)

    def named_parameters(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.named_parameters(*args, **kwargs)

    def named_buffers(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.named_buffers(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self.module._apply(*args, **kwargs)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        """ORT's own would pass the property by."""
        (object if name == "training" else ORTModule).__setattr__(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.run_through(self._run)


def build(training: Setup, inference: Setup) -> Wrapped:
    """Return a bare ORTModule, which keeps its first graphs and watches nothing."""
    module, values = training.module, training.switches
    with ort_environment({"ORTMODULE_FALLBACK_POLICY": "FALLBACK_DISABLE"}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ORT reads every property of the module, deprecated ones too
        modes = [(submodule, submodule.training) for submodule in module.modules()]
        wrapped = Wrapped(module, DebugOptions(LogLevel[values["log_level"]]))
        for submodule, mode in modes:  # ORT's constructor sets them all to the root's
            submodule.training = mode
        fallback, inner = wrapped._fallback_manager, wrapped._torch_module
        fallback.__class__ = managers.Fallback
        fallback.setup = training
        fallback.policy = settings.fallback_policy(values["fallback_policy"])
        fallback.retry = values["fallback_retry"]
        shared = (inner._flattened_module, fallback, wrapped._logger)
        inner._execution_manager._training_manager = managers.Training(training, *shared)
        inner._execution_manager._inference_manager = managers.Inference(inference, *shared)
    return wrapped


class Dispatch:
    """Hands each call to the manager for training or to the one for evaluation."""

    def __init__(self, inner: Any) -> None:
        self.module, self.managers = inner.module, inner._execution_manager

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.managers(wants_gradients(self.module, args, kwargs)).forward(*args, **kwargs)


def wants_gradients(module: torch.nn.Module, args: Any, kwargs: Any) -> bool:
    """Whether this call needs the graph that has a backward."""
    return torch.is_grad_enabled() and (
        module.training
        or any(weight.requires_grad for weight in module.parameters())
        or any(getattr(leaf, "requires_grad", False) for leaf in tree_leaves((args, kwargs)))
    )


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """ORT logs its banner and some remarks that ask for nothing as warnings. `log_level=INFO` shows them."""
    if logging.getLogger(record.name).level <= logging.INFO:
        return True
    heading, *printed = str(record.msg).splitlines() or [""]
    if heading.startswith("[export]"):  # what was printed during the export
        printed = [line for line in printed if "tensor density" not in line]
        return bool(printed) and "Torch IR graph at exception" not in printed[0]
    return not any(text in str(record.msg) for text in _NOISE)

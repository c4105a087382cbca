"""`workbench.enable`: puts the training steps of a module or a Trainer under a backend, in place."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import update_wrapper
from multiprocessing.context import get_spawning_popen
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from workbench.engine.backends import backend_named
from workbench.engine.backends.base import Backend
from workbench.engine.frameworks.lightning_step import TrainingStep
from workbench.engine.layer_checkpoints import enable_checkpointing
from workbench.engine.overlays import attributes
from workbench.engine.parity.periodic import check_interval
from workbench.errors import InputError, NotAcceleratedWarning
from workbench.experiment.switches.recipes import for_training
from workbench.experiment.switches.variant import check_variant
from workbench.inputs.objects.module_object import has_training_step
from workbench.inputs.packing.loaded import is_a

if TYPE_CHECKING:  # It imports Accelerate, which a plain module has no use for.
    from workbench.engine.frameworks.trainer_route import Route

_JUDGED_AT = 3
"""The step after which a backend is asked whether it does anything. Padding may be skipped only from the second."""


@dataclass(frozen=True)
class Choice:
    backend: str
    switches: Mapping[str, Any]
    check_every: int | None

    def load(self, module: nn.Module, switches: Mapping[str, Any] | None = None) -> Backend:
        if self.switches.get("gradient_checkpointing"):
            enable_checkpointing(module)
        return backend_named(self.backend)(module, switches or self.switches, check_every=self.check_every)


def enable(target: Any, backend: str, check_every: int | None, switches: Mapping[str, Any]) -> None:
    is_trainer = is_a(target, "transformers.trainer", "Trainer")
    if not (is_trainer or isinstance(target, nn.Module)):
        cure = " Pass the LightningModule." if hasattr(target, "lightning_module") else ""
        raise InputError(
            f"enable takes a torch.nn.Module or a Trainer of transformers, not a {type(target).__name__}.{cure}"
        )
    check_interval(check_every)
    choice = Choice(backend, for_training(check_variant(backend, switches)), check_every)
    if is_trainer:
        vars(target)["training_step"] = TrainerStep(target, choice)
    elif has_training_step(target, None):
        vars(target)["training_step"] = LightningStep(target, choice)
    else:  # This is where `module.compile()` puts its function. Copies and pickles of the module leave it out.
        vars(target)["_compiled_call_impl"] = ModuleCall(target, choice)


class Enabled(ABC):
    """Stands in for a method of the user's object."""

    backend: Backend | None = None
    _steps = 0

    @abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the method under the backend."""

    def count_step(self) -> None:
        self._steps += 1
        if self._steps == _JUDGED_AT and self.backend and (reason := self.backend.idle_reason()):
            _warn(f"Next to nothing of this model is accelerated. {reason}")


class ModuleCall(Enabled):
    """In the place of `_call_impl`. Calls without gradients, as in `generate`, are left to PyTorch."""

    backend: Backend

    def __init__(self, module: nn.Module, choice: Choice) -> None:
        self._module, self.backend = module, choice.load(module)

    @torch.compiler.disable(recursive=False)
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return self._module._call_impl(*args, **kwargs)
        if kwargs.get("fused_lm_head"):
            raise InputError("TRL has put its own loss into this model. Give enable the trainer, not the model.")
        with attributes(self._module, {"_compiled_call_impl": None}):  # The backend calls the module in its turn.
            output = self.backend.model(*args, **kwargs)
        self.count_step()
        return output


class _Step(Enabled):
    """In the place of `training_step`. The backend is loaded in the first step, when the model has its last form."""

    def __init__(self, owner: Any, choice: Choice) -> None:
        self._owner, self._choice = owner, choice
        before = vars(owner).get("training_step")
        self._before: Any = before._before if isinstance(before, _Step) else before
        with attributes(owner, {"training_step": self._before}):
            update_wrapper(self, owner.training_step, updated=())  # Lightning reads the signature.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain object, unless it is for one of the training's own processes, as under `ddp_spawn`."""
        if get_spawning_popen():
            return type(self), (self._owner, self._choice)
        return getattr, (self._owner, "training_step")


class LightningStep(_Step):
    def __init__(self, module: Any, choice: Choice) -> None:
        if not vars(module).get("_automatic_optimization", True):
            raise InputError(
                f"{type(module).__name__} steps its own optimizers (automatic_optimization is off), which no backend "
                "can do. Give enable the modules that its training_step calls, one by one."
            )
        super().__init__(module, choice)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self._owner
        with attributes(module, {"training_step": self._before}):
            if not self.backend:
                self._step = TrainingStep(module)
                self.backend = self._choice.load(self._step)
            output, logged = self._step.run(self.backend.model, *args, **kwargs)
        for method, positional, named in logged:
            getattr(module, method)(*positional, **named)
        self.count_step()
        return output


class TrainerStep(_Step):
    __wrapped__: Callable[..., Tensor]
    _route: "Route"
    _has_warned: bool

    def __init__(self, trainer: Any, choice: Choice) -> None:
        from workbench.engine.frameworks.trainer_settings import refuse_conflicts

        refuse_conflicts(trainer)
        super().__init__(trainer, choice)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor:
        trainer = self._owner
        if not self.backend or self._route.model is not trainer.model:  # `model_init` makes a new one for each run.
            self._load(trainer)
        is_mixed = "_original_forward" in vars(trainer.model) and trainer.accelerator.mixed_precision != "fp8"
        with self._route.leading_to(self._call, trainer.accelerator.autocast if is_mixed else None):
            loss = self.__wrapped__(*args, **kwargs)
        if self._route.calls:
            self.count_step()
        elif not self._has_warned:
            self._has_warned = True
            _warn(
                f"Nothing is accelerated: {type(trainer).__name__}.compute_loss calls only parts of the model. Give "
                "enable those parts, or move the calls into the model's forward."
            )
        return loss

    def _load(self, trainer: Any) -> None:
        from workbench.engine.frameworks.trainer_route import Route
        from workbench.engine.frameworks.trainer_settings import hindrances

        self._route = Route(trainer)
        self._steps, self._has_warned = 0, False
        for hindrance in hindrances(trainer, self._choice.backend, self._choice.switches):
            _warn(hindrance)
        self.backend = self._choice.load(self._route.part, self._route.switches(self._choice.switches))
        self._call = self._route.around(self.backend.model)


def _warn(text: str) -> None:
    warnings.warn(text, NotAcceleratedWarning, stacklevel=3)

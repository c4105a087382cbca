"""Watches the first steps of a training loop, and learns its model, batches, loss, precision and optimizer."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils.data.dataloader import DataLoader, _BaseDataLoaderIter

from workbench.engine.workloads.batch import Batch
from workbench.engine.workloads.script.interception import Patches, after_the_loop
from workbench.engine.workloads.script.loader_batches import LoaderBatches
from workbench.engine.workloads.script.tape import (
    Call,
    NotTakenError,
    OutsideLoss,
    Result,
    Tape,
    calls_behind,
    mean_square,
    undivided,
)
from workbench.errors import InputError
from workbench.inputs import packing
from workbench.inputs.objects import OwnModule
from workbench.inputs.objects.optimizer import FIRST_LR, OwnOptimizer
from workbench.inputs.packing.object_pickler import unwrapped
from workbench.words import count

STEPS = 4
STEPS_WITHOUT_LOADER = 8
_ENOUGH_S = 30.0
_MOST_BATCHES = 256
_PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "fp16"}
_CURE = "Move the whole step into one module's forward, or give a FILE.py:FUNCTION that returns such a module."


@dataclass(frozen=True)
class _Seen:
    """One backward pass."""

    loss: Result | None
    call: Call


class Loop(TorchFunctionMode):
    """`stop` is called once enough has been seen, or before the script moves on to anything else."""

    def __init__(self, patches: Patches, stop: Callable[[], NoReturn]) -> None:
        super().__init__()
        self._stop, self._tape, self._depth = stop, Tape(), 0
        self._latest: dict[nn.Module, Call] = {}
        self._first_values: dict[Tensor, Tensor] = {}
        self._optimizers: list[torch.optim.Optimizer] = []
        self._stepped: set[torch.optim.Optimizer] = set()
        self._loaders: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
        self._items: dict[Any, list[Any]] = {}
        self._steps: list[int] = []
        """How many backward passes had been seen at each step."""
        self._precision, self._other_models, self._began = "", False, 0.0
        self._is_in_training_mode = True
        self.seen: list[_Seen] = []
        patches.around(nn.Module, "_call_impl", self._call)
        patches.around(nn.Module, "train", self._set_mode)
        patches.around(torch.autograd, "backward", self._backward)
        patches.around(torch.amp.GradScaler, "scale", self._scale)
        patches.around(torch.optim.Optimizer, "add_param_group", self._add_group)
        patches.around(DataLoader, "__iter__", self._iterate)
        patches.around(_BaseDataLoaderIter, "__next__", self._next_item)
        patches.callback(register_optimizer_step_pre_hook(self._before_step).remove)
        patches.before_writes(lambda: stop() if self.seen else None)
        self.__enter__()  # For good: the process ends with the takeover.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._depth or func in (Tensor.backward, torch.autograd.backward):
            return func(*args, **kwargs)
        return self._tape.record(func, args, kwargs, lambda: func(*args, **kwargs))

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def taken(self) -> tuple[OwnModule, dict[str, Any]]:
        """The loop as objects to compare, and the settings of `workbench.compare` that it has."""
        model, accumulated = self._model, self._steps[0] if self._steps else 1
        for tensor, first in self._first_values.items():
            tensor.data = first
        batches, loss_fn, about_loss, warnings = self._batches(accumulated)
        own = self._own_optimizer(warnings)
        loader = self._loader(batches)
        source = "its DataLoader" if loader else f"its first {count(len(batches), 'batch', 'batches')}, repeated"
        notes = [f"Taken from the script's own loop: {type(unwrapped(model)).__name__}, {about_loss}, and {source}."]
        if self._other_models:
            warnings.append("The loop trains more than one model, and only the first was taken.")
        if not self._is_in_training_mode:
            warnings.append(
                "The loop trains its model in evaluation mode. The comparison called `model.train()`, which turns "
                "dropout on and which recipe=fast needs, so add that to the script."
            )
        settings: dict[str, Any] = {"precision": self._precision or _float_precision(), "grad_accum": accumulated}
        settings |= own.settings if own else {}
        return OwnModule(unwrapped(model), loader or batches, loss_fn, tuple(notes), tuple(warnings), own), settings

    @property
    def _model(self) -> nn.Module:
        return self.seen[0].call.function

    @property
    def _optimizer(self) -> torch.optim.Optimizer | None:
        return [None, *self._owners()][-1]

    def _owners(self) -> list[torch.optim.Optimizer]:
        weights = set(self._model.parameters())
        return [each for each in self._optimizers if any(weights & set(g["params"]) for g in each.param_groups)]

    def _own_optimizer(self, warnings: list[str]) -> OwnOptimizer | None:
        """Several that share the model's weights between them become one, if they are of one kind."""
        if not self._optimizer:
            warnings.append("The loop uses no optimizer of torch.optim, so another stands in.")
            return None
        own = OwnOptimizer.of(self._optimizer)
        for other in (OwnOptimizer.of(each) for each in self._owners()[:-1] if each in self._stepped):
            if other.name == own.name:
                own = replace(own, groups=[*own.groups, *other.groups])
            else:
                warnings.append(f"The loop's {other.name} was not taken, so only the weights of its {own.name} change.")
        warnings += own.warnings
        return own

    def _batches(self, accumulated: int) -> tuple[list[Batch], Any, str, list[str]]:
        model, warnings, inputs = self._model, [], [seen.call.batch for seen in self.seen if seen.call.batch]
        if (first := self.seen[0]).loss:
            modules = {call.function for call in calls_behind(first.loss) if isinstance(call.function, nn.Module)}
            if 2 * _trained(model) < _trained(nn.ModuleList(modules)):
                raise InputError(f"The loop calls {len(modules)} modules in turn, none the whole model. {_CURE}")
        if first.call.is_fed:
            warnings.append(f"What computes the input of {type(model).__name__} was not taken, and does not train.")
        try:
            if not all(seen.loss for seen in self.seen):
                raise NotTakenError("it does not come from torch's own functions")
            loss_fn = OutsideLoss()
            targets = [loss_fn.target(undivided(seen.loss, accumulated), model) for seen in self.seen if seen.loss]
        except NotTakenError as reason:
            warnings.append(
                f"The loss is computed outside the model, and could not be taken, because {reason}. The mean square "
                f"of the model's output stands in, so the losses are not the script's. {_CURE}"
            )
            return inputs, mean_square, "not its loss", warnings
        if all(not recipe.steps and recipe.loss.path in ((), (0,), ("loss",)) for recipe, _ in targets):
            return inputs, None, "the loss that it returns", warnings
        batches = [replace(batch, target=target) for batch, target in zip(inputs, targets, strict=True)]
        return batches, loss_fn, "the loss that is computed outside the model, which stays in PyTorch", warnings

    def _loader(self, batches: list[Batch]) -> LoaderBatches | None:
        found = (LoaderBatches.of(loader, items, batches) for loader, items in self._items.items())
        return next((each for each in found if each and packing.can_pack(each)), None)

    def _call(self, original: Callable[..., Any], module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        is_outermost, kind = not self._depth, "cuda" if torch.is_autocast_enabled("cuda") else "cpu"
        if torch.is_autocast_enabled(kind) and torch.is_grad_enabled():  # Accelerate turns it on inside the model.
            self._precision = _PRECISIONS.get(torch.get_autocast_dtype(kind), "")
        with self.unwatched():
            if not is_outermost:
                return original(module, *args, **kwargs)
            if torch.is_grad_enabled():
                fresh = (each for each in module.buffers() if each not in self._first_values)
                self._first_values |= {each: each.clone() for each in fresh if not nn.parameter.is_lazy(each)}
            output = self._tape.record(module, args, kwargs, lambda: original(module, *args, **kwargs))
            if (call := self._tape.last) and call.function is module and call.with_grad:
                self._latest[module] = call
            return output

    def _backward(self, original: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> None:
        if self._depth:  # Of a reentrant checkpoint.
            return original(tensors, *args, **kwargs)
        loss = self._tape.results.get(tensors) if isinstance(tensors, Tensor) else None
        behind = [call for call in calls_behind(loss) if isinstance(call.function, nn.Module)] if loss else []
        calls = [call for call in behind if _trained(call.function)] or list(self._latest.values())
        self._latest, self._began = {}, self._began or time.monotonic()
        with self.unwatched():
            if call := max(calls, key=lambda call: _trained(call.function), default=None):
                if self.seen and call.function is not self._model:
                    self._other_models = True
                else:
                    self.seen.append(_Seen(loss if call in behind else None, call))
                    self._begin()
            if self.seen and not self._optimizer:
                self._step()
            elif len(self.seen) >= _MOST_BATCHES:
                self._stop()
            original(tensors, *args, **kwargs)
        return None

    def _begin(self) -> None:
        if len(self.seen) == 1:
            after_the_loop(self._stop)
            self._is_in_training_mode = self._model.training
            if not self._optimizer:  # The loop changes the weights by hand.
                self._first_values |= {
                    each: each.data.clone() for each in self._model.parameters() if each.requires_grad
                }

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._stepped.add(optimizer)
        if self.seen and optimizer is self._optimizer:
            with self.unwatched():
                self._step()
        optimizer.zero_grad()  # So the step changes nothing, and the workers begin where the script began.

    def _step(self) -> None:
        self._steps.append(len(self.seen))
        is_late = time.monotonic() - self._began > _ENOUGH_S
        if is_late or len(self._steps) >= (STEPS if self._items else STEPS_WITHOUT_LOADER):
            self._stop()

    def _set_mode(self, original: Callable[..., Any], module: nn.Module, mode: bool = True) -> Any:
        if self._steps and not mode and not self._depth and module in (self._model, unwrapped(self._model)):
            self._stop()
        return original(module, mode)

    def _scale(self, original: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        """A worker has a scaler of its own."""
        with self.unwatched():
            scaled = original(scaler, outputs)
        if isinstance(outputs, Tensor) and outputs in self._tape.results:
            self._tape.results[scaled] = self._tape.results[outputs]
        return scaled

    def _add_group(self, original: Callable[..., Any], optimizer: Any, group: dict[str, Any]) -> None:
        original(optimizer, group)
        group[FIRST_LR] = group.get("lr")  # A loop with a warm-up may set the rate by hand.
        self._optimizers += [optimizer] * (optimizer not in self._optimizers)

    def _iterate(self, original: Callable[..., Any], loader: Any) -> Any:
        self._loaders[iterator := original(loader)] = loader
        if not self.seen:  # An earlier pass was only a look at the data.
            self._items[loader] = []
        return iterator

    def _next_item(self, original: Callable[..., Any], iterator: Any) -> Any:
        with self.unwatched():
            item = original(iterator)
        items = self._items.get(self._loaders.get(iterator))
        if items is not None and len(items) < len(self.seen) + 3:  # Accelerate's loader reads ahead.
            items.append(item)
        return item


def _trained(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters() if weight.requires_grad)


def _float_precision() -> str:
    is_tf32 = torch.cuda.is_initialized() and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return "tf32" if is_tf32 else "fp32"

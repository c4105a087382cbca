"""A Hugging Face Trainer whose training steps run on ORTModule.

The Trainer keeps the plain model, and only that model's `forward` is redirected, for the length of a training step.
So DDP, checkpoints, callbacks, evaluation and generation all see what they would see without ORT.
"""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from transformers import Seq2SeqTrainer, Trainer
from transformers.integrations import is_deepspeed_zero3_enabled

from workbench.engine import bridge
from workbench.errors import InputError
from workbench.integrations.arguments import ORT_FUSED_ADAM


class ORTTrainer(Trainer):
    """A drop-in `Trainer`. It trains with ORTModule if its `ORTTrainingArguments` have `ort=True`."""

    _ort_module: Any = None

    def train(self, *args: Any, **kwargs: Any) -> Any:
        if getattr(self.args, "ort", False):
            self._refuse_conflicts()
        self._ort_module = None  # `model_init` makes a new model for each run.
        return super().train(*args, **kwargs)

    def training_step(self, model: nn.Module, *args: Any, **kwargs: Any) -> Tensor:
        if not getattr(self.args, "ort", False):
            return super().training_step(model, *args, **kwargs)
        if self._ort_module is None:
            self._ort_module = bridge.wrap(
                self.model, self.args.ort_switches or {}, check_every=self.args.ort_check_every
            )
            self._takes_use_cache = "use_cache" in inspect.signature(self.model.forward).parameters
        own_forward = vars(self.model).get("forward")  # Mixed precision puts one there.

        def forward(*inputs: Any, **named: Any) -> Any:
            if self._takes_use_cache:
                named["use_cache"] = False  # ORT cannot return a cache, and T5 makes one whatever its config says.
            with _forward_of(self.model, own_forward), _without_hooks(self.model):  # ORT traces the real one.
                return self._ort_module(*inputs, **named)

        with _forward_of(self.model, forward):
            return super().training_step(model, *args, **kwargs)

    @staticmethod
    def get_optimizer_cls_and_kwargs(args: Any, model: Any = None) -> tuple[Any, Any]:
        if args.optim != ORT_FUSED_ADAM:
            return Trainer.get_optimizer_cls_and_kwargs(args, model)
        bridge.install()
        from onnxruntime.training.optim import FusedAdam

        betas = args.adam_beta1, args.adam_beta2
        return FusedAdam, {"lr": args.learning_rate, "betas": betas, "eps": args.adam_epsilon}

    def _refuse_conflicts(self) -> None:
        if self.args.n_gpu > 1:
            raise InputError(
                "--ort cannot run under DataParallel, which the Trainer uses for several GPUs in one process. "
                "Launch with torchrun, or set CUDA_VISIBLE_DEVICES to one GPU."
            )
        if self.args.torch_compile:
            raise InputError("--ort and --torch_compile both replace the model's graph. Choose one.")
        if self.is_fsdp_enabled or is_deepspeed_zero3_enabled():
            raise InputError("--ort needs whole parameters in each process, which FSDP and ZeRO-3 split. Use DDP.")


class ORTSeq2SeqTrainer(ORTTrainer, Seq2SeqTrainer):
    """A drop-in `Seq2SeqTrainer`, for `ORTSeq2SeqTrainingArguments`."""


@contextmanager
def _forward_of(module: nn.Module, forward: Callable[..., Any] | None) -> Iterator[None]:
    """Within a block, give `module` this `forward`; `None` is that of its class."""

    def put(value: Callable[..., Any] | None) -> None:
        if value is None:
            vars(module).pop("forward", None)
        else:
            vars(module)["forward"] = value

    before = vars(module).get("forward")
    put(forward)
    try:
        yield
    finally:
        put(before)


@contextmanager
def _without_hooks(model: nn.Module) -> Iterator[None]:
    """The model's own forward hooks run around the redirected `forward`, so they must not be in the graph as well."""
    hooks = {name: vars(model)[name] for name in ("_forward_pre_hooks", "_forward_hooks")}
    for name, registered in hooks.items():
        ours = (item for item in registered.items() if getattr(item[1], "__module__", "").startswith(bridge.__name__))
        vars(model)[name] = OrderedDict(ours)
    try:
        yield
    finally:
        vars(model).update(hooks)

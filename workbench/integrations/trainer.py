"""A Hugging Face Trainer whose training steps run on ORTModule.

The Trainer keeps the plain model, and only that model's `forward` is redirected, for the length of a training step.
So DDP, checkpoints, callbacks, evaluation and generation all see what they would see without ORT.
"""

import warnings
from collections import OrderedDict
from typing import Any

from torch import Tensor, nn
from transformers import Seq2SeqTrainer, Trainer
from transformers.integrations import is_deepspeed_zero3_enabled

from workbench.engine.backends import ort
from workbench.engine.backends.ort import trainers
from workbench.errors import InputError
from workbench.experiment.switches.recipes import for_training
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
            switches = trainers.switches_for(self, for_training(self.args.ort_switches or {}))
            self._ort_module = ort.wrap(self.model, switches, check_every=self.args.ort_check_every)
            self._run_on = trainers.redirection(self.model)
        own = {"forward": vars(self.model).get("forward")}  # Mixed precision puts one there.
        calls = 0

        def forward(*inputs: Any, **named: Any) -> Any:
            nonlocal calls
            calls += 1
            with trainers.attributes(self.model, own | _only_our_hooks(self.model)):  # ORT traces the real one.
                return self._run_on(self._ort_module, inputs, named)

        with trainers.attributes(self.model, {"forward": forward}):
            loss = super().training_step(model, *args, **kwargs)
        if not calls:
            warnings.warn(
                f"PyTorch ran this step, not ORTModule: {type(self).__name__}.compute_loss calls only parts of the "
                "model. Move those calls into the model's forward.",
                stacklevel=1,
            )
        return loss

    @staticmethod
    def get_optimizer_cls_and_kwargs(args: Any, model: Any = None) -> tuple[Any, Any]:
        if args.optim != ORT_FUSED_ADAM:
            return Trainer.get_optimizer_cls_and_kwargs(args, model)
        ort.install()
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


def _only_our_hooks(model: nn.Module) -> dict[str, Any]:
    """The model's own forward hooks run around the redirected `forward`, so they must not be in the graph as well."""
    return {
        name: OrderedDict(
            item for item in vars(model)[name].items() if getattr(item[1], "__module__", "").startswith(ort.__name__)
        )
        for name in ("_forward_pre_hooks", "_forward_hooks")
    }

"""A Hugging Face Trainer that calls `workbench.enable` on itself when its arguments say `--ort`."""

from typing import Any

from transformers import Seq2SeqTrainer, Trainer

from workbench.engine import in_place
from workbench.engine.backends import ort
from workbench.integrations.arguments import ORT_FUSED_ADAM


class ORTTrainer(Trainer):
    """A drop-in `Trainer`. It trains with ORTModule if its `ORTTrainingArguments` have `ort=True`."""

    def train(self, *args: Any, **kwargs: Any) -> Any:
        if getattr(self.args, "ort", False):
            in_place.enable(self, "ort", self.args.ort_check_every, self.args.ort_switches or {})
        return super().train(*args, **kwargs)

    @staticmethod
    def get_optimizer_cls_and_kwargs(args: Any, model: Any = None) -> tuple[Any, Any]:
        if args.optim != ORT_FUSED_ADAM:
            return Trainer.get_optimizer_cls_and_kwargs(args, model)
        ort.install()
        from onnxruntime.training.optim import FusedAdam

        betas = args.adam_beta1, args.adam_beta2
        return FusedAdam, {"lr": args.learning_rate, "betas": betas, "eps": args.adam_epsilon}


class ORTSeq2SeqTrainer(ORTTrainer, Seq2SeqTrainer):
    """A drop-in `Seq2SeqTrainer`, for `ORTSeq2SeqTrainingArguments`."""

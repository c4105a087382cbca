"""Builds the built-in models.

Each holds its loss as a submodule, the only place where ORT looks for sparse labels, and returns nothing else.
"""

from torch import Tensor, nn

from workbench.engine.workloads.architectures import make_model
from workbench.engine.workloads.feed import Feed
from workbench.engine.workloads.vocabulary import hashed_vocabulary
from workbench.engine.workloads.workload import IGNORED_LABEL, Workload
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.catalog import BUILTINS


class MLP(nn.Module):
    def __init__(self, layers: int, width: int, classes: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(width, width), nn.ReLU())))
        self.head = nn.Linear(width, classes)
        self.loss = nn.CrossEntropyLoss()

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.loss(self.head(self.body(features)), labels)


class _WithLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.loss = nn.CrossEntropyLoss(ignore_index=IGNORED_LABEL)


class ImageClassifier(_WithLoss):
    def forward(self, pixel_values: Tensor, labels: Tensor) -> Tensor:
        return self.loss(self.model(pixel_values=pixel_values).logits, labels)


class TextClassifier(_WithLoss):
    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        return self.loss(self.model(input_ids=input_ids, attention_mask=attention_mask).logits, labels)


class MaskedLM(_WithLoss):
    def __init__(self, model: nn.Module, vocabulary: int) -> None:
        super().__init__(model)
        self.vocabulary = vocabulary

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        logits = self.model(input_ids=input_ids, attention_mask=attention_mask).logits
        return self.loss(logits.view(-1, self.vocabulary), labels.reshape(-1))


class CausalLM(MaskedLM):
    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        next_tokens = nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
        return super().forward(input_ids, attention_mask, next_tokens)


class Seq2SeqLM(MaskedLM):
    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        # As in T5, the padding id 0 also starts the decoder.
        previous = nn.functional.pad(labels[:, :-1].clamp(min=0), (1, 0))
        logits = self.model(input_ids=input_ids, attention_mask=attention_mask, decoder_input_ids=previous).logits
        return self.loss(logits.view(-1, self.vocabulary), labels.reshape(-1))


_LANGUAGE_MODELS = {"masked-lm": MaskedLM, "causal-lm": CausalLM, "seq2seq": Seq2SeqLM}


def build_builtin(spec: WorkloadSpec) -> Workload:
    builtin = BUILTINS[spec.model]
    shape, task = builtin.sizes[spec.size], builtin.task
    feed = Feed(spec, task)
    classes = len(feed.class_names) or shape.classes or 2
    module: nn.Module
    description, notes = builtin.description, []
    if shape.vocabulary:
        model = make_model(builtin.name, shape, classes)
        head = _LANGUAGE_MODELS.get(task)
        module = head(model, shape.vocabulary) if head else TextClassifier(model)
        batches = feed.text(hashed_vocabulary(shape.vocabulary), classes)
    elif shape.image_size:
        module = ImageClassifier(make_model(builtin.name, shape, classes))
        batches = feed.arrays("pixel_values", (3, shape.image_size, shape.image_size), classes)
    else:
        module = MLP(shape.layers, shape.width, classes)
        batches = feed.arrays("features", (shape.width,), classes)
    if spec.dtype == "bfloat16":
        description += ", in bfloat16"
        for tensor in module.state_dict(keep_vars=True).values():  # As a checkpoint loads: not rotary frequencies.
            tensor.data = tensor.data.to(feed.dtype) if tensor.is_floating_point() else tensor.data
    if spec.lora:
        from workbench.engine.workloads.adapters import with_lora

        module.model, note = with_lora(module.model, spec.lora, task)
        description, notes = f"{description}, with LoRA of rank {spec.lora}", [note]
    return Workload(
        module,
        batches,
        description=description,
        task=task,
        notes=notes + feed.notes,
        warnings=feed.warnings,
        preview=feed.preview,
        late_notes=feed.left_out.notes,
    )

"""The modules that built-in models train as.

Each holds its loss as a submodule, the only place where ORT looks for sparse labels, and returns nothing else.
"""

from torch import Tensor, nn

from workbench.engine.workloads.workload import IGNORED_LABEL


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

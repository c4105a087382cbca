"""Ready-made experiments, each of which answers a common question."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from workbench.ui.forms.draft import Draft


@dataclass(frozen=True)
class Preset:
    question: str
    description: str
    draft: Draft

    def put_to(self, draft: Draft) -> Draft:
        """The model and its settings stay, and the user's own variants follow the question's."""
        asked = replace(self.draft, model=draft.model, settings=draft.settings)
        offered = [variant for preset in PRESETS for variant in preset.draft.variants]
        for variant in draft.variants:
            if variant not in offered or (variant.origin is not None and variant not in asked.variants):
                asked = asked.add(variant).select(asked.selected)
        return asked

    def is_asked_by(self, draft: Draft) -> bool:
        """Of two questions that the draft begins with, the longer one is asked."""
        begun = [preset for preset in PRESETS if preset._begins(draft)]
        return self is max(begun, key=lambda preset: len(preset.draft.variants), default=None)

    def _begins(self, draft: Draft) -> bool:
        return self.draft.variants == draft.variants[: len(self.draft.variants)]


PRESETS = (
    Preset(
        "Does ORT help?",
        "ORTModule as it ships, and the fast recipe with ORT and without.",
        Draft.of("bert-mlm", ["eager", "ort", "eager:recipe=fast", "ort:recipe=fast"]),
    ),
    Preset(
        "What does label sparsity give?",
        "ORT with and without skipping the tokens that have no label.",
        Draft.of("bert-mlm", ["eager", "ort", "ort:enable_label_sparse_optimizer=false"]),
    ),
    Preset(
        "What does recompute trade?",
        "Memory saved and time lost, by ORT and by PyTorch's gradient checkpointing.",
        Draft.of("bert-mlm", ["eager", "eager:gradient_checkpointing=true", "ort", "ort:memory_optimization_level=1"]),
    ),
    Preset(
        "ORT or torch.compile?",
        "Each backend with the fast recipe, and its cost in set-up. Needs a C++ compiler.",
        Draft.of("bert-mlm", ["eager", "eager:recipe=fast", "compile:recipe=fast", "ort:recipe=fast"]),
    ),
)


def first_draft(own_models: Iterable[str] = ()) -> Draft:
    """What a new form starts with."""
    return PRESETS[0].draft.with_model(next(iter(own_models), PRESETS[0].draft.model))

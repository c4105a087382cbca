"""Ready-made experiments, each of which answers a common question."""

from dataclasses import dataclass

from workbench.ui.forms.draft import Draft


@dataclass(frozen=True)
class Preset:
    question: str
    description: str
    draft: Draft


PRESETS = (
    Preset(
        "Does ORT help?",
        "ORTModule as it ships against plain PyTorch, on a masked language model.",
        Draft.of("bert-mlm", ["eager", "ort"]),
    ),
    Preset(
        "What does label sparsity give?",
        "ORT with and without skipping the 85% of tokens that have no label.",
        Draft.of("bert-mlm", ["eager", "ort", "ort:enable_label_sparse_optimizer=false"]),
    ),
    Preset(
        "What does recompute trade?",
        "Memory saved and time lost when activations are computed again.",
        Draft.of("bert", ["ort", "ort:memory_optimization_level=1", "ort:memory_optimization_level=2"]),
    ),
    Preset(
        "ORT or torch.compile?",
        "Both against eager, with what each costs in set-up. Needs a C++ compiler.",
        Draft.of("bert-mlm", ["eager", "compile", "ort"]),
    ),
)
"""The first is the experiment that a new form starts with."""

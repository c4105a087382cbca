"""The switches that cannot matter for a workload, so that nobody spends a run on them."""

from collections.abc import Sequence

from workbench.experiment.record import Record
from workbench.experiment.switches.recipes import REWRITES
from workbench.inputs import catalog
from workbench.results.analysis.effects import SPARSE_LABELS
from workbench.ui.forms.draft import Draft
from workbench.words import percent

_ONE_LABEL_A_SAMPLE = ("classification", "image-classification", "text-classification")
_NEEDED_OPERATORS = {
    "use_memory_efficient_gradient": ("LayerNormalization", "this model has no layer normalisation"),
    "conv_algo_search": ("Conv", "this model has no convolution"),
}


def idle_switches(draft: Draft, records: Sequence[Record] = ()) -> dict[str, str]:
    """The reason for each, in the selected variant. `records` are of the same workload, and tell more of it."""
    switches, on_cuda = draft.current.switches, draft.device.startswith("cuda")
    idle = dict.fromkeys(("enable_label_sparse_optimizer", "loss_as_submodule"), _dense_labels(draft, records))
    if on_cuda:
        idle |= dict.fromkeys(("torch_kernels", "fast_dropout", "onednn_linear"), "it works on the CPU only")
    else:
        idle["enable_embedding_sparse_optimizer"] = "ORT drops padding only on CUDA"
    if draft.value("precision") in ("fp32", "tf32") and "propagate_cast_ops_strategy" not in switches:
        idle |= dict.fromkeys(("propagate_cast_ops_level", "propagate_cast_ops_allow"), "float32 has no casts to move")
    if draft.value("grad_accum") == 1:
        idle["enable_grad_acc_optimization"] = "without gradient accumulation, the weights change after every batch"
    if draft.model in ("mlp", "resnet"):
        idle |= dict.fromkeys(("aten_sdpa_fallback", "fused_attention"), "this model has no attention")
        idle["skip_unused_tokens"] = "this model has no tokens"
    if _has_one_label_a_sample(draft):
        idle["chunked_loss"] = "this model has no label for each token"
    if not catalog.may_checkpoint(draft.model):
        idle["gradient_checkpointing"] = "this model has no layers that PyTorch can checkpoint"
    for record in records:
        for asked, measured in zip(record.experiment.variants, record.variants, strict=True):
            # Any switch may hide part of the model from the graph, or change where the loss is.
            if asked.switches or not (measured.ort and (graph := measured.graphs.get("execution"))):
                continue
            if measured.ort.has_loss_submodule:
                idle["loss_as_submodule"] = "the loss is a submodule already"
            for name, (operator, reason) in _NEEDED_OPERATORS.items():
                if not any(operator in found for found in graph.operators):
                    idle[name] = reason
    states = draft.switch_states
    if any(states[name].value for name in REWRITES) and not _has_one_label_a_sample(draft):
        del idle["loss_as_submodule"]  # It also frees these from returning the logits.
    return {name: f"Cannot matter here: {reason}." for name, reason in idle.items() if reason}


def _has_one_label_a_sample(draft: Draft) -> bool:
    return draft.model in catalog.BUILTINS and catalog.BUILTINS[draft.model].task in _ONE_LABEL_A_SAMPLE


def _dense_labels(draft: Draft, records: Sequence[Record]) -> str:
    if _has_one_label_a_sample(draft):
        return "every label of this model counts"
    for record in records:
        if record.workload and (density := record.workload.label_density or 0) >= SPARSE_LABELS:
            return f"{percent(density)} of the labels count, and label sparsity needs under {percent(SPARSE_LABELS)}"
    return ""

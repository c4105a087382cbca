"""Builds the built-in models."""

from torch import nn

from workbench.engine.workloads import heads
from workbench.engine.workloads.architectures import make_model
from workbench.engine.workloads.feed import Feed
from workbench.engine.workloads.vocabulary import hashed_vocabulary
from workbench.engine.workloads.workload import Workload
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.catalog import BUILTINS

_LANGUAGE_MODELS = {"masked-lm": heads.MaskedLM, "causal-lm": heads.CausalLM, "seq2seq": heads.Seq2SeqLM}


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
        module = head(model, shape.vocabulary) if head else heads.TextClassifier(model)
        batches = feed.text(hashed_vocabulary(shape.vocabulary), classes)
    elif shape.image_size:
        module = heads.ImageClassifier(make_model(builtin.name, shape, classes))
        batches = feed.arrays("pixel_values", (3, shape.image_size, shape.image_size), classes)
    else:
        module = heads.MLP(shape.layers, shape.width, classes)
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

"""A model with its batches and its loss."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from statistics import median
from typing import Any

from torch import Tensor, nn

from workbench.engine.workloads.batch import Batch, describe_value
from workbench.errors import InputError
from workbench.experiment.workload import Lengths, Task, WorkloadInfo
from workbench.inputs.objects.optimizer import OwnOptimizer
from workbench.words import listing

IGNORED_LABEL = -100


class Workload:
    """What a worker trains. `batches` is endless; its first `preview` batches are read now, for `info`."""

    def __init__(
        self,
        module: nn.Module,
        batches: Iterator[Batch],
        *,
        description: str,
        loss_fn: Callable[[Any, Any], Any] | None = None,
        task: Task | None = None,
        notes: Sequence[str] = (),
        warnings: Sequence[str] = (),
        optimizer: OwnOptimizer | None = None,
        preview: int = 1,
        late_notes: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        self.module = module
        self.loss_fn = loss_fn
        self.optimizer = optimizer
        self._late_notes = late_notes
        parameters = list(module.parameters())
        if any(nn.parameter.is_lazy(parameter) for parameter in parameters):
            raise InputError("The model has lazy layers with no weights yet. Call it on one batch before returning it.")
        if not any(parameter.requires_grad for parameter in parameters):
            raise InputError("The model has nothing to train: none of its parameters has requires_grad=True.")
        if not module.training:
            module.train()
        first = list(islice(batches, preview))
        self._info = WorkloadInfo(
            description=description,
            task=task,
            parameters=sum(parameter.numel() for parameter in parameters),
            trainable_parameters=sum(parameter.numel() for parameter in parameters if parameter.requires_grad),
            label_density=self._label_density(first, task),
            notes=(*notes, *_evaluating(module)),
            warnings=tuple(warnings),
            **_padding(first),
        )
        self._batches = chain(first, batches)

    def batches(self) -> Iterator[Batch]:
        """The endless stream of batches. There is one: a second call carries on where the first has got to."""
        return self._batches

    def peek(self) -> Batch:
        """The next batch, which stays the next."""
        batch = next(self._batches)
        self._batches = chain([batch], self._batches)
        return batch

    def info(self) -> WorkloadInfo:
        """Its notes count the rows that have been left out so far, so they grow as the run reads on."""
        return self._info.model_copy(update={"notes": (*self._info.notes, *self._late_notes())})

    def named(self, variable: str | None) -> "Workload":
        self._info = self._info.model_copy(update={"variable": variable})
        return self

    def parameter_groups(self, weights: list[nn.Parameter], optimizer: str, lr: float | None) -> list[Any]:
        """What to give an optimizer of this kind."""
        return self.optimizer.groups_for(weights, optimizer, lr or 0) if self.optimizer else weights

    def switches(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The switches to wrap the module with, for a variant that has these."""
        return dict(given)

    def part(self) -> nn.Module:
        """What a backend runs of the module."""
        return self.module

    def around(self, loaded: nn.Module) -> nn.Module:
        """The whole module, with `loaded` in the place of that part."""
        return loaded

    def loss(self, call: Callable[..., Any], batch: Batch) -> Tensor:
        """Run `call`, which is the module or a wrapped form of it, and return the scalar loss."""
        output = call(*batch.args, **batch.kwargs)
        if self.loss_fn is not None:
            output = self.loss_fn(output, batch.target)
        loss = _find_loss(output, batch.samples)
        if _is_one_number(loss):
            return loss.reshape(()) if loss.dim() else loss
        found = describe_value(output if loss is None else loss)
        if self.loss_fn is not None:
            raise InputError(f"loss_fn must return one number as a tensor, but its result is {found}. Take its mean.")
        raise InputError(
            f"The model returns no scalar loss: its result is {found}. Return the loss, a mapping or object with "
            "`loss`, or a tuple that starts with it or holds no other scalar; or give a loss_fn."
        )

    def _label_density(self, batches: list[Batch], task: Task | None) -> float | None:
        ignored = getattr(self.loss_fn, "ignore_index", IGNORED_LABEL)
        counted = total = 0
        for batch in batches:
            labels = batch.kwargs.get("labels") if self.loss_fn is None else batch.target
            if isinstance(labels, Tensor) and not labels.is_floating_point():
                # Nothing predicts the first token of a causal model.
                counted += int(((labels[:, 1:] if task == "causal-lm" else labels) != ignored).sum())
                total += labels.numel()
        return counted / total if total else None


def _evaluating(module: nn.Module) -> list[str]:
    """A pretrained part arrives in eval mode whether its user means that or not."""
    names = [
        f"{name}.{part}".lstrip(".")
        for name, parent in module.named_modules()
        for part, child in parent.named_children()
        if parent.training and not child.training
    ]
    return [f"Left in eval mode, as the model's code set it: {listing(names)}."] if names else []


def _find_loss(output: Any, samples: int) -> Any:
    if isinstance(output, Tensor):
        return output
    if isinstance(output, Mapping):
        return output.get("loss")
    if hasattr(output, "loss"):
        return output.loss
    if not isinstance(output, tuple | list) or not output:
        return None
    scalars = [item for item in output if _is_one_number(item) and not item.dim()]
    # In (logits, loss), the logits of a batch of one can be one number too.
    first_is_loss = _is_one_number(output[0]) and (samples > 1 or not output[0].dim())
    return scalars[0] if len(scalars) == 1 and not first_is_loss else output[0]


def _is_one_number(value: Any) -> bool:
    return isinstance(value, Tensor) and value.numel() == 1 and value.is_floating_point()


def _padding(batches: list[Batch]) -> dict[str, Any]:
    masks = [batch.kwargs.get("attention_mask") for batch in batches if batch.tokens]
    rows = [mask for mask in masks if isinstance(mask, Tensor) and mask.dim() == 2]
    if not rows:
        return {}
    lengths = [length for mask in rows for length in mask.count_nonzero(dim=1).tolist()]
    return {
        "token_lengths": Lengths(min=min(lengths), median=median(lengths), max=max(lengths)),
        "padding_share": 1 - sum(lengths) / sum(mask.numel() for mask in rows),
    }

"""One batch, in whichever form the model takes it."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from workbench.errors import InputError


@dataclass(frozen=True, eq=False)
class Batch:
    """The arguments of one call of the module, and the target where the loss is a function of its own."""

    samples: int
    tokens: int | None = None
    """Input tokens that are not padding."""
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    target: Any = None
    repeated: bool = False
    """Whether the stream has been through all of its data before."""

    @classmethod
    def of(cls, args: tuple[Any, ...], kwargs: Mapping[str, Any], target: Any = None) -> "Batch":
        named = args[0] if args and isinstance(args[0], Mapping) else kwargs
        # The first axis of the main input counts the samples.
        inputs = _tensors((named.get("input_ids"), args, kwargs, target))
        samples = next((len(tensor) for tensor in inputs if tensor.dim()), 1)
        return cls(samples, _count_tokens(named), args, kwargs, target)

    def map(self, fn: Callable[[Tensor], Tensor]) -> "Batch":
        """Apply `fn` to every tensor, however deeply nested, the target included."""
        args, kwargs, target = _map(fn, (self.args, self.kwargs, self.target))
        return replace(self, args=args, kwargs=kwargs, target=target)

    def tensors(self) -> list[Tensor]:
        """Every tensor, the inputs' first."""
        return _tensors((self.args, self.kwargs, self.target))

    def clone(self) -> "Batch":
        """A copy that shares no memory with this batch."""
        return self.map(lambda tensor: tensor.detach().clone().requires_grad_(tensor.requires_grad))


def to_batch(item: Any, *, has_target: bool) -> Batch:
    """Read one item of a workload's `batches`. A list counts as a tuple, since a DataLoader yields lists."""
    if isinstance(item, Batch):
        return item
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}
    target = None
    if has_target:
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(f"With a loss_fn, a batch must be (input, target), but one is {describe_value(item)}.")
        args, target = (item[0],), item[1]
    elif isinstance(item, Mapping) and all(isinstance(key, str) for key in item):
        kwargs = dict(item)
    elif isinstance(item, tuple | list):
        args = tuple(item)
    elif isinstance(item, Tensor):
        args = (item,)
    else:
        raise InputError(
            "A batch must be a dict of keyword arguments, a tuple of positional ones or one tensor, "
            f"but one is {describe_value(item)}."
        )
    return Batch.of(args, kwargs, target)


def describe_value(value: Any) -> str:
    """Name a value's type and size for an error message."""
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {tuple(value.shape)}"
    if isinstance(value, Mapping):
        return f"a {type(value).__name__} with the keys {list(value)[:8]}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of length {len(value)}"
    return "None" if value is None else f"of type {type(value).__name__}"


def _count_tokens(named: Mapping[str, Any]) -> int | None:
    ids, mask = named.get("input_ids"), named.get("attention_mask")
    if not isinstance(ids, Tensor):
        return None
    return int(mask.count_nonzero()) if isinstance(mask, Tensor) and mask.shape == ids.shape else ids.numel()


def _tensors(value: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    _map(note, value)
    return found


def _map(fn: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return fn(value)
    if isinstance(value, PackedSequence):  # Its batch_sizes must stay on the CPU.
        return PackedSequence(fn(value.data), value.batch_sizes, *_map(fn, tuple(value[2:])))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_map(fn, item) for item in value))
    if isinstance(value, tuple | list):
        return type(value)([_map(fn, item) for item in value])
    if isinstance(value, Mapping):
        if not hasattr(value, "__setitem__"):
            return {key: _map(fn, item) for key, item in value.items()}
        mapping: Any = copy.copy(value)
        for key, item in value.items():
            mapping[key] = _map(fn, item)
        return mapping
    if is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for member in fields(value):
            object.__setattr__(record, member.name, _map(fn, getattr(value, member.name)))
        return record
    return value

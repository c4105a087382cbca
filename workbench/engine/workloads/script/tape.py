"""Records how a loop makes its loss from the model's output, so that a worker can do the same."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

from workbench.engine.workloads.batch import Batch

Path = tuple[Any, ...]
_DIVISIONS, _PRODUCTS = ("div", "div_", "__truediv__", "__itruediv__"), ("mul", "mul_", "__mul__", "__imul__")


def tensors_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(item, (*path, key))
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from tensors_in(getattr(value, field.name), (*path, field.name))


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key] if isinstance(value, Mapping | tuple | list) else getattr(value, key)
    return value


@dataclasses.dataclass(eq=False)
class Call:
    """Of a torch function or of a module. A tensor that an earlier call made stands in `arguments` as its `Result`."""

    function: Any
    arguments: Any
    with_grad: bool
    batch: Batch | None = None
    """What a module was called with."""
    is_fed: bool = False
    """Whether an argument came from something that trains."""


@dataclasses.dataclass(frozen=True)
class Result:
    call: Any
    """A `Call` or, in a `Recipe`, its number."""
    path: Path
    requires_grad: bool = False
    width: int = dataclasses.field(default=0, compare=False)


@dataclasses.dataclass(frozen=True)
class _Slot:
    """In a `Recipe`: one of the loss's own `parts`, or one of the tensors that come with the batch."""

    is_part: bool
    index: int


class NotTakenError(Exception):
    """Says what keeps a loss from being computed again."""


class Tape:
    """It holds no tensor that has a graph, so a forward pass that no backward pass follows is freed as usual."""

    def __init__(self) -> None:
        self.results = WeakIdKeyDictionary()
        self.last: Call | None = None

    def record(self, function: Any, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        tensors = [tensor for _, tensor in tensors_in((args, kwargs))]
        is_module, with_grad = isinstance(function, nn.Module), torch.is_grad_enabled()
        follows = any(tensor in self.results for tensor in tensors)
        if not follows and not (with_grad and (is_module or any(tensor.requires_grad for tensor in tensors))):
            return run()
        self.last = call = Call(function, tree_map(self._noted, (args, kwargs)), with_grad)
        if is_module:
            call.batch = Batch.of(args, kwargs).clone()
            call.is_fed = any(tensor.grad_fn is not None for tensor in tensors)
        output = run()
        made = args[0] if getattr(function, "__name__", "") == "__setitem__" else output
        if follows or any(tensor.requires_grad for _, tensor in tensors_in(made)):
            for path, tensor in tensors_in(made):
                is_move = getattr(function, "__name__", "") in ("to", "cuda", "cpu") and tensor.dtype == args[0].dtype
                if is_move and args[0] in self.results:  # A worker has everything on one device.
                    self.results[tensor] = self.results[args[0]]
                elif not isinstance(tensor, nn.Parameter):
                    self.results[tensor] = Result(call, path, tensor.requires_grad, (0, *tensor.shape[1:])[-1])
        return output

    def _noted(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or isinstance(value, nn.Parameter):
            return value
        result = self.results.get(value)
        if value.grad_fn is not None and not (result and result.requires_grad):
            return NotTakenError("it passes through a custom autograd Function")
        return result or value.detach().clone()


def calls_behind(loss: Result, model: nn.Module | None = None) -> list[Call]:
    """In an order in which they can run, and not beyond a call of `model`."""
    ordered: dict[Call, None] = {}
    pending = [loss.call]
    while pending:
        call = pending[-1]
        leaves = [] if call.function is model else tree_leaves(call.arguments)
        if waiting := [leaf.call for leaf in leaves if isinstance(leaf, Result) and leaf.call not in ordered]:
            pending += waiting
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def undivided(loss: Result, count: int) -> Result:
    """A loop divides each batch's loss by the number of batches in a step. So does a worker."""
    name, (args, kwargs) = getattr(loss.call.function, "__name__", ""), loss.call.arguments
    if len(args) == 2 and not kwargs and isinstance(args[0], Result) and isinstance(args[1], int | float):
        is_share = (name in _DIVISIONS and args[1] == count) or (name in _PRODUCTS and args[1] == 1 / count)
        return args[0] if is_share else loss
    return loss


class Recipe:
    """The calls from the model's output to one batch's loss. It is no dataclass, so a `Batch` leaves it alone."""

    def __init__(self, steps: list[tuple[Any, Any, bool]], loss: Result, widths: set[int]) -> None:
        self.steps, self.loss = steps, loss
        numbers = {leaf for _, arguments, _ in steps for leaf in tree_leaves(arguments) if type(leaf) is int}
        self.may_fix_sizes = any(number > 2 for number in numbers - widths)
        """Whether it holds a number that may be this batch's size or length."""

    def is_like(self, other: "Recipe") -> bool:
        return (self.steps, self.loss) == (other.steps, other.loss)


class OutsideLoss(nn.Module):
    """A `loss_fn` whose target is a `Recipe` with its tensors. It holds the modules and weights that they use."""

    def __init__(self) -> None:
        super().__init__()
        self.parts = nn.ParameterList()

    def target(self, loss: Result, model: nn.Module) -> tuple[Recipe, list[Tensor]]:
        calls = sorted(calls_behind(loss, model), key=lambda call: call.function is not model)
        if (count := sum(call.function is model for call in calls)) != 1:
            raise NotTakenError(f"it needs {count} calls of the model")
        given: list[Tensor] = []
        widths: set[int] = set()

        def placed(value: Any) -> Any:
            if isinstance(value, NotTakenError):
                raise value
            if isinstance(value, Result):
                widths.add(value.width)
                return Result(calls.index(value.call), value.path)
            if isinstance(value, nn.Module | nn.Parameter):
                if not any(part is value for part in self.parts):
                    self.parts.append(value)
                return _Slot(True, next(index for index, part in enumerate(self.parts) if part is value))
            if isinstance(value, Tensor):
                given.append(value)
                return _Slot(False, len(given) - 1)
            return value

        steps = [(placed(call.function), tree_map(placed, call.arguments), call.with_grad) for call in calls[1:]]
        return Recipe(steps, placed(loss), widths), given

    def forward(self, output: Any, target: tuple[Recipe, list[Tensor]]) -> Tensor:
        (recipe, given), results = target, [output]

        def found(value: Any) -> Any:
            if isinstance(value, Result):
                return at(results[value.call], value.path)
            if isinstance(value, _Slot):  # A loop may add its losses up in place, and the batch comes again.
                return self.parts[value.index] if value.is_part else given[value.index].clone()
            return value

        for function, arguments, with_grad in recipe.steps:
            args, kwargs = tree_map(found, arguments)
            with torch.set_grad_enabled(with_grad and torch.is_grad_enabled()):
                made = found(function)(*args, **kwargs)
            results.append(args[0] if made is None else made)
        return found(recipe.loss)


def mean_square(output: Any, _: object) -> Tensor:
    """Stands in for a loss that cannot be taken, and gives every weight a gradient."""
    squares = [each.float().square().mean() for _, each in tensors_in(output) if each.is_floating_point()]
    return torch.stack(squares).sum()

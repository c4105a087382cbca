"""PyTorch's own test samples, of operators (OpInfo) and of modules (ModuleInfo), each as a model with two batches."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations, common_modules
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

# It would hide that an operator draws random numbers, which no two runtimes draw alike.
common_methods_invocations.wrapper_set_seed = lambda operator, *args, **kwargs: operator(*args, **kwargs)


class Call(torch.nn.Module):
    """Calls a function or a module with the sample's arguments. Each tensor among them is an input of the model."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, finish: Any = None) -> None:
        super().__init__()
        self.function, self.finish = function, finish
        leaves, self.structure = tree_flatten((list(args), kwargs), is_leaf=lambda item: isinstance(item, torch.Size))
        self.places = [index for index, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        self.others = [None if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        self.inputs = [leaves[index].detach().requires_grad_(leaves[index].requires_grad) for index in self.places]

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        leaves = list(self.others)
        for index, tensor in zip(self.places, tensors, strict=True):
            leaves[index] = tensor
        args, kwargs = tree_unflatten(leaves, self.structure)
        result = self.function(*args, **kwargs)
        outputs = filter(torch.is_tensor, tree_leaves(self.finish(result) if self.finish else result))
        outputs = [item if item.layout == torch.strided else item.to_dense() for item in outputs]
        return [torch.view_as_real(item.resolve_conj()) if item.is_complex() else item for item in outputs]


@dataclass(frozen=True)
class Case:
    """One sample, with what eager mode makes of it."""

    index: int
    model: Call
    expected: list[torch.Tensor]


def train(model: torch.nn.Module, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """Return the outputs, gradients and buffers of two steps. The second has other values than the trace saw."""
    seen = []
    for factor in (1, 0.9):
        batch = [(item.detach() * factor).requires_grad_() if item.requires_grad else item.clone() for item in inputs]
        outputs, generator = model(*batch), torch.Generator().manual_seed(0)
        weights = [torch.rand(item.shape, generator=generator) + 0.5 for item in outputs]
        loss = sum((item * weight).sum() for item, weight in zip(outputs, weights, strict=True) if item.requires_grad)
        trained = [item for item in (*batch, *model.parameters()) if item.requires_grad]
        gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
        seen += [item.detach().to_dense().clone() for item in (*outputs, *gradients, *batch, *model.buffers())]
    return seen


def cases(name: str, count: int) -> list[Case]:
    """Return up to `count` samples, evenly spread. Pass over those that are random, or that eager cannot train."""
    torch.manual_seed(0)
    makers = list(SUBJECTS[name]())
    spread = [(2 * step + 1) * len(makers) // (2 * count) for step in range(count)] if makers else []
    found: dict[int, Case] = {}
    for start in spread:
        for index in (index for index in range(start, len(makers)) if index not in found):
            if case := _usable(index, makers[index]):
                found[index] = case
                break
    return list(found.values())


def _usable(index: int, make: Callable[[], Call]) -> Case | None:
    try:
        torch.manual_seed(index)
        model = make()
        if any(map(torch.nn.parameter.is_lazy, model.parameters())):
            model(*model.inputs)
        state = torch.get_rng_state()
        expected = train(copy.deepcopy(model), model.inputs)
    except Exception:
        return None
    return Case(index, model, expected) if torch.equal(state, torch.get_rng_state()) else None


def _of_operator(info: Any) -> Iterator[Callable[[], Call]]:
    def operator(*args: Any, **kwargs: Any) -> Any:  # some of the operators themselves cannot be copied
        return function(*args, **kwargs)

    function = info.get_op()
    for sample in info.sample_inputs("cpu", torch.float32, requires_grad=True):
        yield partial(Call, operator, (sample.input, *sample.args), sample.kwargs, sample.output_process_fn_grad)


def _of_module(info: Any) -> Iterator[Callable[[], Call]]:
    def make(constructor: Any, forward: Any) -> Call:
        return Call(info.module_cls(*constructor.args, **constructor.kwargs), forward.args, forward.kwargs)

    for sample in info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=True, training=True):
        if sample.forward_input is not None:
            yield partial(make, sample.constructor_input, sample.forward_input)


OPERATORS = {
    info.full_name: partial(_of_operator, info)
    for info in common_methods_invocations.op_db
    if info.supports_autograd and torch.float32 in info.supported_dtypes("cpu") & info.supported_backward_dtypes("cpu")
}
MODULES = {info.name: partial(_of_module, info) for info in common_modules.module_db}
SUBJECTS = OPERATORS | MODULES

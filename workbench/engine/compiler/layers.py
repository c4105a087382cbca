"""Lets Dynamo capture those of torch's own layers that it would pass over, though they hold the arithmetic."""

import types
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.nn.modules import conv, rnn

from workbench.engine.compiler import AROUND_CAPTURE
from workbench.engine.overlays import Overlay, replaced

_WITH_ARITHMETIC = (
    *(nn.Linear, conv._ConvNd, nn.Sequential, nn.RNNBase, nn.RNNCellBase),
    *(nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerDecoderLayer),
)


def own_copy(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Dynamo keeps its graphs, its limit on them, and the sizes that it has seen change, by a function's code."""
    return types.FunctionType(function.__code__.replace(co_name=name), function.__globals__)


def _call_layer(layer: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return layer._call_impl(*args, **kwargs)


def _recurrent(name: str) -> Callable[..., Any]:
    """Dynamo would work out the result's shape one time step at a time, and so need a graph for each length."""

    def run(x: Tensor, *args: Any) -> Any:
        is_packed = isinstance(args[0], Tensor) and not args[0].is_floating_point()
        if not isinstance(x, FakeTensor):
            function = getattr(torch, name)
            return _by_parts(function, x, *args) if torch.jit.is_tracing() and not is_packed else function(x, *args)
        state, weights, _, _, _, _, bidirectional, *batch_first = args[is_packed:]
        zero = sum((tensor.sum() for tensor in (x, *weights)), x.new_zeros(()))  # with a gradient if they have one
        states = [part + zero for part in (state if name == "lstm" else [state])]
        steps = x.transpose(0, 1) if any(batch_first) else x
        output = x.new_zeros(*steps.shape[:-1], states[0].shape[-1] * (1 + bidirectional)) + states[0].sum()
        return output.transpose(0, 1) if any(batch_first) else output, *states

    run.__name__ = run.__qualname__ = name
    return torch.compiler.allow_in_graph(run)


def _by_parts(function: Any, x: Tensor, state: Any, weights: list[Tensor], *settings: Any) -> tuple[Tensor, ...]:
    """ORT trains a recurrent layer only forwards in time and without dropout, so build the others from that."""
    has_bias, layers, dropout, training, bidirectional, batch_first = settings
    if not bidirectional and not (dropout and training):
        return tuple(function(x, state, weights, *settings))
    x, directions, finals = x.transpose(0, 1) if batch_first else x, 1 + bidirectional, []
    each = len(weights) // (layers * directions)
    for layer in range(layers):
        x, outputs = nn.functional.dropout(x, dropout, training) if layer and dropout else x, []
        for backwards in range(directions):
            at = layer * directions + backwards
            first = state[at : at + 1] if isinstance(state, Tensor) else [part[at : at + 1] for part in state]
            own = weights[at * each : (at + 1) * each]
            output, *final = function(
                x.flip(0) if backwards else x, first, own, has_bias, 1, 0.0, training, False, False
            )
            outputs.append(output.flip(0) if backwards else output)
            finals.append(final)
        x = torch.cat(outputs, 2)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))


_FUNCTIONS = Overlay(torch._VF, **{name: _recurrent(name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")})


def _asks_for_gradient(hook: Any) -> bool:
    library = getattr(hook, "__module__", "").partition(".")[0]
    return library in ("transformers", "peft") and getattr(hook, "__name__", "").startswith("make_inputs_require_grad")


@cache
def _adding_zeros(width: int, dtype: torch.dtype, device: torch.device) -> Callable[..., Tensor]:
    zeros = torch.zeros(width, dtype=dtype, device=device, requires_grad=True)
    return lambda _module, _args, output: output if output.requires_grad else output + zeros


def _with_traceable_hooks(embedding: nn.Embedding) -> AbstractContextManager[None]:
    """For checkpointing, these libraries call `requires_grad_` on a frozen embedding's result.

    Dynamo would trace the whole model, then end its graph at that call, and trace it twice more. Adding zeros that
    have a gradient does the same for the layers after it. DPO adds one more such hook in every step.
    """
    if not (keys := [key for key, hook in embedding._forward_hooks.items() if _asks_for_gradient(hook)]):
        return nullcontext()
    hooks = OrderedDict(embedding._forward_hooks)
    for key in keys[1:]:
        del hooks[key]
    hooks[keys[0]] = _adding_zeros(embedding.embedding_dim, embedding.weight.dtype, embedding.weight.device)
    return replaced(embedding, "_forward_hooks", hooks)


class Layers:
    """Dynamo starts no graph in torch's own code. So a layer that a loop with a branch calls would stay in PyTorch."""

    def __init__(self, module: nn.Module, tag: str) -> None:
        self._embeddings = [part for part in module.modules() if isinstance(part, nn.Embedding)]
        self._calls = {kind: own_copy(_call_layer, f"call_{kind.__name__}_{tag}") for kind in _WITH_ARITHMETIC}

    @contextmanager
    def capturable(self, alone_too: bool) -> Iterator[None]:
        """`alone_too` slows the call a little, and is of no use where one graph holds the whole model."""
        with ExitStack() as stack:
            stack.enter_context(replaced(rnn, "_VF", _FUNCTIONS))
            for surrounding in AROUND_CAPTURE:
                stack.enter_context(surrounding())
            for embedding in self._embeddings if torch.is_grad_enabled() else ():
                stack.enter_context(_with_traceable_hooks(embedding))
            for kind, call in self._calls.items() if alone_too else ():
                stack.enter_context(replaced(kind, "_compiled_call_impl", call))
            yield

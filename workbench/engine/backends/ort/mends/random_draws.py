"""Lets PyTorch draw all noise but dropout, so that a graph gets the very numbers that eager would.

Upstream faults: ORT's random operators have generators of their own, which start again with each session and which
`torch.manual_seed` does not reach. `bernoulli` gives 1 with probability 1 - p, two draws from one `p` are merged, and
`randint` never gives a negative lower bound.

Each draw becomes a call that waits for the one before it (`calls.export`), and the model's first result waits for the
last. So they run in forward, in the model's order, even those that nothing reads: these move the generator on too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import utils
from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort.context import Setup, current_setup
from workbench.engine.backends.ort.functions import calls
from workbench.engine.backends.ort.functions.custom_functions import plain_apply, trace_paused
from workbench.engine.backends.ort.functions.operators import draws
from workbench.engine.overlays import Overlay, replaced
from workbench.experiment.observations import Mend

_tracer: Any = torch._C  # Its stubs lack the functions that link a tensor to its traced value.
_WITHOUT_BLOCKS = ("aten::", "prim::Constant", "prim::List", "prim::NumToTensor", "prim::TracedAttr")
"""Asking a node for its blocks is slow."""
_MEND = Mend(
    name="random_draws",
    text="Stock ORTModule draws noise with generators of its own, which ignore torch.manual_seed and start again with "
    "each graph, and it inverts the rate of bernoulli.",
)


class _AfterDraws(torch.autograd.Function):
    """Keeps the draws in the trace, and `result` from being ready before them."""

    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, *drawn: torch.Tensor) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def symbolic(g: Any, result: Any, *drawn: Any) -> Any:
        setup = current_setup()
        assert setup is not None
        return calls.after_draws(g, setup, result)


@contextmanager
def keeping_draws(setup: Setup) -> Iterator[None]:
    """Within the trace, tie every draw to the model's first result."""

    def tie(module: Any, args: Any, output: Any) -> None:
        results = [leaf for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor)]
        if not torch.jit.is_tracing() or not results:
            return
        nodes = list(_nodes(_tracer._get_tracing_state().graph()))
        values = [node.outputsAt(0) for node in filter(draws, nodes)]
        if any(value.uses() for value in values):
            setup.add_mend(_MEND)
        values += [node.output().uses()[0].user.outputsAt(0) for node in filter(_is_drawing_function, nodes)]
        with trace_paused():
            drawn = [torch.zeros(()) for _ in values]
        for tensor, value in zip(drawn, values, strict=True):
            _tracer._set_value_trace(tensor, value)
        if drawn:
            tied = plain_apply(_AfterDraws, results[0], *drawn)
            _tracer._set_value_trace(results[0], _tracer._get_value_trace(tied))

    def remove_changes(graph: Any, module: Any) -> None:
        """The exporter's own stand-in for `normal_` asks for the device and pinning, which no graph can."""
        for node in graph.findAllNodes("aten::normal_"):
            pure = graph.create("aten::normal_functional", list(node.inputs())).insertBefore(node)
            node.output().replaceAllUsesWith(pure.output().setType(node.output().type()))
            node.destroy()
        passes._jit_pass_onnx_remove_inplace_ops_for_onnx(graph, module)

    passes = utils._C
    patched = Overlay(passes, _jit_pass_onnx_remove_inplace_ops_for_onnx=remove_changes)
    with setup.module.register_forward_hook(tie), replaced(utils, "_C", patched), calls.taking_turns(setup):
        yield


def only_keeps(node: Any) -> bool:
    """Whether this traced node is the tie, which reads no draw."""
    return bool(node.kind() == "prim::PythonOp" and node.pyname() == _AfterDraws.__name__)


def _nodes(block: Any) -> Iterator[Any]:
    """Until the trace ends, each submodule's operators are in a block of their own."""
    for node in block.nodes():
        yield node
        for inner in () if node.kind().startswith(_WITHOUT_BLOCKS) else node.blocks():
            yield from _nodes(inner)


def _is_drawing_function(node: Any) -> bool:
    return node.kind() == "prim::PythonOp" and any(
        isinstance(item, calls.Call) and item.draws for item in node.scalar_args()
    )

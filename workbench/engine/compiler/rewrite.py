"""One captured graph after the passes: checked once against the original, and given its token sets in each call."""

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node
from torch.utils._python_dispatch import _disable_current_modes

from workbench.engine.compiler import effects
from workbench.engine.compiler.flops import FlopCount
from workbench.engine.compiler.graph import copied, form, inputs_of, name_of, read_sizes, symbols_of
from workbench.engine.compiler.passes import cpu_kernels, token_sets
from workbench.engine.compiler.passes.codegen import to_module
from workbench.engine.compiler.passes.needs import Plan
from workbench.engine.compiler.passes.unused_tokens import skip_unused_tokens
from workbench.engine.compiler.unread_padding import Grids, UnreadPadding, reads_without_gradient
from workbench.engine.parity.calls import Call, off_by
from workbench.engine.parity.reference import Reference, coarse_eps
from workbench.experiment.switches.recipes import REWRITES
from workbench.experiment.tolerance import excess

OUT_OF_MEMORY = re.compile(r"out of memory|failed to allocate|bad_alloc|can't allocate memory", re.IGNORECASE)
_KERNELS = {"fast_dropout": cpu_kernels.use_fast_dropout, "onednn_linear": cpu_kernels.use_onednn}
PASSES = (*REWRITES, *_KERNELS)


class Rewrite:
    def __init__(self, graph: Graph, switches: Mapping[str, Any], is_whole: bool = True) -> None:
        """`is_whole` says that the graph is all of the model."""
        self.original = self.graph = graph
        self.applied: list[str] = []
        """The switches that changed the graph."""
        self.fault = ""
        """Why the passes were undone, as a clause."""
        self.reads_without_gradient = False
        """If so, no gradient shows whether it needs the padding of the graphs before it. `check` finds out."""
        self._flops = 0, 0
        self._inputs: list[token_sets.Input] = []
        self._padding: UnreadPadding | None = None
        if any(switches.get(name) for name in REWRITES):
            self._skip_tokens(Plan(graph, switches, is_whole))
        for name, use in _KERNELS.items():
            if switches.get(name):
                self.graph = copied(graph) if self.graph is graph else self.graph
                self.applied += [name] * use(self.graph)

    def _skip_tokens(self, plan: Plan) -> None:
        if not (plan.reads or plan.fused):
            return
        in_heads = {node for loss, head in plan.heads.items() for node in (loss, *head.nodes)}
        changed = plan.reads.keys() - in_heads or (plan.heads and plan.skips), plan.fused, plan.heads
        self.applied += [name for name, nodes in zip(REWRITES, changed, strict=True) if nodes]
        self.graph = skip_unused_tokens(plan)
        added = [node for node in inputs_of(self.graph) if "input" in node.meta]
        self._inputs, self._device = [node.meta["input"] for node in added], form(added[0]).device
        self._sources = token_sets.read_by(self._inputs, Node)
        self._find_sources = to_module(token_sets.graph_for(plan.graph, self._sources), torch.is_grad_enabled())
        self._symbols = symbols_of(plan.graph)
        self._padding = UnreadPadding(plan) if plan.unpadded else None

    def run(self, graph: Callable[..., Any], args: Sequence[Any], may_skip_padding: bool = False) -> Any:
        """Call a runnable form of `self.graph` on the original's inputs."""
        if not self._inputs:
            return graph(*args)
        batch = self._batch(args)
        if self._padding:
            self._padding.decide(may_skip_padding)
        outputs = graph(*args, *batch.inputs(self._inputs, self._device))
        if self._padding and may_skip_padding:
            self._padding.watch(batch, outputs)
        return outputs

    def note_arguments(self, grids: Grids) -> None:
        if self._padding:
            self._padding.note_arguments(grids)

    def flops(self) -> tuple[int, int]:
        """The arithmetic of the first batch's forward pass, as written and as it is run."""
        is_waiting = self._padding and not self._padding.source.trusted
        return (self._flops[0],) * 2 if is_waiting or self.fault else self._flops

    def check(self, args: Sequence[Any]) -> None:
        """Undo the passes unless they keep the results and gradients. Leaves no trace on the inputs."""
        self.reads_without_gradient = reads_without_gradient(self.original, args)
        if not self.applied:
            return
        with _disable_current_modes():
            try:
                self.fault = self._difference(args)
            except RuntimeError as error:
                if not OUT_OF_MEMORY.search(str(error)):  # The model may fit only because of the passes.
                    raise
        if self.fault:
            self.graph, self.applied, self._inputs, self._padding = self.original, [], [], None
        release_memory()

    def _batch(self, args: Sequence[Any]) -> token_sets.Batch:
        values = {
            node: tensor.detach() for node, tensor in zip(self._sources, self._find_sources.forward(*args), strict=True)
        }
        return token_sets.Batch(values, read_sizes(self._symbols, args))

    def _difference(self, args: Sequence[Any]) -> str:
        nodes, grad_enabled = inputs_of(self.original), torch.is_grad_enabled()
        written = {form(each).storage for node in self.original.nodes for each in effects.changed_by(node)}
        # Weights on the same memory, without the hooks and gradients of the real ones.
        weights = {
            str(at): item.detach().requires_grad_(item.requires_grad)
            for at, item in enumerate(args)
            if isinstance(item, nn.Parameter)
        }
        others = [None if str(at) in weights else item for at, item in enumerate(args)]
        tensors = [form(node) for node in self.original.nodes if form(node).dtype]
        gpus = list({each.device for each in tensors if each.device and each.device.type == "cuda"})
        batch, flops = self._batch(args) if self._inputs else None, []

        def call(module: nn.Module, added: Sequence[Tensor] = (), roots: Any = None) -> Call:
            def run(*copies: Any) -> Any:
                given = (weights.get(str(at), item) for at, item in enumerate(copies))
                given = (
                    x.clone() if form(node).storage in written else x for node, x in zip(nodes, given, strict=True)
                )
                with FlopCount() as count, torch.set_grad_enabled(grad_enabled):  # A graph may end in another mode.
                    outputs = module.forward(*given, *added)
                flops.append(count.total)
                return self._padding.blanked(batch, outputs) if self._padding and batch else outputs

            with torch.random.fork_rng(gpus):
                return Call(run, others, {}, weights, roots)

        original = to_module(_without_dropout(self.original), grad_enabled)
        expected = call(original)
        try:
            if self._padding:
                self._padding.source.trusted = True
            added = batch.inputs(self._inputs, self._device) if batch else []
            actual = call(to_module(_without_dropout(self.graph), grad_enabled), added, expected.roots)
        except Exception as error:  # A pass may be wrong in any way.
            if OUT_OF_MEMORY.search(str(error)):
                raise
            return f"it fails ({type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]})"
        self._flops = flops[0], flops[1]
        reference = Reference(
            coarse_eps((each.dtype for each in tensors), map(name_of, self.original.nodes) if gpus else ())
        )
        for value in excess(reference.gaps(actual.outcome, expected.outcome, lambda: call(original).outcome)):
            return f"its {'gradient' if value.kind == 'gradient' else 'result'} differs from PyTorch's{off_by(value)}"
        return ""


def release_memory() -> None:
    """A check runs the model in plain PyTorch, which leaves as much free memory with malloc as eager training keeps."""
    ctypes.CDLL(None).malloc_trim(0)
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def _without_dropout(graph: Graph) -> Graph:
    graph = copied(graph)
    for node in filter(effects.drops, graph.nodes):
        node.args, node.kwargs = effects.without_dropout(node, node.args, node.kwargs)
    return graph

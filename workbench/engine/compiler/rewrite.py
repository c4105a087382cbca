"""One captured graph after the passes: checked once against the original, and given its token sets in each call."""

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node
from torch.utils._python_dispatch import _disable_current_modes

from workbench.engine.compiler import effects
from workbench.engine.compiler.flops import FlopCount
from workbench.engine.compiler.graph import copied, form, inputs_of, name_of, output_of, read_sizes, symbols_of
from workbench.engine.compiler.passes import cpu_kernels, token_sets
from workbench.engine.compiler.passes.codegen import to_module
from workbench.engine.compiler.passes.needs import Plan
from workbench.engine.compiler.passes.unused_tokens import skip_unused_tokens
from workbench.engine.parity.calls import Call, off_by
from workbench.engine.parity.reference import Reference, coarse_eps
from workbench.experiment.switches.recipes import REWRITES
from workbench.experiment.tolerance import excess

OUT_OF_MEMORY = re.compile(r"out of memory|failed to allocate|bad_alloc|can't allocate memory", re.IGNORECASE)
_KERNELS = {"fast_dropout": cpu_kernels.use_fast_dropout, "onednn_linear": cpu_kernels.use_onednn}
PASSES = (*REWRITES, *_KERNELS)
_READ_PADDING = (
    "The loss of this batch depends on padded positions, which no earlier one did, so they were not computed. "
    "Mask their labels, or add the switch skip_unused_tokens=false."
)


class Rewrite:
    def __init__(self, graph: Graph, switches: Mapping[str, Any], is_whole: bool = True) -> None:
        """`is_whole` says that the graph is all of the model."""
        self.original = self.graph = graph
        self.applied: list[str] = []
        """The switches that changed the graph."""
        self.fault = ""
        """Why the passes were undone, as a clause."""
        self._flops = 0, 0
        self._inputs: list[token_sets.Input] = []
        self._padding: _Padding | None = None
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
        self._padding = _Padding(plan) if plan.unpadded else None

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

    def note_labels(self, labels: object) -> None:
        if self._padding:
            self._padding.source.labels = labels

    def flops(self) -> tuple[int, int]:
        """The arithmetic of the first batch's forward pass, as written and as it is run."""
        is_waiting = self._padding and not self._padding.source.trusted
        return (self._flops[0],) * 2 if is_waiting or self.fault else self._flops

    def check(self, args: Sequence[Any]) -> None:
        """Undo the passes unless they keep the results and gradients. Leaves no trace on the inputs."""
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
                with FlopCount() as count:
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


class _Padding:
    """Lets a graph skip padding where the loss is computed after its end, by code that no pass can read.

    It goes by the gradients that come back. Padding is skipped once they have been zero there and never anything else,
    and from then on it is an error if they are not.
    """

    def __init__(self, plan: Plan) -> None:
        returned: Any = output_of(plan.graph).args[0]
        self._axes = {
            at: 2 if len(form(node).shape) == 4 else 1 for at, node in enumerate(returned) if node in plan.unpadded
        }
        self.source: Any = next(iter(next(iter(plan.unpadded.values())).rows))
        self._seen: list[Tensor] = []
        self._was_unread = self._was_read = False

    def decide(self, may_skip: bool) -> None:
        for had_padding, was_read in torch.stack(self._seen).tolist() if self._seen else ():
            self._was_unread, self._was_read = self._was_unread or had_padding, self._was_read or was_read
        self._seen.clear()
        self.source.trusted = may_skip and self._was_unread and not self._was_read

    def watch(self, batch: token_sets.Batch, outputs: Sequence[Tensor]) -> None:
        for at, axis in () if self._was_read else self._axes.items():
            if node := outputs[at].grad_fn:  # ORT refuses a hook on a tensor that its own graph goes on from.
                padding = ~self.source.if_trusted(batch)
                node.register_prehook(partial(self._note, padding, axis, self.source.trusted, outputs[at].output_nr))

    def blanked(self, batch: token_sets.Batch, outputs: Sequence[Any]) -> list[Any]:
        padding, found = ~self.source.if_trusted(batch), list(outputs)
        for at, axis in self._axes.items():
            rows = found[at].movedim(axis, 1)
            found[at] = rows.masked_fill(padding[(..., *[None] * (rows.dim() - 2))], 0)
        return found

    def _note(self, padding: Tensor, axis: int, was_skipped: bool, at: int, gradients: Sequence[Any]) -> None:
        if (gradient := gradients[at]) is None:
            return
        sizes = gradient.detach().movedim(axis, 1).flatten(2).abs().amax(2)
        # A step that overflows, or has no labels, sends NaN everywhere. One without any gradient shows nothing.
        is_read = sizes.isfinite() & (sizes > 0)
        if was_skipped:
            torch._assert_async(~(is_read & padding).any(), _READ_PADDING)
        else:
            self._seen.append(torch.stack([padding.any() & is_read.any(), (is_read & padding).any()]))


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

"""Upstream fault: padding elimination zeroes the padded positions, also in a model whose result depends on them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from onnxruntime.training.ortmodule._graph_transition_manager import GraphTransitionManager

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.label_sparsity import SPARSE_BELOW
from workbench.engine.overlays import replaced
from workbench.engine.parity.state import Snapshot
from workbench.experiment.observations import Mend

_HOOK = "_add_check_embedding_sparsity_hook"
_MEND = Mend(
    name="padding_elimination",
    text="Stock ORTModule would drop the padding, on which this model's results depend, so it was kept. If those are "
    "only logits that go unused, loss_as_submodule=true leaves them out.",
)


@contextmanager
def only_where_harmless(setup: Setup, flattened: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Iterator[None]:
    """Within the export, withdraw ORT's hooks, which mark the padding, unless the model ignores it."""
    add_hooks = getattr(GraphTransitionManager, _HOOK)

    def add_if_harmless(*args: Any) -> Any:
        if not (handles := add_hooks(*args)):
            return handles
        for handle in handles:
            handle.remove()
        if _ignores_padding(flattened, inputs):
            return add_hooks(*args)
        setup.add_mend(_MEND)
        return []

    with replaced(GraphTransitionManager, _HOOK, staticmethod(add_if_harmless)):
        yield


def _ignores_padding(flattened: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> bool:
    """Run the batch twice in PyTorch, the second time with other embeddings for its padding."""

    def disturb(embedding: Any, args: tuple[Any, ...], output: torch.Tensor) -> torch.Tensor:
        if not args or 1 - float((padded := args[0] == embedding.padding_idx).float().mean()) >= SPARSE_BELOW:
            return output
        noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
        return torch.where(padded[..., None], noise.to(output), output)

    def run() -> list[torch.Tensor]:
        with Snapshot(flattened), torch.no_grad():
            return flattened(*(tensor.clone() for tensor in inputs))

    plain = run()
    with ExitStack() as hooks:
        for module in flattened.modules():
            if isinstance(module, torch.nn.Embedding) and module.padding_idx is not None:
                hooks.enter_context(module.register_forward_hook(disturb))
        disturbed = run()
    # Logits count too, even beside a loss: nothing says what the caller does with those of padded positions.
    pairs = zip(plain, disturbed, strict=True)
    return all(torch.allclose(first, second, rtol=1e-5, atol=1e-6, equal_nan=True) for first, second in pairs)

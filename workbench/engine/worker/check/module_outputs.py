"""Makes a model return the output of each of its modules, to find the first that differs between two backends."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from workbench.engine.parity.dropout import DropoutOff
from workbench.engine.parity.outcome import Sketch, sketches
from workbench.engine.worker.training import Training
from workbench.engine.workloads import Batch


class Taps:
    """Create it before the model is traced. The model has no loss afterwards."""

    def __init__(self, training: Training) -> None:
        self._training, model = training, training.module
        outputs: dict[str, Tensor] = {}

        def keep(name: str, module: nn.Module, inputs: Any, output: Any) -> Any:
            tensors = [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor) and leaf.is_floating_point()]
            if tensors and name not in outputs:
                outputs[name] = tensors[0].clone()  # The next layer may change it in place.
            return None if name else dict(outputs)

        def receive(returned: dict[str, Tensor], target: Any) -> Tensor:
            self._returned = sketches(returned)
            return torch.zeros(())

        model.register_forward_pre_hook(lambda *_: outputs.clear())
        for name, module in model.named_modules():
            module.register_forward_hook(partial(keep, name))
        training.workload.loss_fn = receive

    def sketched(self, batches: list[Batch]) -> dict[str, Sketch]:
        """In the order in which the modules first finish."""
        with DropoutOff(self._training.parts):
            self._training.forward(batches[0].clone())
        return self._returned

"""Makes a model return the output of each of its modules, to find the first that differs between two backends."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from workbench.engine.worker.checking.stepper import Start, Stepper

SAMPLES = 1024


class Outputs:
    """Create it before the model is traced. The model has no loss afterwards."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper, model = stepper, stepper.module
        outputs: dict[str, Tensor] = {}

        def keep(name: str, module: nn.Module, inputs: Any, output: Any) -> Any:
            tensors = [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor) and leaf.is_floating_point()]
            if tensors and name not in outputs:
                outputs[name] = tensors[0].clone()  # The next layer may change it in place.
            return None if name else dict(outputs)

        def receive(returned: dict[str, Tensor], target: Any) -> Tensor:
            self._returned = returned
            return torch.zeros(())

        model.register_forward_pre_hook(lambda *_: outputs.clear())
        for name, module in model.named_modules():
            module.register_forward_hook(partial(keep, name))
        stepper.workload.loss_fn = receive

    def sample(self, start: Start) -> dict[str, list[float]]:
        """For each module, in the order in which they first finish: its output's norm, then some of the entries."""
        self._stepper.go_to(start)
        self._stepper.run(backward=False)
        return {name: _sample(output) for name, output in self._returned.items()}


def _sample(output: Tensor) -> list[float]:
    values = output.detach().flatten().cpu().double().nan_to_num(torch.nan, 0, 0)
    chosen = torch.randint(max(len(values), 1), (SAMPLES,), generator=torch.Generator().manual_seed(0))
    return [float(values.norm()), *(values if len(values) <= SAMPLES else values[chosen]).tolist()]

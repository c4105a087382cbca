"""What the ideas of `recipe=fast` give without ORT: its rewritten graph and its kernels, run by PyTorch's autograd."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from statistics import median
from typing import Any

import torch
from torch import Tensor, fx

from workbench.engine import workloads
from workbench.engine.backends import ort
from workbench.experiment.switches.recipes import SHORTCUTS
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.request import build_experiment, prepare

ort.install()

from workbench.engine.backends.ort.capture import counting, guarding, reading  # noqa: E402
from workbench.engine.backends.ort.capture.ops import Value, filled, found_in  # noqa: E402
from workbench.engine.backends.ort.capture.planning import Part  # noqa: E402
from workbench.engine.backends.ort.capture.traceable import Layout  # noqa: E402
from workbench.engine.backends.ort.kernels import attention, output_loss, torch_versions  # noqa: E402
from workbench.engine.backends.ort.shortcuts import nodes  # noqa: E402
from workbench.engine.backends.ort.shortcuts.needs import Plan  # noqa: E402
from workbench.engine.backends.ort.shortcuts.packed import Packed  # noqa: E402

SECONDS = 5


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple[Any, ...], *tensors: Tensor | None) -> Tensor:
        ctx.arguments = (*settings, *(None if each is None else each.detach().contiguous() for each in tensors))
        result, ctx.saved = attention.attention(*ctx.arguments)
        ctx.result = result.detach()
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        found = attention.attention_backward(gradient.contiguous(), ctx.result, ctx.saved, *ctx.arguments)
        return None, *found[:3], None, None, (*found, None)[3]


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, *settings: Any) -> Tensor:
        loss, *ctx.gradients = output_loss.output_loss(
            [0, 1, 2][: 2 + (bias is not None)], *settings, labels, x, weight, bias
        )
        return loss

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return (*(each.mul_(gradient) for each in ctx.gradients), *[None] * 4)[:6]


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ratio: float) -> Tensor:
        ctx.ratio = ratio
        result, ctx.kept = torch_versions.dropout(ratio, True, x.detach().contiguous())  # type: ignore[misc]
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return torch_versions.dropout_backward(ctx.ratio, True, gradient, ctx.kept), None


def attend(tensors: Any, mask: Tensor | None, *settings: Any) -> Tensor:
    return Attention.apply((mask is not None and mask.requires_grad, *settings), *tensors, mask)


def backend(captured: fx.GraphModule, _: object) -> Callable[..., Any]:
    graph = reading.read(captured, {}, False)
    for op in graph.ops:
        if op.name == "dropout" and op.args[1]:
            op.function = lambda x, ratio, *_: Dropout.apply(x, ratio)
    used = {value for op in graph.ops for value in op.inputs}
    part = Part(graph.ops, [value for value in graph.inputs if value in used], found_in(graph.outputs, Value))
    layout = Layout(part, {}, {})
    plan = Plan(part, dict.fromkeys(SHORTCUTS, True), layout.input_symbols())
    module = Packed(plan, layout, {}, dropout=True)

    def run(*args: Any) -> Any:
        results = module(**layout.arguments(dict(zip(graph.inputs, args, strict=True))))
        return filled(graph.outputs, dict(zip(part.outputs, results, strict=True)))

    return run if plan or any(op.name == "dropout" for op in graph.ops) else captured


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(settings: dict[str, Any]) -> dict[str, float]:
    """Return the gain over eager, from steps in turn, and the least time for the arithmetic that the rewrite leaves."""
    nodes.attend, nodes.loss = attend, Loss.apply
    output_loss.not_counting = nullcontext  # Here backward's arithmetic counts too.
    spec: WorkloadSpec = prepare(build_experiment(settings.pop("model"), ["eager"], **settings)).experiment.workload
    workload = workloads.build(spec)
    module, square = workload.module, torch.randn(1024, 1024)
    optimizer = torch.optim.AdamW(module.parameters(), lr=1e-5)
    rewritten = torch.compile(module, backend=backend, dynamic=False)

    def step(side: Any) -> None:
        workload.loss(side, batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    with torch._dynamo.config.patch(guarding._DYNAMO | {"suppress_errors": False}):
        flops = []
        for _ in range(2):
            batch = next(workload.batches())
            step(module)
            with counting.Counting() as counted:
                step(rewritten)
            flops.append(counted.flops.total())
        ratios, products, end = [], [], time.perf_counter() + SECONDS
        while time.perf_counter() < end or len(ratios) < 6:
            batch = next(workload.batches())
            sides = (module, rewritten)[:: 1 if len(ratios) % 2 else -1]
            times = {side: seconds(lambda side=side: step(side)) for side in sides}
            ratios.append(times[module] / times[rewritten])
            products.append(seconds(lambda: square @ square))
    rate = 2 * 1024**3 / median(products)
    return {"in_pytorch": median(ratios), "limit_ms": 1000 * median(flops) / rate, "gflops": rate / 1e9}

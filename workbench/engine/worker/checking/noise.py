"""Gives every backend the same random numbers, for a model that draws noise.

Each draw runs in PyTorch, seeded by the step and by its place in the forward pass, so the order in which a graph runs
its nodes does not matter. In a trace it becomes a call back into Python, and Dynamo leaves it out of its graphs.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.exc import Unsupported
from torch._dynamo.variables import TensorVariable
from torch._guards import CompileContext
from torch.utils._pytree import tree_map

from workbench.engine.worker.checking.patching import rebind

_BY_SHAPE = ("rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "randperm")
_FUNCTIONS = (*_BY_SHAPE, "normal", "bernoulli", "multinomial", "poisson", "binomial")
_IN_PLACE = ("uniform_", "normal_", "bernoulli_", "random_", "exponential_", "geometric_", "cauchy_", "log_normal_")
_METHODS = ("bernoulli", "multinomial", *_IN_PLACE)
_NOT_THE_CALLER = (str(Path(torch.__file__).parent), __file__)
_PHASES = {"forward": 0, "loss": 1 << 20, "backward": 2 << 20}
"""A graph does not count its draws as it runs, so what comes after it counts from a number of its own."""


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[..., Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        return run(args, kwargs)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[None, None, None]:
        return None, None, None


class SharedNoise:
    """Patches torch for the whole process. Outside `drawing`, the functions work as they did."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.draws: set[tuple[int, str, str]] = set()
        """The number, function and place of each draw of the last step."""
        self._gpus = [device.index] if device.type == "cuda" else []
        self._step: int | None = None
        self._count = 0
        replacements = {getattr(torch, name): self._shared(name, getattr(torch, name)) for name in _FUNCTIONS}
        for name in _FUNCTIONS:
            setattr(torch, name, replacements[getattr(torch, name)])
        for name in _METHODS:
            setattr(Tensor, name, self._shared(name, getattr(Tensor, name)))
            setattr(TensorVariable, f"method_{name}", _break_the_graph)  # Dynamo does not look methods up.
        rebind(replacements, model)
        self._carry_the_count()
        # ORTModule runs forward twice in its first call: a trial, and the trace.
        model.register_forward_pre_hook(lambda *_: self.begin("forward"))

    @contextmanager
    def drawing(self, step: int) -> Iterator[None]:
        self._step, self.draws = step, set()
        try:
            yield
        finally:
            self._step = None

    def begin(self, phase: str) -> None:
        self._count = _PHASES[phase]

    def _shared(self, name: str, original: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def draw(*args: Any, **kwargs: Any) -> Tensor:
            if self._step is None or CompileContext.try_get() is not None:
                return original(*args, **kwargs)
            number, place = self._count, _caller()
            self._count += 1
            kwargs.pop("generator", None)
            target = args[0] if name in _IN_PLACE else kwargs.pop("out", None)

            def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
                self.draws.add((number, name, place))
                return self._seeded(number, original, args, kwargs)

            drawn = _Call.apply(run, args, kwargs) if torch.jit.is_tracing() else run(args, kwargs)
            return drawn if target is None else target.copy_(drawn)

        return torch.compiler.disable(draw)

    def _seeded(self, number: int, function: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
        """The numbers must not depend on the arguments' layout in memory, nor on whether they are float64."""
        default, seed = torch.get_default_dtype(), hash((self._step, number)) % (1 << 63)

        def alike(value: Any) -> Any:
            if isinstance(value, Tensor):
                value = value.detach().clone(memory_format=torch.contiguous_format)
                return value.float() if value.dtype is torch.float64 else value
            return torch.float32 if value is torch.float64 else value

        with torch.random.fork_rng(self._gpus):
            dtype = function(*tree_map(_copy, args), **kwargs).dtype
            torch.random.manual_seed(seed)
            torch.set_default_dtype(torch.float32)
            try:
                return function(*tree_map(alike, args), **tree_map(alike, kwargs)).to(dtype)
            finally:
                torch.set_default_dtype(default)

    def _carry_the_count(self) -> None:
        """Checkpointing restores the generator's state to draw the same numbers again."""
        get_state, set_state = torch.get_rng_state, torch.set_rng_state

        def get_with_count() -> Tensor:
            state = get_state()
            vars(state)["draws"] = self._count
            return state

        def set_with_count(new_state: Tensor) -> None:
            self._count = vars(new_state).get("draws", self._count)
            set_state(new_state)

        torch.get_rng_state, torch.set_rng_state = map(torch.compiler.disable, (get_with_count, set_with_count))


def _copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, Tensor) else value


def _break_the_graph(*_: Any, **__: Any) -> None:
    raise Unsupported("The parity check draws these random numbers itself.")


def _caller() -> str:
    frame: Any = sys._getframe()
    while frame.f_code.co_filename.startswith(_NOT_THE_CALLER):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"

"""Which switches can work on a device, and why the others cannot."""

from collections.abc import Callable
from importlib.util import find_spec

from workbench.experiment.switches.table import SWITCHES, find_switch

_USE_SDPA = "; aten_sdpa_fallback=true gives fused attention"


def _cuda(on_cuda: bool) -> str | None:
    return None if on_cuda else "it needs a CUDA device"


def _triton(on_cuda: bool) -> str | None:
    return _cuda(on_cuda) or (None if find_spec("triton") else "it needs the package triton, which is not installed")


def _deepspeed(on_cuda: bool) -> str | None:
    return "it needs DeepSpeed's engine and ORT's compiled PythonOp runner, which does not build on current PyTorch"


NEEDS: dict[str, Callable[[bool], str | None]] = {
    "cuda": _cuda,
    "triton": _triton,
    "deepspeed": _deepspeed,
    "attention_patterns": lambda _: f"ORT's patterns for it match nothing in current models' graphs{_USE_SDPA}",
    "triton_2": lambda _: f"ORT's kernel is written for Triton 2, and current PyTorch brings Triton 3{_USE_SDPA}",
}


def unavailable_reason(name: str, device: str) -> str | None:
    """Return why a switch cannot work on `device` ("cpu", "cuda" or "cuda:N"), or None if it can."""
    needs = find_switch(name).needs
    return NEEDS[needs](device.startswith("cuda")) if needs else None


def describe(device: str) -> list[dict[str, object]]:
    """Return every switch as plain JSON data, with its availability on `device`."""
    rows: list[dict[str, object]] = []
    for switch in SWITCHES.values():
        reason = unavailable_reason(switch.name, device)
        rows.append(
            {
                "name": switch.name,
                "type": switch.type,
                "default": list(switch.default) if isinstance(switch.default, tuple) else switch.default,
                "help": switch.help,
                "env": switch.env,
                "available": reason is None,
                "reason": reason,
                "group": switch.group,
                "choices": list(switch.choices),
                "origin": switch.origin,
                "backends": list(switch.backends),
            }
        )
    return rows

"""The changes that `tune` tries, each on top of the best switches found so far. The most promising come first."""

from collections.abc import Collection, Iterable

from workbench.errors import InputError
from workbench.experiment.base import Value
from workbench.experiment.record import Record
from workbench.experiment.search import Goal
from workbench.experiment.spec import Variant
from workbench.experiment.switches import Switch, check_switches, resolve, switches_of, unavailable_reason, value_text
from workbench.experiment.switches.recipes import KERNEL_GROUPS, recipe_switches
from workbench.inputs import catalog

Move = dict[str, Value]

BACKENDS = ("eager", "ort", "compile")
"""The quickest to set up comes first."""
FIRST: list[Move] = [{"recipe": "fast"}]
_REPAIRS: list[Move] = [{"recipe": "safe"}, {"torch_fallback": True}]
"""For a model that stock ORTModule cannot train, or trains wrongly."""
_SMALLEST: Move = {"memory_optimization_level": 1, "enable_cpu_mem_arena": False}
"""For one that it has no room for. A guarded graph's first step needs as much memory as eager's."""
_CHECKPOINTS: Move = {"gradient_checkpointing": True}

_TRACED: Move = {"capture": "trace"}
"""It spares a small model the guards."""
_ORTS_CONVOLUTION: Move = {"torch_kernels": tuple(group for group in KERNEL_GROUPS if group != "convolution")}
_CPU_SPEED: list[Move] = [{"torch_kernels": KERNEL_GROUPS, "allow_spinning": False}, {"allow_spinning": True}]
_CUDA_SPEED: list[Move] = [
    {"aten_sdpa_fallback": True},
    {"aten_sdpa_fallback": False},
    {"enable_triton": True},
    {"conv_algo_search": "EXHAUSTIVE"},
    {"enable_tuning": True},
]
_HALF_PRECISION: list[Move] = [{"propagate_cast_ops_level": 2}, {"propagate_cast_ops_strategy": "INSERT_AND_REDUCE"}]
_MEMORY: list[Move] = [
    {"memory_optimization_level": 1},
    {"enable_cpu_mem_arena": False},
    {"memory_optimization_level": 2},
    {"use_memory_efficient_gradient": True},
    {"enable_mem_efficient_grad_management": True},
]
_FOR_THE_EXPORT = (
    "onnx_opset_version",
    "run_symbolic_shape_infer",
    "allow_autograd_checkpoint",
    "deepcopy_before_model_export",
)
_FEW_CORES = 4
"""With no more, ORT needs them all."""


def starts(record: Record, stock: int, can_trace: bool) -> dict[str, list[Move]]:
    """For each backend, where to begin: with the first of these that trains.

    `stock` is the place of stock `ort` or, where ORT cannot run, of `compile`.
    """
    has_ort = record.experiment.variants[stock].backend == "ort"
    is_too_large = record.variants[stock].status == "out_of_memory"
    found = {
        "eager": FIRST + [move | _CHECKPOINTS for move in FIRST if is_too_large],
        "ort": [_SMALLEST] if is_too_large else [*FIRST, *([{}] if can_trace else _REPAIRS)],
        "compile": FIRST,
    }
    return {backend: found[backend] for backend in BACKENDS if has_ort or backend != "ort"}


def moves(
    record: Record, goal: Goal, operators: Collection[str], rewrites: Iterable[str], can_trace: bool
) -> list[Move]:
    """The moves that can matter for this device, and for graphs that have these operators and rewrites."""
    experiment, on_cuda = record.experiment, record.experiment.device.startswith("cuda")
    speed: list[Move] = [{name: False} for name in sorted(rewrites)]
    speed += [_ORTS_CONVOLUTION] * ("ATen workbench::convolution" in operators)
    speed += [*(_CUDA_SPEED if on_cuda else _CPU_SPEED), {"use_static_shape": True}]
    if not on_cuda and (cores := record.environment.cores // experiment.nproc) > _FEW_CORES:
        speed.append({"intra_op_num_threads": cores // 2})
    if experiment.precision in ("fp16", "bf16"):
        speed += _HALF_PRECISION
    if experiment.grad_accum > 1:
        speed.append({"enable_grad_acc_optimization": True})
    if can_trace:
        speed.append(_TRACED)
    memory = [move for move in _MEMORY if not (on_cuda and "enable_cpu_mem_arena" in move)]
    if catalog.may_checkpoint(experiment.workload.model):
        memory.insert(0, _CHECKPOINTS)
    if goal == "speed" and not (record.search and record.search.memory_cap_bytes):
        memory = []  # These buy memory with time.
    ordered = memory + speed if goal == "memory" else speed + memory
    return [move for move in ordered if _is_available(move, experiment.device)]


def flips(record: Record, base: Variant) -> tuple[list[Move], dict[str, str]]:
    """Each other value of each switch that can apply, the common switches first; and why the rest cannot."""
    device = record.experiment.device

    def values(switches: dict[str, Value]) -> dict[str, Value]:
        return {name: found.value for name, found in resolve(switches, None, device, base.backend).items()}

    def is_a_change(move: Move) -> bool:
        try:
            return values(apply(base.backend, base.switches, move, device)) != now
        except InputError:
            return False

    now, found, left_out = values(base.switches), [], {}
    for switch in sorted(switches_of(base.backend).values(), key=lambda each: (each.name != "recipe", not each.common)):
        if why := _why_not(switch, record, now):
            left_out[switch.name] = why
        elif own := list(filter(is_a_change, ({switch.name: v} for v in _values(switch, now[switch.name], record)))):
            found += own
        else:
            left_out[switch.name] = "the other switches, or this machine, leave it no other value"
    return found, left_out


def _why_not(switch: Switch, record: Record, now: Move) -> str:
    experiment = record.experiment
    if reason := unavailable_reason(switch.name, experiment.device):
        return reason
    if switch.group in ("Debugging", "Checks and fallback") or switch.name in _FOR_THE_EXPORT:
        return "it is for debugging, or for getting a model to export"
    if switch.type == "path" or (switch.type == "list" and not switch.choices) or switch.name.endswith("_ms"):
        return "it takes a value that only you can give"
    if switch.group == "Mixed precision" and experiment.precision not in ("fp16", "bf16"):
        return "float32 has no casts to move"
    if switch.name == "enable_grad_acc_optimization" and experiment.grad_accum == 1:
        return "it needs gradient accumulation"
    if switch.name == "recompute_probe_config" and not (now["memory_optimization_level"] or now["recompute_plans"]):
        return "nothing is recomputed"
    if switch.name == "gradient_checkpointing" and not catalog.may_checkpoint(experiment.workload.model):
        return "this model has no layers that PyTorch can checkpoint"
    return ""


def _values(switch: Switch, now: Value, record: Record) -> Iterable[Value]:
    if switch.type == "bool":
        return [not now]
    if switch.type == "list":
        return [() if now else switch.choices]
    if switch.name == "intra_op_num_threads":
        return [0 if now else record.environment.cores // record.experiment.nproc // 2]
    return switch.choices or range(int(switch.minimum or 0), int(switch.maximum or 0) + 1)


def text_of(move: Move) -> str:
    return ",".join(f"{name}={value_text(value) or 'none'}" for name, value in move.items())


def _is_available(move: Move, device: str) -> bool:
    return all(unavailable_reason(name, device) is None for name in move)


def apply(backend: str, switches: dict[str, Value], move: Move, device: str) -> dict[str, Value]:
    """The switches after a move, less those that their recipe or their default gives anyway."""
    merged, table = check_switches(switches | move, None, backend), switches_of(backend)
    anyway = {name: switch.default for name, switch in table.items()}
    anyway |= recipe_switches(merged.get("recipe", "stock"), device, backend)
    return {name: merged[name] for name in table if merged.get(name, anyway[name]) != anyway[name]}

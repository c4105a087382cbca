"""The changes that `tune` tries, each on top of the best switches found so far. The most promising come first."""

from workbench.experiment.base import Value
from workbench.experiment.record import Record
from workbench.experiment.search import Goal
from workbench.experiment.switches import SWITCHES, check_switches, unavailable_reason

Move = dict[str, Value]

REPAIRS: list[Move] = [{"recipe": "safe"}, {"torch_fallback": True}]
"""For a model that stock ORTModule cannot train, or trains wrongly."""
SMALLEST: Move = {"memory_optimization_level": 1, "enable_cpu_mem_arena": False}
"""For one that it has no room for."""

_GROUPS = SWITCHES["torch_kernels"].choices
TUNED_CPU: Move = {"torch_kernels": _GROUPS, "allow_spinning": False}
"""What suits most models on the CPU."""

_ALL_KERNELS_BUT_ONE: list[Move] = [{"torch_kernels": tuple(g for g in _GROUPS if g != out)} for out in _GROUPS]
_CPU_SPEED: list[Move] = [
    TUNED_CPU,
    {"allow_spinning": False},
    {"allow_spinning": True},
    *_ALL_KERNELS_BUT_ONE,
    {"enable_mem_pattern": True},
]
_CUDA_SPEED: list[Move] = [
    {"aten_sdpa_fallback": True},
    {"enable_triton": True},
    {"conv_algo_search": "EXHAUSTIVE"},
    {"enable_tuning": True},
]
_HALF_PRECISION: list[Move] = [{"propagate_cast_ops_level": 2}, {"propagate_cast_ops_strategy": "INSERT_AND_REDUCE"}]
_GRAPH: list[Move] = [{"use_static_shape": True}, {"enable_compute_optimizer": False}]
_MEMORY: list[Move] = [
    {"memory_optimization_level": 1},
    {"enable_cpu_mem_arena": False},
    {"memory_optimization_level": 2},
    {"use_memory_efficient_gradient": True},
    {"enable_mem_efficient_grad_management": True},
]


def moves(record: Record, goal: Goal, has_loss_submodule: bool) -> list[Move]:
    """The moves that can matter for this model and device."""
    experiment, on_cuda = record.experiment, record.experiment.device.startswith("cuda")
    density = record.workload.label_density if record.workload else None
    sparse: list[Move] = [{"loss_as_submodule": True}] if density and density < 1 and not has_loss_submodule else []
    speed = [*(_CUDA_SPEED if on_cuda else _CPU_SPEED), *_GRAPH]
    if not on_cuda and (half := record.environment.cores // experiment.nproc // 2):
        speed.append({"intra_op_num_threads": half})
    if experiment.precision in ("fp16", "bf16"):
        speed += _HALF_PRECISION
    if experiment.grad_accum > 1:
        speed.append({"enable_grad_acc_optimization": True})
    memory = [move for move in _MEMORY if not (on_cuda and "enable_cpu_mem_arena" in move)]
    if goal == "speed" and not (record.search and record.search.memory_cap_bytes):
        memory = []  # These buy memory with time.
    ordered = sparse + (memory + speed if goal == "memory" else speed + memory)
    return [move for move in ordered if _is_available(move, experiment.device)]


def _is_available(move: Move, device: str) -> bool:
    return all(unavailable_reason(name, device) is None for name in move)


def apply(switches: dict[str, Value], move: Move) -> dict[str, Value]:
    """The switches after a move, less those that are at their default."""
    merged = check_switches(switches | move)
    return {name: merged[name] for name in SWITCHES if merged.get(name, _default(name)) != _default(name)}


def _default(name: str) -> Value:
    return SWITCHES[name].default

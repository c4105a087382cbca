"""How the graph diff scales. Run `python benchmarks/graph_diff.py`; it exits with 1 if it misses a target.

Targets: two graphs of 5,000 nodes in under 2 s, and at most 15 times the time and memory for ten times the nodes.
Both figures include reading the two files. The second graph is renamed and shuffled, so names are of no help.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx
from onnx import helper

from workbench.results import graphs

SMALL, LARGE = 5_000, 50_000
MAX_SECONDS, MAX_GROWTH = 2.0, 15.0
REPEATS = 3

Node = tuple[str, list[str]]
"""An operator and its inputs. Node `i` gives the tensor `str(i)`; any other name is an input of the graph."""


def layers(size: int, edited: bool) -> list[Node]:
    """Identical residual layers of 10 nodes. The edit fuses two nodes into one in every layer."""
    nodes: list[Node] = []

    def add(op: str, *inputs: str) -> str:
        nodes.append((op, list(inputs)))
        return str(len(nodes) - 1)

    x = "x"
    for layer in range(size // 10):
        q, k, v = (add("MatMul", x, f"{name}{layer}") for name in "qkv")
        h = add("MatMul", add("Softmax", add("Add", add("MatMul", q, k), "mask")), v)
        x = add("Add", x, add("Gelu", h) if edited else add("Mul", h, add("Erf", h)))
    return nodes


def chain(size: int, edited: bool) -> list[Node]:
    """One operator over and over. The edit replaces the middle node."""
    return [("Erf" if edited and i == size // 2 else "Relu", [str(i - 1) if i else "x"]) for i in range(size)]


def twins(size: int, edited: bool) -> list[Node]:
    """Branches that nothing tells apart. The edit replaces one."""
    branches: list[Node] = [("Erf" if edited and i == 0 else "Relu", ["x"]) for i in range(size - 1)]
    return [*branches, ("Sum", [str(i) for i in range(size - 1)])]


def save(nodes: list[Node], path: Path, scramble: bool) -> None:
    inputs = list(dict.fromkeys(name for _, reads in nodes for name in reads if not name.isdigit()))
    protos = [helper.make_node(op, reads, [str(i)]) for i, (op, reads) in enumerate(nodes)]
    names = [*inputs, *map(str, range(len(nodes)))]
    rng = random.Random(0)
    new = dict(zip(names, rng.sample(names, len(names)) if scramble else names, strict=True))
    for proto in protos:
        proto.input[:], proto.output[:] = [new[name] for name in proto.input], [new[proto.output[0]]]
    if scramble:
        rng.shuffle(protos)
    declared = [helper.make_tensor_value_info(new[name], onnx.TensorProto.FLOAT, [8, 8]) for name in inputs]
    result = helper.make_empty_tensor_value_info(new[names[-1]])
    onnx.save(helper.make_model(helper.make_graph(protos, "g", declared, [result])), path)


def resident_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def diff_files(files: tuple[Path, Path]) -> tuple[float, float, str]:
    """The fastest time, and how far the first diff raised the process's peak memory."""
    at_start, peaks, seconds = resident_mib("VmRSS"), [], []
    for _ in range(REPEATS):
        started = time.perf_counter()
        found = graphs.diff(*map(graphs.load, files))
        seconds.append(time.perf_counter() - started)
        peaks.append(resident_mib("VmHWM") - at_start)
        counts = f"+{found.added} −{found.removed} ~{found.changed}"
        del found
    return min(seconds), peaks[0], counts


def measure(shape: Callable[[int, bool], list[Node]], size: int, folder: Path) -> tuple[float, float]:
    files = folder / "before.onnx", folder / "after.onnx"
    for edited, file in zip((False, True), files, strict=True):
        save(shape(size, edited), file, scramble=edited)
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        seconds, peak_mib, counts = fresh.apply(diff_files, [files])
    print(f"{shape.__name__:7} {size:7,} nodes  {seconds:6.2f} s  {peak_mib:6.1f} MiB  {counts}", flush=True)
    return seconds, peak_mib


def main() -> int:
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for shape in (layers, chain, twins):
            small, large = (measure(shape, size, Path(folder)) for size in (SMALL, LARGE))
            time_growth, memory_growth = large[0] / small[0], large[1] / small[1]
            met = small[0] < MAX_SECONDS and max(time_growth, memory_growth) <= MAX_GROWTH
            print(f"{'':7} time × {time_growth:.1f}, memory × {memory_growth:.1f}: {'met' if met else 'MISSED'}")
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

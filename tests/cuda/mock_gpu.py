"""Runs ORT's real CUDA provider without a GPU, on mock NVIDIA libraries.

The provider finds its kernels, places nodes, copies between host and "device" and calls back into PyTorch as it would
on a GPU. Its own kernels do nothing, so only values that pass through copies and PyTorch alone are right. `enter`
cannot be undone: use a process of its own.
"""

import ctypes
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import onnx
import onnxruntime
import torch

from tests.cuda import cuda_autocast
from workbench.doctor.cuda_libraries import LIBRARIES, find_libraries
from workbench.engine.backends import ort

_PROVIDER = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
_RUNTIME = Path(__file__).with_name("mock_runtime.c")
_DRIVER = "libcuda.so.1"
_DRIVER_FUNCTIONS = (
    "cuGetErrorName", "cuFuncSetAttribute", "cuLinkComplete", "cuModuleUnload", "cuLinkDestroy", "cuModuleLoadData",
    "cuLinkCreate_v2", "cuModuleGetFunction", "cuLinkAddFile_v2", "cuLinkAddData_v2", "cuLaunchCooperativeKernel",
    "cuLaunchKernel", "cuDeviceGetAttribute", "cuFuncSetCacheConfig",
)  # fmt: skip
# torch loads the real CUDA 11 runtime if it is installed, and the provider would then bind to that.
AVAILABLE = _PROVIDER.exists() and shutil.which("cc") and not find_libraries()["libcudart.so.11.0"]
NEEDS = "needs ORT's GPU build and a C compiler, without the extra `cuda`"


def build(folder: Path) -> None:
    """Compile the libraries. Each function that the provider imports reports success."""
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", _PROVIDER], text=True)
    imports = defaultdict(list)
    for function, library in re.findall(r"(\w+)@(libcu\S+)", listing):
        imports[library].append(function)
    imports[_DRIVER] = _DRIVER_FUNCTIONS
    for library in (_DRIVER, *LIBRARIES):
        stubs, versions = folder / f"{library}.c", folder / f"{library}.map"
        stubs.write_text("".join(f"__attribute__((weak)) long {name}() {{ return 0; }}\n" for name in imports[library]))
        versions.write_text(f"{library} {{ global: *; }};")
        sources = [stubs, _RUNTIME] if "cudart" in library else [stubs]
        linking = f"-Wl,-soname,{library},--version-script,{versions}"
        subprocess.run(["cc", "-shared", "-fPIC", linking, "-o", folder / library, *sources], check=True)


class _OnGpu(torch.Tensor):
    """A host tensor that says that it is on the GPU, if ORT said so."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True


def _device_type(pointer):
    return ctypes.c_int.from_address(pointer + 8)  # DLTensor.device.device_type: 1 is the host, 2 is CUDA


def enter(folder: Path) -> None:
    """From now on, wrapped modules count as being on the GPU, and get their sessions from the CUDA provider."""
    ort.install()
    from onnxruntime.training.ortmodule import _graph_execution_manager, _graph_transition_manager

    from workbench.engine.backends.ort import managers
    from workbench.engine.backends.ort.cuda import provider
    from workbench.engine.backends.ort.kernels import aten

    libraries = {name: ctypes.CDLL(str(folder / name)) for name in (_DRIVER, *LIBRARIES)}
    provider.preload = lambda: libraries
    torch.nn.Parameter.is_cuda = True
    for name in ("_torch_alloc", "_torch_free", "_torch_empty_cache"):  # none, so ORT asks the mock runtime
        setattr(_graph_execution_manager.GraphExecutionManager, name, 0)
    gpu, transition = torch.device("cuda", 0), _graph_transition_manager.GraphTransitionManager
    configure, watch = managers._Configured._get_session_config, transition._add_check_embedding_sparsity_hook
    take, give = aten._take, aten._give

    def configure_for_gpu(manager):
        device, manager._graph_transition_manager._device = manager._device, gpu
        try:
            return configure(manager)
        finally:
            manager._graph_transition_manager._device = device

    def take_from_gpu(pointer):
        if not pointer or _device_type(pointer).value == 1:
            return take(pointer)
        _device_type(pointer).value = 1
        return take(pointer).as_subclass(_OnGpu)

    def give_to_gpu(result, device):
        pointer = give(result, device)
        if pointer and device:
            _device_type(pointer).value = 2
        return pointer

    managers._Configured._get_session_config = configure_for_gpu
    transition._add_check_embedding_sparsity_hook = staticmethod(lambda on, device, *rest: watch(on, gpu, *rest))
    aten._take, aten._give = take_from_gpu, give_to_gpu
    cuda_autocast.install()


def autocast(dtype):
    return torch.autocast("cpu", dtype, enabled=dtype is not None)


class _SessionMade(BaseException):
    pass


def execution_graph(wrapped, forward) -> onnx.GraphProto:
    """Call `forward` only until the session exists, and return the graph as the provider would run it."""

    def stop():
        raise _SessionMade

    wrapped._torch_module._execution_manager(True)._log_feature_stats = stop
    try:
        forward()
    except _SessionMade:
        return onnx.load(ort.graph_files(wrapped)["execution"]).graph
    raise AssertionError("No session was made.")


def left_to_the_cpu(graph: onnx.GraphProto) -> list[str]:
    """Return the operators for which the provider fetches floating-point data from the GPU."""
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE)
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.input)}
    fetched = {
        node.output[0]
        for node in graph.node
        if node.op_type == "MemcpyToHost" and (types.get(node.input[0]) or types.get(node.output[0])) in floats
    }
    # ORT fetches a graph input without a node, so that shows only in the result's way back.
    sent = {node.input[0] for node in graph.node if node.op_type == "MemcpyFromHost"}
    inputs = {value.name for value in graph.input if types[value.name] in floats}
    computing = [node for node in graph.node if node.op_type not in ("Shape", "Size")]
    return sorted(
        {n.op_type for n in computing if fetched & {*n.input} or (inputs & {*n.input} and sent & {*n.output})}
    )


def widened(graph: onnx.GraphProto) -> list[str]:
    """Return the operators that the backend made run in float32."""
    return sorted({node.op_type for node in graph.node if any("_float32" in name for name in node.output)})

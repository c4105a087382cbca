"""What can be checked of the CUDA path without a GPU."""

import ctypes

import onnxruntime
import pytest
import torch

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.cuda import allocator, provider
from workbench.engine.backends.ort.kernels import callbacks
from workbench.engine.worker.memory import HostMemory
from workbench.errors import InputError

HAS_GPU = torch.cuda.is_available()


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_without_a_gpu_the_provider_is_refused_before_ort_can_abort():
    with pytest.raises(InputError, match=r"CUDA provider needs|runtime cannot start|has no CUDAExec|no cuda:0"):
        provider.prepare(0)


def test_under_a_rocm_build_of_torch_only_a_rocm_provider_will_do(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.raises(InputError, match=r"no ROCMExecutionProvider.*backend='eager'"):
        provider.prepare(0)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["ROCMExecutionProvider"])
    with pytest.warns(UserWarning, match="untested"):
        provider.prepare(0)
    provider.set_provider_options(options := {}, Setup(torch.nn.Identity(), {"use_external_gpu_allocator": True}, True))
    assert "use_tf32" not in options


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_an_error_not_a_move_to_the_cpu():
    from onnx import TensorProto, helper
    from onnxruntime.training.ortmodule._execution_agent import InferenceAgent

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    providers = ["ROCMExecutionProvider", "CPUExecutionProvider"]  # no supported build has the first
    assert onnxruntime.InferenceSession(model, providers=providers).get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(RuntimeError, match="could not start its ROCMExecutionProvider"):
        InferenceAgent(model, None, providers, [{}, {}])


def test_the_allocator_carries_whole_pointers_and_out_of_memory(monkeypatch):
    def raw_alloc(size, stream):
        if size > 2**40:
            raise torch.OutOfMemoryError("no room")
        return 2**47 + size + stream

    monkeypatch.setattr(torch._C, "_cuda_cudaCachingAllocator_raw_alloc", raw_alloc, raising=False)
    address = allocator.ADDRESSES["gpu_caching_allocator_raw_alloc_address"]()
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(address)
    assert allocate(2**33) == 2**47 + 2**33
    with pytest.raises(torch.OutOfMemoryError):
        callbacks.raising_kept(allocate)(2**41)


def test_freeing_an_output_leaves_a_pending_exception_alone(monkeypatch):
    monkeypatch.setattr(allocator, "FREE", "labs")  # a C function that is harmless on any pointer
    free = allocator.ADDRESSES["gpu_caching_allocator_raw_delete_address"]()
    types = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    output = ctypes.PYFUNCTYPE(*types)(("PyCapsule_New", ctypes.pythonapi))
    with pytest.raises(ZeroDivisionError):
        print(output(1, None, free), 1 / 0)


def test_an_allocators_own_deleter_is_found_and_frees():
    library, memory, size = ctypes.CDLL(torch._C.__file__), HostMemory(), 64 << 20
    get_allocator = ctypes.CFUNCTYPE(ctypes.c_void_p)(("_ZN3c1022GetDefaultCPUAllocatorEv", library))
    address = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("_ZN3c109alloc_cpuEm", library))(size)
    before = memory.live_bytes()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(allocator.raw_deleter(ctypes.c_void_p(get_allocator())))(address)
    assert before - memory.live_bytes() == pytest.approx(size, rel=0.05)


def test_a_call_gets_each_input_on_the_device_where_it_was_traced():
    """On a GPU, ORT hands over every input there, even lengths that PyTorch wants on the CPU."""
    from workbench.engine.backends.ort.functions import call_kernels, calls

    def function(*inputs):
        devices.extend(tensor.device.type for tensor in inputs)
        return inputs[1:]

    devices, setup, floats = [], Setup(torch.nn.Identity(), {}, True), (torch.float32,) * 2
    call = calls.Call("f", function, floats, floats[:1], ((1,),), input_devices=(torch.device("meta"), None))
    calls.calls_of(setup).append(call)
    with call_kernels.running(setup):
        call_kernels.python_call(0, [], [], False, torch.ones(1), torch.ones(1))
    assert devices == ["meta", "cpu"]


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch, but no GPU")
def test_torch_exports_the_function_that_frees():
    assert allocator.free_address()

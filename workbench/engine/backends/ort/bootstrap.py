"""Imports ORTModule 1.19.2 on a PyTorch that is far newer, without its compiled extensions."""

import atexit
import importlib
import sys
import threading
import warnings
from types import ModuleType
from typing import Any

import torch

from workbench.engine.backends.ort.cuda import allocator
from workbench.engine.backends.ort.environment import ort_environment
from workbench.engine.backends.ort.kernels import aten
from workbench.engine.overlays import Overlay

_EXPORTER = "torch.onnx._internal.torchscript_exporter"
_EXTENSIONS = "onnxruntime.training.ortmodule.torch_cpp_extensions"
_lock = threading.RLock()
_installed = False


def install() -> None:
    """Patch and import ORTModule, once."""
    global _installed
    with _lock:
        if _installed:
            return
        _restore_exporter_names()
        # ORT reads this at import, and would register the compiled PythonOp runners, which are absent.
        at_import = {"ORTMODULE_ENABLE_CUSTOM_AUTOGRAD": "0"}
        # The import asks whether CUDA is available. Torch's usual way to tell starts the driver, which a fork loses.
        at_import["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        with ort_environment(at_import), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # ORT's remarks on its packaging, and on torch's deprecated names
            ortmodule = _import_ortmodule()
            # It is missing if a script has imported the package before, say for FusedAdam.
            vars(sys.modules["onnxruntime.training"]).setdefault("ORTModule", ortmodule.ORTModule)
            _stand_in_for_extensions(ortmodule)
            _enable_function_export()
            importlib.import_module("onnxruntime.training.utils.hooks")  # else each first export imports it, and warns
        _silence_nvtx()
        from workbench.engine.backends.ort import hooks, optimizers, ort_device
        from workbench.engine.backends.ort.export import patches

        patches.install()
        ort_device.install()
        optimizers.install()
        for step in hooks.AT_INSTALL:
            step()
        _installed = True


def _restore_exporter_names() -> None:
    """Upstream fault: ORT imports the TorchScript exporter's internals from where they were before torch 2.9."""
    for old_parent, name in (
        ("torch.onnx._internal", "jit_utils"),
        ("torch.onnx", "_globals"),
        ("torch.onnx", "_type_utils"),
    ):
        parent = importlib.import_module(old_parent)
        if not hasattr(parent, name):
            setattr(parent, name, importlib.import_module(f"{_EXPORTER}.{name}"))
    # These remain as shells that re-export only the public names; ORT uses the private ones.
    for name in ("symbolic_helper", "symbolic_opset9", "symbolic_opset11"):
        moved = importlib.import_module(f"{_EXPORTER}.{name}")
        try:
            shell = importlib.import_module(f"torch.onnx.{name}")
        except ImportError:
            shell = sys.modules[f"torch.onnx.{name}"] = moved
            setattr(torch.onnx, name, moved)
        for attribute, value in vars(moved).items():
            vars(shell).setdefault(attribute, value)


def _import_ortmodule() -> ModuleType:
    try:
        return importlib.import_module("onnxruntime.training.ortmodule")
    except ImportError as error:
        raise ImportError(f"ORTModule cannot be imported ({error}). Run `ort-workbench doctor` for the fix.") from error


def _stand_in_for_extensions(ortmodule: Any) -> None:
    """Upstream fault: ORT's C++ extensions no longer compile, and it refuses to start without them."""
    extensions = sys.modules[_EXTENSIONS]
    vars(extensions).update(
        aten_op_executor=Overlay(None, **aten.ADDRESSES),
        torch_gpu_allocator=Overlay(None, **allocator.ADDRESSES),
        torch_interop_utils=Overlay(None, clear_all_grad_fns=lambda: None),
    )
    ortmodule._FALLBACK_INIT_EXCEPTION = None


def _enable_function_export() -> None:
    """Let autograd Functions be exported as PythonOp nodes, which label sparsity needs, with no runner for them."""
    from onnxruntime.capi import _pybind_state
    from onnxruntime.training.ortmodule import _custom_autograd_function as functions
    from onnxruntime.training.ortmodule._runtime_inspector import FlagAndPrintDensity

    # ORT would keep this for the whole process, and apply it also where the mark is exported in another form.
    del FlagAndPrintDensity.alias_input
    functions.custom_autograd_function_enabler._already_enabled = True
    functions.enable_custom_autograd_support(True)
    # ORT's C++ side holds the exported classes, and would release them after the interpreter has gone.
    atexit.register(_pybind_state.unregister_python_functions)


def _silence_nvtx() -> None:
    """Upstream fault: ORT marks NVTX ranges on every step, which raises in builds of torch without CUDA."""
    if torch.version.cuda is None:
        from onnxruntime.training.utils import torch_profile_utils

        torch_profile_utils.torch = Overlay(torch, cuda=Overlay(torch.cuda, nvtx=None))

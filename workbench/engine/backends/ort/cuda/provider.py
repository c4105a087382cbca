"""Gets ORT's CUDA provider running beside a torch that is built for a newer CUDA, or says why it cannot."""

import ctypes
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import onnxruntime
import torch

from workbench.doctor.cuda_libraries import INSTALL_FIX, find_libraries
from workbench.doctor.ort_support import ROCM_IS_UNTESTED
from workbench.engine.backends.ort.context import Setup
from workbench.errors import InputError

_CHOICES = "Or use backend='eager' or 'compile' with workbench.enable, or move the model to the CPU."
_DOCTOR = "`ort-workbench doctor --device cuda` tells more."
_LEGACY_STREAM = "1"  # cudaStreamLegacy: the default stream, under a handle that ORT does not take for "none given"


def name() -> str:
    """The provider for the GPUs of this build of torch."""
    return "ROCMExecutionProvider" if torch.version.hip else "CUDAExecutionProvider"


@cache
def preload() -> dict[str, ctypes.CDLL]:
    """Load the CUDA 11 libraries that the provider links against, which are on no search path of the loader.

    They stay out of the global namespace, where they could answer for torch's own, newer ones.
    """
    loaded = {}
    for file, path in find_libraries().items():
        try:
            loaded[file] = ctypes.CDLL(str(path or file), ctypes.RTLD_LOCAL)
        except OSError as error:
            raise InputError(
                f"ORT's CUDA provider needs {file}, which does not load ({error}). {INSTALL_FIX} {_CHOICES}"
            ) from error
    return loaded


def prepare(index: int) -> None:
    """Refuse a GPU that the provider cannot use. Upstream fault: without a driver, asking it aborts the process."""
    if name() not in onnxruntime.get_available_providers():
        wanted = "for ROCm" if torch.version.hip else "onnxruntime-training, which needs Python 3.11"
        raise InputError(f"This build of ORT has no {name()}. Install its GPU build {wanted}. {_CHOICES}")
    if torch.version.hip:
        warnings.warn(ROCM_IS_UNTESTED, stacklevel=1)
        return
    runtime, count = preload()["libcudart.so.11.0"], ctypes.c_int(0)
    if status := runtime.cudaGetDeviceCount(ctypes.byref(count)):
        runtime.cudaGetErrorString.restype = ctypes.c_char_p
        raise InputError(f"ORT's CUDA runtime cannot start: {runtime.cudaGetErrorString(status).decode()}. {_DOCTOR}")
    if index >= count.value:
        raise InputError(f"ORT's CUDA runtime sees {count.value} GPUs, so there is no cuda:{index}. {_DOCTOR}")


def tf32_allowed() -> bool:
    """Whether torch may use TF32 in both matrix products and convolutions. ORT has one setting for the two."""
    return all(_tf32_settings())


def _tf32_settings() -> tuple[bool, bool]:
    backends: Any = torch.backends
    return backends.cuda.matmul.fp32_precision == "tf32", backends.cudnn.conv.fp32_precision == "tf32"


def set_provider_options(options: dict[str, str], setup: Setup) -> None:
    """Upstream faults: ORT uses TF32 unasked; and with its own allocator it makes a stream that races with torch's."""
    if not torch.version.hip:  # The ROCm provider has no such option.
        options["use_tf32"] = str(int(tf32_allowed()))
    if not setup.switches["use_external_gpu_allocator"]:
        options.update(has_user_compute_stream="1", user_compute_stream=_LEGACY_STREAM)


def on_default_stream(run: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """Order a call into ORT, which always runs on the default stream, with the work on the caller's stream."""
    default = torch.cuda.default_stream(device)

    def ordered(*args: Any, **kwargs: Any) -> Any:
        with torch.cuda.device(device):  # the allocator callbacks take the current device
            callers = torch.cuda.current_stream(device)
            if callers == default:
                return run(*args, **kwargs)
            # A full wait, not an event: torch could otherwise reuse an input's memory while ORT still reads it.
            callers.synchronize()
            try:
                with torch.cuda.stream(default):
                    return run(*args, **kwargs)
            finally:
                default.synchronize()

    return ordered


class StrictSession(onnxruntime.InferenceSession):
    """Upstream fault: when a provider fails to start, a session only logs it, and moves to the CPU."""

    def _create_inference_session(self, providers: Any, provider_options: Any, *args: Any) -> None:
        self.disable_fallback()
        super()._create_inference_session(providers, provider_options, *args)
        if lost := [each for each in providers or () if each not in self.get_providers()]:
            raise RuntimeError(f"ORT could not start its {lost[0]}, and would have run on the CPU. {_DOCTOR}")

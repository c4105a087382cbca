"""One made-up NVIDIA GPU, as the front end sees it. No process can compute on it."""

from types import SimpleNamespace

import pynvml

from workbench import machine
from workbench.doctor import inventory


def plug_in(monkeypatch, capability=(9, 0), exclusive=False):
    """With a CUDA build of torch, and without the libraries that ORT's provider needs."""
    answers = {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlSystemGetDriverVersion": "580.1",
        "nvmlSystemGetCudaDriverVersion": 13000,
        "nvmlDeviceGetCount": 1,
        "nvmlDeviceGetHandleByIndex": "handle",
        "nvmlDeviceGetName": "Fake GPU",
        "nvmlDeviceGetUUID": "GPU-fa",
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(total=80 << 30, free=79 << 30),
        "nvmlDeviceGetCudaComputeCapability": capability,
        "nvmlDeviceGetComputeMode": pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS * exclusive,
        "nvmlDeviceGetComputeRunningProcesses": [],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(inventory, "find_libraries", lambda: {"libcudnn.so.8": None})
    use_torch_for(monkeypatch, cuda="13.0")


def use_torch_for(monkeypatch, **versions):
    for module in (machine, inventory):
        monkeypatch.setattr(module, "torch_build", versions.get)

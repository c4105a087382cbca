"""These tests run on the GPU that `--device auto` takes, or on the device in TEST_DEVICE, which may be `cpu`.

All but test_ort.py need only torch, transformers and peft beside the workbench's small dependencies.
"""

import os

import pytest

from workbench import doctor
from workbench.errors import InputError


@pytest.fixture(scope="session")
def device():
    """Starts no CUDA, since the GPU may admit only one process."""
    asked = os.environ.get("TEST_DEVICE")
    found, reason = doctor.choose_device(asked or "auto")
    if found == "cpu" and not asked:
        pytest.skip(f"needs a GPU. {reason}")
    return found


@pytest.fixture(params=["fp32", "bf16", "fp16"])
def precision(request, device):
    try:
        doctor.check_precision(request.param, device)
    except InputError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def with_ort(device):
    if obstacle := doctor.ort_obstacle(device):
        pytest.skip(obstacle)

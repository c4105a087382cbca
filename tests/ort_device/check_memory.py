"""Where the device's tensors live, and for how long. Run by test_device.py, in a process of its own."""

import copy
import gc
import io
import pickle

import numpy as np
import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import OrtValue

from workbench import ort_device
from workbench.engine.worker.memory import HostMemory

ort_device.enable()

MAKERS = {
    "moved": lambda size: torch.ones(size).to("ort"),
    "allocated": lambda size: torch.empty(size, device="ort"),
    "computed by ORT": lambda size: torch.ones(size, device="ort") * 2,
    "computed by PyTorch": lambda size: torch.ones(size, device="ort").cos(),
}


@pytest.mark.parametrize("origin", MAKERS)
def test_a_tensor_and_its_views_are_the_memory_of_an_ort_value(origin):
    tensor = MAKERS[origin](4)
    view = tensor[2:]
    value = view.untyped_storage().value
    assert isinstance(value, OrtValue)
    assert value.data_ptr() == tensor.data_ptr() == view.data_ptr() - 8

    value.update_inplace(np.arange(4, dtype=np.float32).view(value.numpy().dtype))
    assert view.tolist() == [2, 3]


@pytest.mark.parametrize("origin", MAKERS)
def test_memory_goes_with_the_last_view_and_needs_no_collection(origin):
    size, live_bytes = 16 << 20, HostMemory().live_bytes
    MAKERS[origin](4)
    gc.disable()
    try:
        before = live_bytes()
        view = MAKERS[origin](size // 4)[:1]
        assert live_bytes() - before == pytest.approx(size, rel=0.05)
        del view
        assert live_bytes() - before < size / 20
    finally:
        gc.enable()


def through_a_file(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    return torch.load(file)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_a_file, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_stay_on_the_device_and_are_independent(duplicate):
    original = torch.arange(6.0).to("ort").view(2, 3).t()
    copied = duplicate(original)
    original.zero_()
    assert copied.device == original.device
    assert (copied + 1).tolist() == [[1, 4], [2, 5], [3, 6]]


def test_a_file_from_the_cpu_loads_straight_onto_the_device():
    torch.save(torch.arange(3), file := io.BytesIO())
    file.seek(0)
    assert repr(torch.load(file, map_location="ort")) == "tensor([0, 1, 2], device='ort:0')"


def test_transfers_copy_and_convert():
    source = torch.arange(6).view(2, 3).t()
    moved = source.to("ort", torch.float32, non_blocking=True)
    back = moved.to("cpu", non_blocking=True)
    source.zero_()
    moved.add_(1)
    assert back.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (moved.dtype, moved.stride()) == (torch.float32, source.stride())
    assert repr(moved[0]) == "tensor([1., 4.], device='ort:0')"


def test_a_loader_that_asks_for_pinned_memory_still_works():
    loader = torch.utils.data.DataLoader(torch.arange(4.0), batch_size=2, pin_memory=True)
    assert [batch.to("ort").tolist() for batch in loader] == [[0, 1], [2, 3]]

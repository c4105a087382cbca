import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from workbench.doctor import choose_device, ort_refusal, run_checks
from workbench.doctor.cuda_libraries import LIBRARIES, find_libraries
from workbench.doctor.installation import installation_checks
from workbench.doctor.inventory import PACKAGES, Gpu, Machine, read_machine, visible_gpus
from workbench.doctor.training import training_checks
from workbench.errors import InputError

VERSIONS = dict.fromkeys(PACKAGES, "1") | {"torch": "2.13.0+cu130", "onnxruntime-training": "1.19.2"}
WITH_GPU = Machine(
    python=(3, 11),
    system="Linux",
    architecture="x86_64",
    versions=VERSIONS,
    torch_cuda="13.0",
    driver="580.1",
    driver_cuda=13,
    gpus=(Gpu("A10", "GPU-aa", 2**34, (8, 6)), Gpu("T4", "GPU-bb", 2**34, (7, 5))),
    libraries={name: Path(name) for name in LIBRARIES},
)


def test_a_usable_gpu_is_chosen():
    assert choose_device("auto", WITH_GPU) == ("cuda", "CUDA is usable: A10.")
    assert choose_device(" CUDA:1", WITH_GPU) == ("cuda:1", "CUDA is usable: T4.")
    assert choose_device("cpu", WITH_GPU)[0] == "cpu"
    assert all(check.ok for check in installation_checks(WITH_GPU))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"driver_error": "Driver Not Loaded", "gpus": ()}, "no working NVIDIA driver"),
        ({"gpus": ()}, "shows 0 GPUs"),
        ({"torch_cuda": None}, "built without CUDA"),
        ({"driver_cuda": 12}, "runs only up to CUDA 12"),
        ({"gpus": (Gpu("V100", capability=(7, 0)),)}, "as old as V100"),
        ({"gpus": (Gpu("A10", capability=(8, 6), compute_mode="prohibited"),)}, "admits no process"),
        ({"torch_rocm": "7.0", "torch_cuda": None, "gpus": ()}, "ROCm 7.0 can use 0 GPUs"),
    ],
)
def test_auto_says_why_it_takes_the_cpu_and_cuda_is_refused_for_the_same_reason(change, reason):
    machine = replace(WITH_GPU, **change)
    device, why = choose_device("auto", machine)
    assert device == "cpu"
    assert reason in why
    with pytest.raises(InputError, match=reason):
        choose_device("cuda", machine)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"python": (3, 12)}, "needs Python 3.11"),
        ({"versions": {"onnxruntime-training-cpu": "1.19.2"}}, "GPU build is not the one installed"),
        ({"libraries": {"libcudnn.so.8": None}}, "libcudnn.so.8"),
        ({"torch_rocm": "7.0", "torch_cuda": None}, "no ROCMExecutionProvider"),
        ({"has_ortmodule": False, "versions": {"onnxruntime": "1.30.0"}}, "pip uninstall -y onnxruntime &&"),
    ],
)
def test_what_ort_lacks_costs_only_ort_the_gpu(change, reason):
    machine = replace(WITH_GPU, **change)
    assert choose_device("auto", machine)[0] == "cuda"
    refusal = ort_refusal("ort", "cuda", machine)
    assert all(part in refusal for part in (reason, "eager:recipe=fast"))
    assert ("--device cpu" in refusal) == (not ort_refusal("ort", "cpu", machine)) == machine.has_ortmodule


@pytest.mark.parametrize(
    ("device", "message"), [("gpu", "Did you mean 'cuda'"), ("cuda:2", "no cuda:2"), ("cuda:-1", "no device")]
)
def test_a_device_that_does_not_exist_is_refused(device, message):
    with pytest.raises(InputError, match=message):
        choose_device(device, WITH_GPU)


@pytest.mark.parametrize(
    ("setting", "names"),
    [(None, ["A10", "T4"]), ("", []), ("1,0", ["T4", "A10"]), ("0,-1,1", ["A10"]), ("GPU-b", ["T4"])],
)
def test_cuda_visible_devices_is_honoured(setting, names):
    assert [gpu.name for gpu in visible_gpus(WITH_GPU.gpus, setting)] == names


@pytest.mark.parametrize(
    ("change", "name", "fix"),
    [
        ({"versions": VERSIONS | {"onnxruntime": "1.23.0"}}, "onnxruntime", "uninstall -y onnxruntime onnxruntime-tr"),
        ({"versions": VERSIONS | {"onnxruntime-training": "1.18.0"}}, "onnxruntime", "onnxruntime-training==1.19.2"),
        ({"versions": VERSIONS | {"torch": "2.4.1"}}, "torch", "torch>=2.9"),
        ({"python": (3, 13)}, "python", "Python 3.11"),
        ({"system": "Darwin"}, "platform", "Linux x86-64"),
    ],
)
def test_a_faulty_installation_fails_one_check_with_its_fix(change, name, fix):
    (failed,) = [check for check in installation_checks(replace(WITH_GPU, **change)) if not check.ok]
    assert failed.name == name
    assert fix in failed.fix


def test_the_machine_is_read_as_torch_sees_itself():
    import torch

    machine = read_machine()
    assert (machine.torch_cuda, machine.torch_rocm) == (torch.version.cuda, torch.version.hip)


def test_libraries_are_found_in_nvidias_wheels(tmp_path, monkeypatch):
    library = tmp_path / "nvidia/cudnn/lib/libcudnn.so.8"
    library.parent.mkdir(parents=True)
    library.touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert find_libraries()["libcudnn.so.8"] == library


def test_this_installation_trains(monkeypatch):
    monkeypatch.setenv("ORTMODULE_MEMORY_OPT_LEVEL", "not passed on")
    diagnosis = run_checks("cpu")
    assert diagnosis.model_dump()["ok"], diagnosis
    assert "CPUExecutionProvider gave eager's gradients" in diagnosis.checks[-1].detail


@pytest.mark.parametrize(
    ("ending", "timeout_s", "detail"), [("os.abort()", 60, "SIGABRT"), ("time.sleep(60)", 2, "within 2 s")]
)
def test_a_self_test_that_dies_or_hangs_fails_the_stage_it_reached(ending, timeout_s, detail, tmp_path, monkeypatch):
    start = 'import os, sys, time\nprint(\'{"name": "training"}\', file=open(sys.argv[2], "w"), flush=True)\n'
    (tmp_path / "broken_self_test.py").write_text(start + ending)
    monkeypatch.setattr(sys, "path", [os.fspath(tmp_path), *sys.path])
    monkeypatch.chdir(tmp_path)
    (check,) = training_checks("cpu", timeout_s, "broken_self_test")
    assert (check.name, check.ok) == ("training", False)
    assert detail in check.detail

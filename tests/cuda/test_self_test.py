"""The parts of `doctor --device cuda` that need no GPU."""

import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from tests.doctor.test_doctor import VERSIONS, WITH_GPU
from workbench.doctor import Check, Diagnosis, check_precision, write_report
from workbench.doctor.ort_support import clash_check
from workbench.errors import InputError


@pytest.mark.parametrize("name", ["convolution", "relu_bf16", "custom_function", "attention", "attention_fp16"])
def test_a_stage_passes_on_the_cpu(name):
    from workbench.engine.backends.ort.selftest.stages import MODEL_STAGES

    assert "gave eager's gradients" in MODEL_STAGES[name]("cpu")


def test_the_report_holds_a_failures_whole_output_and_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    diagnosis = Diagnosis(device="cuda", checks=(Check(name="attention", ok=False, detail="no", log="Traceback…"),))
    write_report(diagnosis, tmp_path / "new" / "report.txt")
    text = (tmp_path / "new" / "report.txt").read_text(encoding="utf-8")
    assert all(part in text for part in ("FAILED attention: no", "Traceback…", "torch==", "CUDA_VISIBLE_DEVICES=3"))
    assert "hf_secret" not in text
    with pytest.raises(InputError, match="--report"):
        write_report(diagnosis, tmp_path)


def test_cuda_11s_compiler_is_neither_installed_by_the_extra_nor_overlooked():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    names = [line.partition(";")[0] for line in project["optional-dependencies"]["cuda"]]
    assert "nvidia-cudnn-cu11==8.9.2.26" in names  # later ones require nvidia-cuda-nvrtc-cu11
    assert clash_check(WITH_GPU).ok
    check = clash_check(replace(WITH_GPU, versions=VERSIONS | {"nvidia-cuda-nvrtc-cu11": "11.8.89"}))
    assert (check.ok, "pip uninstall -y nvidia-cuda-nvrtc-cu11" in check.fix) == (False, True)


@pytest.mark.parametrize(("precision", "device"), [("tf32", "cpu"), ("tf32", "cuda:1"), ("bf16", "cuda:1")])
def test_a_precision_that_the_device_lacks_is_refused(precision, device):
    check_precision(precision, "cuda", WITH_GPU)
    with pytest.raises(InputError, match=f"precision {precision} .* Use fp"):
        check_precision(precision, device, WITH_GPU)

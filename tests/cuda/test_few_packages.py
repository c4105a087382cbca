"""What `make test-gpu` runs without ORT must work where only torch, transformers and peft are large."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from workbench.doctor.training import comparison_check
from workbench.results.analysis.interval import student_bound, student_tails

ABSENT = (
    "onnxruntime onnx ml_dtypes google gradio fastapi netron plotly ipywidgets anywidget IPython pyarrow pandas scipy "
    "sklearn PIL chardet ijson openpyxl soundfile datasets trl lightning pytorch_lightning playwright"
)


def test_a_comparison_and_the_benchmark_run_without_the_large_packages(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT.split()}))\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "TEST_DEVICE": "cpu"}

    def run(*command):
        root = Path(__file__).parents[2]
        done = subprocess.run([sys.executable, *command], env=environment, cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "tests collected" in run("-m", "pytest", "tests/gpu", "--collect-only", "-p", "no:cacheprovider")
    # Each of a comparison's workers would capture the model anew, so the fast recipe is left to the benchmark.
    monkeypatch.syspath_prepend(tmp_path)
    check = comparison_check("cpu", ["eager", "eager:gradient_checkpointing=true"], 1, 300)
    assert check.ok, check.detail + check.log
    contenders = "eager:recipe=fast", "trl", "ort:recipe=fast"
    printed = run("benchmarks/gpu.py", "llama-lora", "--size", "tiny", "--device", "cpu", "--only", *contenders)
    assert all(part in printed for part in ("| `eager:recipe=fast` |", "trl is not installed", "cannot be imported"))


@pytest.mark.parametrize("degrees", [1, 2, 5, 40, 100_000])
def test_students_distribution_is_scipys(degrees):
    for confidence in (0.5, 0.95, 0.99, 0.9999):
        assert student_bound(degrees, confidence) == pytest.approx(stats.t.ppf((1 + confidence) / 2, degrees), rel=1e-4)
    bounds = np.array([0, 0.1, 1, 4, 1e3, 1e15])
    assert student_tails(degrees, bounds) == pytest.approx(2 * stats.t.sf(bounds, degrees), rel=1e-4, abs=1e-12)

import json
import shutil

import pytest

import workbench
from tests.cli.test_commands import as_json, cli
from workbench.inputs.request import build_experiment
from workbench.results.analysis.gate import gate
from workbench.results.analysis.schema import Memory, Speedup, VariantResult

MODEL = """
import torch
def build():
    return torch.nn.Linear(4, 4), [(torch.ones(2, 4), torch.zeros(2, 4))], torch.nn.MSELoss()
"""


def measured(interval=None, peak=None):
    speedup = interval and Speedup(ratio=sum(interval) / 2, low=interval[0], high=interval[1], verdict="faster")
    return VariantResult.model_construct(name="ort", speedup=speedup, memory=Memory(peak_bytes=peak))


@pytest.mark.parametrize(
    ("interval", "peak", "expected"),
    [
        ((1.2, 1.4), 2 << 20, (0, 0)),
        ((1.1, 1.4), 2 << 20, (0, 1)),
        ((1.1, 1.19), 2 << 20, (1, 0)),
        ((1.3, 1.4), 3 << 20, (1, 0)),
        (None, None, (0, 2)),
    ],
)
def test_a_limit_is_missed_only_when_that_is_shown(interval, peak, expected):
    experiment = build_experiment("mlp", min_speedup=1.2, max_memory="2MiB")
    found = gate(experiment, [measured(peak=9 << 20), measured(interval, peak)])
    assert (len(found.missed), len(found.unsettled)) == expected


def test_a_saved_experiment_runs_from_another_checkout_and_is_held_to_its_limits(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_WORKBENCH_EVIDENCE", "none")
    (tmp_path / "one" / "src").mkdir(parents=True)
    (tmp_path / "one" / "src" / "net.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path / "one")
    result = workbench.compare("src/net.py:build", ["eager", "eager"], budget=0.05, min_speedup=1e6, progress=False)
    assert result.ok == (not result.gate.missed) and "the 1e+06× asked for" in repr(result)
    saved = cli("export", result.id).stdout
    reports = [result.report(f"report.{kind}", as_is=True).read_text() for kind in ("md", "csv")]
    assert all("src/net.py:build" in text and "/src/net.py:build" not in text for text in (saved, *reports))

    shutil.move(tmp_path / "one", tmp_path / "two")
    monkeypatch.chdir(tmp_path / "two")
    (tmp_path / "saved.json").write_text(saved)
    passed = as_json("run", "../saved.json", "--min-speedup", 1e-6, "--max-memory", "64GiB")
    assert passed["experiment"]["workload"]["model"] == json.loads(saved)["workload"]["model"]
    assert cli("run", "../saved.json", "--strict").returncode == 1, "the file carries its limit"
    failed = as_json("run", "../saved.json", "--min-speedup", 1e-6, "--max-memory", "1MiB", status=1)
    assert "over the 1.00 MiB allowed" in failed["gate"]["missed"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--min-speedup", "nan"), "min_speedup"),
        (("--min-speedup", 1, "-v", "ort"), "needs a baseline"),
        (("--max-memory", "4"), "with its unit"),
    ],
)
def test_limits_that_cannot_be_held_are_refused(flags, message):
    done = cli("compare", "mlp", *flags)
    assert done.returncode == 2 and message in done.stderr

"""The installed command, as scripts use it."""

import io
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.runner.helpers import MODELS
from workbench.ui.cli import main

RECOMPUTE = "ort:memory_optimization_level=1"


def command(*arguments):
    return [sys.executable, "-m", "workbench", *map(str, arguments)]


def cli(*arguments):
    """In this process, which spares a Python's start and a pool's."""
    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exited:
        patch.setattr(sys, "argv", ["ort-workbench", *map(str, arguments)])
        patch.setattr(sys, "stdout", out)
        patch.setattr(sys, "stderr", err)
        main()
    return subprocess.CompletedProcess(arguments, exited.value.code, out.getvalue(), err.getvalue())


def as_json(*arguments, status=0):
    return parsed(cli(*arguments, "--json"), status)


def parsed(done, status=0):
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    environment = os.environ | {
        "ORT_WORKBENCH_HOME": str(folder),
        "ORTMODULE_FALLBACK_POLICY": "FALLBACK_FORCE_TORCH_FORWARD",
    }
    del environment["OMP_NUM_THREADS"]  # One comparison runs on all cores, as users' do.
    variants = ("-v", "eager", "-v", "ort", "-v", RECOMPUTE)
    arguments = command("compare", f"{MODELS}:reports_environment", *variants, "--budget", 0.1, "--json")
    return folder, parsed(subprocess.run(arguments, env=environment, capture_output=True, text=True))


@pytest.fixture
def stored(first_run, monkeypatch):
    monkeypatch.setenv("ORT_WORKBENCH_HOME", str(first_run[0]))
    return first_run[1]


def test_output_is_the_same_in_an_ascii_locale(stored):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    shown = subprocess.check_output(command("show", stored["id"]), env=ascii_only, encoding="utf-8")
    assert "×" in shown and " \n" not in shown and shown == cli("show", stored["id"]).stdout


def test_compare_prints_the_contract_and_nothing_else(stored):
    eager, ort, recompute = stored["variants"]
    assert stored["format"] == 1
    assert [(v["name"], v["backend"], v["status"], v["message"]) for v in stored["variants"]] == [
        ("eager", "eager", "ok", ""),
        ("ort", "ort", "ok", ""),
        (RECOMPUTE, "ort", "ok", ""),
    ]
    assert eager["speedup"] is None
    assert ort["speedup"]["low"] < ort["speedup"]["ratio"] < ort["speedup"]["high"]
    assert ort["speedup"]["ratio"] == pytest.approx(eager["step_ms"] / ort["step_ms"])
    assert ort["samples_per_s"] == pytest.approx(10_000 / ort["step_ms"])
    assert ort["setup_s"] > 0
    assert "break_even_steps" in ort
    assert ort["memory"]["peak_bytes"] > ort["memory"]["activation_bytes"] > 0
    assert ort["parity"].items() >= {"verdict": "match", "first_step": None}.items()
    assert ort["parity"]["parameters"] == ort["parity"]["buffers"] == []
    assert recompute["switches"]["memory_optimization_level"].items() >= {"value": 1, "effect": "applied"}.items()
    assert list(ort["graphs"]) == ["exported", "post_processed", "pre_grad", "training", "execution"]
    assert all(map(os.path.isfile, ort["graphs"].values()))
    assert all(finding["text"] for finding in stored["findings"])


def test_inherited_switches_never_reach_a_worker(stored):
    with open(stored["variants"][0]["log"]) as log:
        assert "inherited: []" in log.read()
    assert any("ORTMODULE_FALLBACK_POLICY" in finding["text"] for finding in stored["findings"])


def test_a_stored_comparison_is_listed_shown_and_loaded(stored):
    import workbench

    assert as_json("show", stored["id"]) == stored == workbench.load("latest").to_dict()
    assert [entry["id"] for entry in as_json("list")] == [stored["id"]]
    assert stored["id"] in cli("list").stdout
    assert "Samples a second" in cli("show", "latest", "--all").stdout


def test_reports_and_diffs_come_from_the_store(stored, tmp_path):
    assert cli("report", stored["id"], "-o", tmp_path / "report.json").returncode == 0
    assert json.loads((tmp_path / "report.json").read_text())["variants"] == stored["variants"]
    exported = stored["variants"][1]["graphs"]["exported"]
    same = as_json("diff", exported, f"{stored['id']}/{RECOMPUTE}/exported")
    assert (same["added"], same["removed"], same["changed"]) == (0, 0, 0)
    assert as_json("diff", exported, "latest/ort/training")["added"] > same["unchanged"] / 2
    assert "only ort variants" in cli("diff", exported, "latest/eager/training").stderr


def test_switches_go_out_and_come_back(stored, monkeypatch):
    lines = cli("export", f"latest/{RECOMPUTE}", "--as", "env").stdout
    assert subprocess.check_output(command("import", "-"), input=lines, text=True) == f"{RECOMPUTE}\n"
    assert "allow_spinning" in cli("export", "ort:allow_spinning=false", "--as", "json").stderr
    monkeypatch.setenv("ORTMODULE_MEMORY_OPT_LEVEL", "2")
    found = as_json("effective", "ort:allow_spinning=off")
    assert found["memory_optimization_level"] == {
        "value": 2,
        "source": "environment",
        "detail": "ORTMODULE_MEMORY_OPT_LEVEL",
    }
    assert found["allow_spinning"]["source"] == "explicit"


def test_a_saved_experiment_runs_and_a_failure_gives_status_1(stored, tmp_path, monkeypatch):
    experiment = json.loads(cli("export", "latest").stdout)
    experiment |= {"workload": {"model": f"{MODELS}:turns_nan"}, "variants": experiment["variants"][:1]}
    (tmp_path / "saved.json").write_text(json.dumps(experiment), encoding="utf-8-sig")
    monkeypatch.setenv("ORT_WORKBENCH_HOME", str(tmp_path))
    result = as_json("run", tmp_path / "saved.json", status=1)
    assert result["variants"][0]["status"] == "failed"
    assert result["experiment"]["budget_s"] == 0.1


def test_the_reference_commands_print_json():
    assert {"name", "type", "default", "help", "env", "available", "reason"} <= as_json("options")[0].keys()
    assert len(as_json("models")) == 11
    assert "memory_optimization_level" in cli("options").stdout
    assert as_json("list") == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compare", "bret"], "Did you mean 'bert'"),
        (["compare", "mlp", "-v", "ort:memory_optimisation_level=1"], "Did you mean 'memory_optimization_level'"),
        (["compare", "mlp", "--device", "cpu", "-v", "ort:conv_algo_search=EXHAUSTIVE"], "needs a CUDA device"),
        (["compare", "mlp", "--budget", "1", "--steps", "5"], "not both"),
        (["compare", "mlp", "--budget", "nan"], "budget"),
        (["compare", "mlp", "--steps", "many"], "--steps"),
        (["compare", "mlp", "--size", "huge"], "'tiny', 'small' or 'base'"),
        (["compare", "bert-mlm", "--batch-size", "1000000"], "needs at least"),
        (["compare", "mlp", "--device", "ort", "-v", "compile"], "does not support"),
        (["compare", "mlp", "--save-weights", "/dev/null/x"], "Cannot save weights"),
        (["tune", "mlp", "--max-memory", "4"], "with its unit"),
        (["sweep", "mlp", "--over", "batch_size=8,x"], "batch_size"),
        (["show", "[red]nothing"], "'[red]nothing'"),
        (["run", "missing.json"], "No such file"),
        (["diff", "missing.onnx", "missing.onnx"], "missing.onnx"),
    ],
)
def test_bad_input_gives_status_2_and_one_message(arguments, cause):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_help_and_import_stay_light_and_the_public_names_stay():
    script = """
import sys, workbench, workbench.ui.cli
print(sorted(workbench.__all__), [getattr(workbench, name) and 0 for name in workbench.__all__].count(0))
sys.argv[1:] = ["compare", "--help"]
try:
    workbench.ui.cli.main()
except SystemExit:
    print("heavy:", {"torch", "gradio", "onnxruntime", "transformers"} & set(sys.modules))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    names = "Comparison InputError compare enable install load panel refine sweep tune wrap"
    assert printed.startswith(f"{names.split()} 11")
    assert "--grad-accum" in printed
    assert printed.endswith("heavy: set()\n")


@pytest.mark.parametrize(("number", "state"), [(signal.SIGINT, "cancelled"), (signal.SIGKILL, "interrupted")])
def test_no_worker_outlives_its_parent(tmp_path, number, state):
    pid_file = tmp_path / "pid"
    arguments = command("compare", f"{MODELS}:always_hangs", "-v", "eager", "--json")
    environment = os.environ | {"PID_FILE": str(pid_file), "TMPDIR": str(tmp_path)}
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE) as parent:
        while not (pid_file.exists() and pid_file.read_text()):
            assert parent.poll() is None
            time.sleep(0.1)
        family = psutil.Process(parent.pid).children(recursive=True)
        assert int(pid_file.read_text()) in [process.pid for process in family]
        assert as_json("list")[0]["state"] == "running"
        parent.send_signal(number)
        printed = parent.communicate(timeout=30)[0]
    _, alive = psutil.wait_procs(family, timeout=5)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert as_json("show", "latest")["state"] == state
    if number == signal.SIGINT:
        assert (parent.returncode, json.loads(printed)["variants"][0]["status"]) == (1, "cancelled")

import re
import subprocess
from pathlib import Path

import pytest

from workbench.errors import InputError
from workbench.experiment.switches import (
    SWITCHES,
    Effective,
    Imported,
    export_env,
    export_json,
    export_wrap_call,
    read_switches,
    resolve,
)
from workbench.experiment.switches.docs_table import with_current_table
from workbench.ui.cli import configuration

LEVEL, OPTIMIZER = "ORTMODULE_MEMORY_OPT_LEVEL", "ORTMODULE_ENABLE_COMPUTE_OPTIMIZER"
TWO = {"memory_optimization_level": 1, "enable_compute_optimizer": False}


@pytest.mark.parametrize(
    "text",
    [
        "ORTMODULE_MEMORY_OPT_LEVEL=1\nORTMODULE_ENABLE_COMPUTE_OPTIMIZER=0",
        "\ufeffexport ORTMODULE_MEMORY_OPT_LEVEL='1' # a\r\n\r\nexport ORTMODULE_ENABLE_COMPUTE_OPTIMIZER=\"off\"\r\n",
        "#!/bin/sh\n# don't: ORTMODULE_USE_TRITON=1\nORTMODULE_MEMORY_OPT_LEVEL=1 \\\n"
        "  ORTMODULE_ENABLE_COMPUTE_OPTIMIZER=false python train.py --lr=1",
        "export ORTMODULE_MEMORY_OPT_LEVEL=2; export ORTMODULE_MEMORY_OPT_LEVEL=1 ORTMODULE_ENABLE_COMPUTE_OPTIMIZER=0",
        "ORTMODULE_MEMORY_OPT_LEVEL = 1\nORTMODULE_ENABLE_COMPUTE_OPTIMIZER = False\nORTMODULE_CACHE_DIR= # none",
        "os.environ[\"ORTMODULE_MEMORY_OPT_LEVEL\"] = \"1\"\nos.environ['ORTMODULE_ENABLE_COMPUTE_OPTIMIZER'] = '0'",
        "ENV ORTMODULE_MEMORY_OPT_LEVEL 1\nENV ORTMODULE_ENABLE_COMPUTE_OPTIMIZER=0",
        'env:\n  ORTMODULE_MEMORY_OPT_LEVEL: "1"\n  ORTMODULE_ENABLE_COMPUTE_OPTIMIZER: no',
        'docker run -e "ORTMODULE_MEMORY_OPT_LEVEL=1" -e ORTMODULE_ENABLE_COMPUTE_OPTIMIZER=“0” image',
        "ORTMODULE_USE_TRITON=1\nunset ORTMODULE_USE_TRITON\nORTMODULE_ENABLE_ZERO_STAGE3=0\n"
        "ORTMODULE_MEMORY_OPT_LEVEL=1\necho $ORTMODULE_MEMORY_OPT_LEVEL set\nORTMODULE_ENABLE_COMPUTE_OPTIMIZER=0",
        *(
            form.replace("LEVEL", LEVEL).replace("OPTIMIZER", OPTIMIZER)
            for form in [
                'os.environ.setdefault("LEVEL", "1")\nos.environ.setdefault(\n    "OPTIMIZER",\n    "0",\n)',
                'environ["LEVEL"] = str(1)\nenviron.setdefault("LEVEL", "2")\nos.putenv("OPTIMIZER", "0")  # off',
                "os.environ.update({'LEVEL': '1', 'OPTIMIZER': '0'})",
                'os.environ.update({\n    "LEVEL": "1",  # recompute\n    "OPTIMIZER": "0"\n})',
                'os.environ.update(LEVEL="1", OPTIMIZER="0")',
                'env = dict(LEVEL=1, OPTIMIZER=False)\nif env["LEVEL"] == "2": print(os.getenv("OPTIMIZER", "1"))',
                'os.environ.update([("LEVEL", "1"), ("OPTIMIZER", "0")])',
                "{'LEVEL': '1', 'OPTIMIZER': '0'}",
                '{"job": {"name": "a", "env": {"LEVEL": 1, "OPTIMIZER": false}}}',
                "environment_variables:\n  \"LEVEL\": 1\n  'OPTIMIZER': 'false'  # off",
                'env:\n- name: LEVEL\n  value: "1"\n- name: OTHER\n  value: x\n- name: "OPTIMIZER"\n  value: "0"',
                'env:\n- value: "1"\n  name: LEVEL\n- value: "0"\n  name: OPTIMIZER\n- value: x\n  name: OTHER',
                "env: [{name: LEVEL, value: 1}, {value: 0, name: OPTIMIZER}]",
                '[\n {\n  "Name": "LEVEL",\n  "Value": "1"\n },\n {"Value":"0","Name":"OPTIMIZER"}\n]',
                'V1EnvVar(name="LEVEL", value="1"), V1EnvVar(value="0", name="OPTIMIZER")',
                "environment:\n  - LEVEL=1\n  - 'OPTIMIZER=0'",
                "sbatch --export=ALL,LEVEL=1,OPTIMIZER=0 job.sh",
                "$env:LEVEL = 1\rsetenv OPTIMIZER 0",
                "[env]\nLEVEL = '1'\n\"OPTIMIZER\" = false",
                "%env LEVEL=1\n%env OPTIMIZER 0",
                "LEVEL\t1\nOPTIMIZER,0",
            ]
        ),
    ],
)
def test_variables_are_read_as_people_write_them(text):
    found = read_switches(text)
    assert (found.switches, found.has_faults) == (TWO, False)
    others = set(re.findall(r"ORTMODULE_\w+", text)) - {LEVEL, OPTIMIZER}
    assert {re.match(r"Skipped (\w+):", sentence)[1] for sentence in found.skipped} == others


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("ORTMODULE_MEMORY_OPT_LEVL=1", "Did you mean 'ORTMODULE_MEMORY_OPT_LEVEL'"),
        ("ORTMODULE_LOG_LEVEL=high", "must be one of"),
        ("ORTMODULE_CACHE_DIR=$HOME/cache", "depends on the shell"),
        ("ORTMODULE_CACHE_DIR=${ORTMODULE_CACHE_DIR:-cache}", "depends on the shell"),
        ('docker run -e "ORTMODULE_CACHE_DIR=$(pwd)"', "depends on the shell"),
        ('ORTMODULE_CACHE_DIR="cache', "never closed"),
        ('os.environ["ORTMODULE_CACHE_DIR"] = folder', "computed"),
        ('os.environ["ORTMODULE_CACHE_DIR"] = f"{root}/cache"', "computed"),
        ('os.environ["ORTMODULE_CACHE_DIR"] = "cache" + name', "computed"),
        ('os.environ["ORTMODULE_PRINT_MEMORY_STATS"] = "1" if debug else "0"', "computed"),
        ('os.environ.update({"ORTMODULE_CACHE_DIR": args.cache})', "computed"),
        ("os.environ.update(ORTMODULE_CACHE_DIR=args.cache)", "computed"),
        ('ORTMODULE_CACHE_DIR = os.path.join(root, "cache")', "computed"),
        ('ORTMODULE_CACHE_DIR: "{{ .Values.cache }}"', "computed"),
        ("- name: ORTMODULE_CACHE_DIR\n  valueFrom: {}\n- name: OTHER\n  value: x", "no value"),
        ("# export ORTMODULE_LOG_LEVEL=INFO", "only in a comment"),
        ("Set ORTMODULE_CACHE_DIR to a fast disk.", "no value"),
        ('ORTMODULE_LOG_LEVEL=INFO\nos.environ.pop("ORTMODULE_LOG_LEVEL", None)', "unsets it"),
        ("ORTMODULE_USE_FLASH_ATTENTION=1", "written for Triton 2"),
        ("ORTMODULE_MEMORY_OPT_CONFIG=plans.json", "each choose what to recompute"),
    ],
)
def test_a_line_that_cannot_be_used_is_named_and_the_rest_is_imported(line, reason):
    found = read_switches(f'{line}\n{LEVEL}="1"\n{OPTIMIZER}="0"')
    (skipped,) = found.skipped
    assert found.switches == TWO
    assert skipped.startswith(f"Skipped {re.search('ORTMODULE_[A-Z_]+', line)[0]}: ")
    assert reason in skipped


@pytest.mark.parametrize(
    "form", ["NAME='my cache'", "NAME: my cache", 'os.environ["NAME"] = r"my cache"', "- name: NAME\n  value: my cache"]
)
def test_a_path_keeps_its_spaces(form):
    assert read_switches(form.replace("NAME", "ORTMODULE_CACHE_DIR")) == Imported({"ortmodule_cache_dir": "my cache"})


def test_a_bad_json_key_is_named_and_the_rest_is_imported():
    found = read_switches('{"UseStaticShapes": true, "OnnxOpsetVersion": 18, "DebugOptions": {"LogLevel": 7}}')
    assert found.switches == {"onnx_opset_version": 18}
    assert "Did you mean 'UseStaticShape'" in found.skipped[0]
    assert found.skipped[1].startswith("Skipped DebugOptions.LogLevel: ")


def test_the_command_names_what_it_skips_and_fails_only_if_that_is_everything(tmp_path, capsys):
    (script := tmp_path / "launch.sh").write_text(f"{LEVEL}=1 ORTMODULE_CACHE_DIR=$HOME")
    configuration.import_switches(str(script))
    printed = capsys.readouterr()
    assert printed.out == "ort:memory_optimization_level=1\n"
    assert printed.err.startswith("Skipped ORTMODULE_CACHE_DIR: ")
    script.write_text("ORTMODULE_CACHE_DIR=$HOME")
    with pytest.raises(InputError, match=r"Nothing was imported\. Skipped ORTMODULE_CACHE_DIR"):
        configuration.import_switches(str(script))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hello", "Found no settings"),
        ('{"UseStaticShape": tru', "not valid JSON"),
        ("[]", "must be an object"),
        pytest.param("x" * 2_000_000, "longer than", id="huge"),
    ],
)
def test_bad_configuration_is_refused_with_the_cause(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_switches(text)


def test_exported_variables_reach_a_real_shell_unchanged(tmp_path):
    path = 'it\'s $(touch made) `touch made`;\n"x" # y'
    checks = ("SKIP_CHECK_DEVICE", "SKIP_CHECK_BUILD_GRADIENT")
    carried = TWO | {"ortmodule_cache_dir": path, "skip_check": checks}
    exported = export_env(carried | {"use_static_shape": True})
    assert (exported.left_out, exported.needs_wrap) == (("use_static_shape",), ("enable_compute_optimizer",))
    script = exported.text + 'printf "%s@%s" "$ORTMODULE_CACHE_DIR" "$ORTMODULE_SKIPCHECK_POLICY"'
    printed = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert printed == f"{path}@{'|'.join(checks)}"
    assert not list(tmp_path.iterdir())
    assert read_switches(exported.text).switches == carried


def test_variables_that_ort_would_misread_are_not_exported():
    assert export_env({"aten_sdpa_fallback": False}).text == "unset ORTMODULE_ATEN_SDPA_FALLBACK\n"
    two_policies = {"fallback_policy": "FALLBACK_UNSUPPORTED_DATA+FALLBACK_UNSUPPORTED_DEVICE"}
    assert export_env(two_policies).left_out == ("fallback_policy",)


def test_json_round_trips_and_says_what_it_leaves_out():
    carried = {"propagate_cast_ops_allow": ("Softmax",), "log_level": "INFO", "onnx_opset_version": 18}
    exported = export_json(carried | {"memory_optimization_level": 1})
    assert exported.left_out == ("memory_optimization_level",)
    assert read_switches(exported.text).switches == carried


def test_the_wrap_call_keeps_text_as_text(monkeypatch):
    switches = TWO | {"save_onnx_path": "'); raise SystemExit('\n", "propagate_cast_ops_allow": ["Add", "Mul"]}
    monkeypatch.setattr("workbench.wrap", lambda model, **given: given)
    scope = {"model": None}
    exec(export_wrap_call(switches).text, scope)
    assert scope["model"] == {"recipe": "stock"} | switches


def test_precedence_is_explicit_then_json_then_environment_then_default(tmp_path):
    file = tmp_path / "ort.json"
    file.write_text('{"OnnxOpsetVersion": 16, "DebugOptions": {"LogLevel": "INFO"}}', encoding="utf-8-sig")
    environ = {
        "ORTMODULE_JSON_CONFIG_PATH": str(file),
        "ORTMODULE_ONNX_OPSET_VERSION": "not even read",
        "ORTMODULE_LOG_LEVEL": "ERROR",
        "ORTMODULE_MEMORY_OPT_LEVEL": "1",
    }
    found = resolve({"onnx_opset_version": 18}, environ, "cpu")
    assert found.keys() == SWITCHES.keys()
    assert found["onnx_opset_version"] == Effective(18, "explicit")
    assert found["log_level"] == Effective("INFO", "json", str(file))
    assert found["memory_optimization_level"] == Effective(1, "environment", "ORTMODULE_MEMORY_OPT_LEVEL")
    assert found["recompute_probe_config"] == Effective("1:1", "implied", "memory_optimization_level")
    assert found["use_static_shape"] == Effective(False, "default")


def test_explicit_plans_outrank_an_inherited_level():
    found = resolve({"recompute_plans": "BiasGelu"}, {"ORTMODULE_MEMORY_OPT_LEVEL": "1"})
    assert found["memory_optimization_level"] == Effective(0, "implied", "recompute_plans")


def test_an_inherited_gpu_setting_is_passed_over_on_the_cpu_but_a_bad_one_is_refused():
    found = resolve({}, {"ORTMODULE_CONV_ALGO_SEARCH": "EXHAUSTIVE"}, "cpu")["conv_algo_search"]
    assert found.value == "HEURISTIC"
    assert "needs a CUDA device" in found.detail
    with pytest.raises(InputError, match="ORTMODULE_MEMORY_OPT_LEVEL"):
        resolve({}, {"ORTMODULE_MEMORY_OPT_LEVEL": "7"})


def test_the_table_in_the_docs_is_current():
    page = (Path(__file__).parents[2] / "docs/switches.md").read_text(encoding="utf-8")
    assert page == with_current_table(page), "run: python -m workbench.experiment.switches.docs_table docs/switches.md"

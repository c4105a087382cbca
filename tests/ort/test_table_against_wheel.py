"""The table of switches is complete, and its defaults and exports are the wheel's."""

import logging
import re
import shlex
from pathlib import Path

import onnxruntime
import torch

from workbench.engine.backends import ort
from workbench.experiment.switches import SWITCHES, export_env, export_json
from workbench.experiment.switches.json_config import JSON_KEYS

TRAINING = Path(onnxruntime.__file__).parent / "training"
NOT_SETTABLE = {"_logger", "label_sparsity_ratio", "embed_sparsity_ratio"}  # ORT writes these, for its banner


def stock_options():
    from onnxruntime.training.ortmodule.options import _RuntimeOptions

    return _RuntimeOptions(logging.getLogger(__name__))


def fields(options):
    return {name: value for name, value in vars(options).items() if name not in NOT_SETTABLE}


def wrapped_options(switches):
    return ort.wrap(torch.nn.Linear(1, 1), switches)._torch_module._execution_manager(True)._runtime_options


def test_every_runtime_option_is_a_switch():
    assert fields(stock_options()).keys() <= {name for name, switch in SWITCHES.items() if switch.origin == "ortmodule"}


def test_the_variables_are_exactly_the_wheels():
    source = "".join(file.read_text() for file in TRAINING.rglob("*.py"))
    assert set(re.findall(r'"(ORTMODULE_[A-Z0-9_]+)"', source)) == {switch.env for switch in SWITCHES.values()} - {None}


def test_a_switch_that_is_only_a_variable_takes_its_name():
    options = fields(stock_options())
    for switch in SWITCHES.values():
        if switch.env and switch.name not in options:
            assert switch.name == switch.env.removeprefix("ORTMODULE_").lower()


def test_defaults_are_the_wheels_but_for_fallback():
    stock, ours = fields(stock_options()), fields(wrapped_options({}))
    assert {name for name in stock if stock[name] != ours[name]} == {"fallback_policy"}


def test_ort_reads_exported_variables_as_wrap_reads_the_switches(monkeypatch):
    switches = {
        "memory_optimization_level": 2,
        "enable_compute_optimizer": False,
        "onnx_opset_version": 18,
        "fallback_policy": "FALLBACK_UNSUPPORTED_DATA",
        "skip_check": "SKIP_CHECK_DEVICE+SKIP_CHECK_EXECUTION_AGENT",
        "deepcopy_before_model_export": False,
        "print_memory_stat_by_step": True,
    }
    ours = fields(wrapped_options(switches))
    for word in shlex.split(export_env(switches).text, comments=True):
        if word != "export":
            monkeypatch.setenv(*word.split("="))
    assert fields(stock_options()) == ours


def test_ort_loads_exported_json(tmp_path):
    from onnxruntime.training.ortmodule import ORTModule
    from onnxruntime.training.ortmodule.experimental.json_config import load_from_json

    loader = (TRAINING / "ortmodule/experimental/json_config/_load_config_from_json.py").read_text()
    assert set(re.findall(r'loading_key = "(\w+)"', loader)) == {key.split(".")[0] for key in JSON_KEYS.values()}
    switches = {
        "propagate_cast_ops_strategy": "NONE",
        "propagate_cast_ops_level": 2,
        "propagate_cast_ops_allow": ["Softmax"],
        "enable_grad_acc_optimization": True,
        "run_symbolic_shape_infer": False,
        "skip_check": ["SKIP_CHECK_DISABLED"],
        "onnx_opset_version": 18,
    }
    file = tmp_path / "ort.json"
    file.write_text(export_json(switches).text)
    stock = ORTModule(torch.nn.Linear(1, 1))
    load_from_json(stock, str(file))
    loaded = stock._torch_module._execution_manager(True)._runtime_options
    for ours in (wrapped_options(switches), wrapped_options({"json_config_path": file})):
        assert [getattr(loaded, name) for name in switches] == [getattr(ours, name) for name in switches]

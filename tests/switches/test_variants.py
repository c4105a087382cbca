import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.errors import InputError
from workbench.experiment.switches import (
    check_switches,
    describe,
    format_variant,
    parse_variant,
    plan_id,
    unavailable_reason,
)
from workbench.experiment.switches.plans import ort_plan


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("eager", ("eager", {})),
        (" ORT: ", ("ort", {})),
        ("ort:memory_optimization_level=1", ("ort", {"memory_optimization_level": 1})),
        ("ort: allow_spinning = Off , log_level=info,", ("ort", {"allow_spinning": False, "log_level": "INFO"})),
        ("ort:recompute_probe_config=0:1", ("ort", {"recompute_probe_config": "0:1"})),
        ("ort:recompute_plans=BiasGelu+Cast.Add", ("ort", {"recompute_plans": ("BiasGelu", "Cast.Add")})),
        ('ort:save_onnx_path="a,b=c",save_onnx=1', ("ort", {"save_onnx_path": "a,b=c", "save_onnx": True})),
    ],
)
def test_variants_are_read(text, expected):
    assert parse_variant(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("eagre", "Did you mean 'eager'"),
        ("", "no backend"),
        ("compile:allow_spinning=0", "is a switch of ort, not of compile"),
        ("ort:memory_optimisation_level=1", "Did you mean 'memory_optimization_level'"),
        ("ort:ORTMODULE_USE_TRITON=1", "Did you mean 'enable_triton'"),
        ("ort:use_static_shape", "use_static_shape=true"),
        ("ort:use_static_shape=maybe", "true or false"),
        ("ort:memory_optimization_level=3", "from 0 to 2"),
        ("ort:memory_optimization_level=0.5", "whole number"),
        ("ort:intra_op_num_threads=nan", "whole number"),
        ("ort:log_level=LOUD", "one of VERBOSE"),
        ("ort:save_onnx=1,save_onnx=0", "set twice"),
        ("ort:skip_check=", "at least one"),
        ("ort:fallback_policy=FALLBACK_DISABLE+FALLBACK_UNSUPPORTED_DATA", "cancels"),
        ("ort:recompute_plans=BiasGelu+:1:-1", "not the id of a recompute plan"),
        ("ort:recompute_plans=BiasGelu,memory_optimization_level=1", "Keep one"),
        ("ort:onnx_prefix=../x", "no slash"),
        ("ort:enable_zero_stage3_support=1", "unavailable"),
    ],
)
def test_bad_variants_are_refused_with_the_fix(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_variant(text)


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_any_path_survives_a_variant(path):
    switches = {"save_onnx_path": path, "skip_check": ("SKIP_CHECK_DEVICE", "SKIP_CHECK_BUILD_GRADIENT")}
    assert parse_variant(format_variant("ort", switches)) == ("ort", switches)


@pytest.mark.parametrize(
    ("plan", "identifier"),
    [
        ("BiasGelu+:1:-1", "BiasGelu"),
        ("Reshape+Where+:2:-1", "Reshape.Where-compromise"),
        ("Cast+:1:3,Add+Mul+:1:-1", "Cast@3/Add.Mul"),
        ("My Op.2+:1:-1", "My%20Op%2E2"),
    ],
)
def test_plan_ids_survive_a_variant_and_return_to_orts_spelling(plan, identifier):
    assert plan_id(plan) == identifier
    (parsed,) = parse_variant(f"ort:recompute_plans={identifier}")[1]["recompute_plans"]
    assert ort_plan(parsed) == plan


def test_python_values_are_typed(tmp_path):
    given = {"memory_optimization_level": 1.0, "save_onnx": 1, "save_onnx_path": tmp_path}
    checked = check_switches(given)
    assert checked == {"memory_optimization_level": 1, "save_onnx": True, "save_onnx_path": str(tmp_path)}
    assert [type(value) for value in checked.values()] == [int, bool, str]
    for wrong in ({"memory_optimization_level": True}, {"save_onnx": None}, {"recompute_plans": 3}):
        with pytest.raises(InputError):
            check_switches(wrong)


def test_a_cuda_switch_is_refused_only_on_the_cpu():
    switches = {"conv_algo_search": "EXHAUSTIVE"}
    assert check_switches(switches) == check_switches(switches, "cuda:1") == switches
    with pytest.raises(InputError, match="needs a CUDA device"):
        check_switches(switches, "cpu")
    row = next(row for row in describe("cpu") if row["name"] == "conv_algo_search")
    assert (row["available"], row["reason"]) == (False, unavailable_reason("conv_algo_search", "cpu"))


def test_files_are_checked_before_a_run(tmp_path):
    file = tmp_path / "plans.json"
    with pytest.raises(InputError, match="there is no file"):
        check_switches({"memory_optimizer_config_file_path": file}, "cpu")
    file.write_text('["BiasGelu"]')
    with pytest.raises(InputError, match="JSON list of plans"):
        check_switches({"memory_optimizer_config_file_path": file}, "cpu")
    with pytest.raises(InputError, match="must be a folder"):
        check_switches({"ortmodule_cache_dir": file / "inside"}, "cpu")

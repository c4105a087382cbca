"""A GPU that torch can use and ORT cannot, in every front end."""

import sys

import pytest
from typer.testing import CliRunner

import workbench
from tests.cuda import fake_nvml
from tests.runner.conftest import compare, without_profiles  # noqa: F401
from workbench import doctor, machine
from workbench.doctor import inventory
from workbench.errors import InputError
from workbench.inputs.request import build_experiment, prepare
from workbench.runner.tuning import moves, tune, tuner
from workbench.ui import cli
from workbench.ui.forms import PRESETS, devices, tune_form

FAKE_TORCH = """
class cuda:
    name, total_memory = "Radeon", 24 << 30
    is_available = device_count = lambda: 1
    get_device_properties = lambda index: cuda
"""


@pytest.fixture(autouse=True)
def forget_the_machine():
    remembered = (devices.device_for, devices.ort_problem, machine.amd_gpus)
    for function in remembered:
        function.cache_clear()
    yield
    for function in remembered:
        function.cache_clear()


def test_eager_and_compile_get_the_gpu(monkeypatch):
    fake_nvml.plug_in(monkeypatch)
    prepared = prepare(build_experiment("bert", doctor.WITHOUT_ORT, precision="bf16"))
    assert (prepared.experiment.device, prepared.notes) == ("cuda", ())


def test_ort_is_refused_and_goes_to_the_cpu_only_when_asked(monkeypatch):
    fake_nvml.plug_in(monkeypatch)
    with pytest.raises(InputError, match=r"ort cannot run on cuda: .* eager:recipe=fast.* --device cpu"):
        workbench.compare("bert")
    refusal = CliRunner().invoke(cli.app, ["compare", "bert"]).exception
    assert "ort cannot run on cuda" in str(refusal)
    assert prepare(build_experiment("bert", device="cpu")).experiment.device == "cpu"


def test_a_form_marks_the_ort_variants_and_can_still_tune(monkeypatch):
    fake_nvml.plug_in(monkeypatch)
    for draft in (preset.draft for preset in PRESETS):
        for variant in draft.variants:
            assert ("cannot run on cuda" in variant.problem(draft.device)) == (variant.backend == "ort")
            assert not variant.problem(draft.with_settings(device="cpu").device)
    searched, _ = tune_form.search(PRESETS[0].draft, "speed", "", None)
    assert prepare(searched.to_experiment()).experiment.device == "cuda"


@pytest.mark.parametrize(
    "settings", [{"variants": ["ort"]}, {"optimizer": "ort_fused_adam"}, {"balance_lengths": True}, {"device": "ort"}]
)
def test_whatever_needs_onnxruntime_is_refused_where_it_cannot_be_imported(settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    prepare(build_experiment("bert", ["eager"], device="cpu"))
    with pytest.raises(InputError, match="ORTModule cannot be imported"):
        prepare(build_experiment("bert", **{"variants": ["eager"], "device": "cpu"} | settings))


def test_tune_leaves_ort_out_and_says_so(compare, without_profiles, monkeypatch):  # noqa: F811
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    # Another eager stands in for `compile`, which takes a minute to set up.
    stand_in = tune.BASELINES[0].model_copy(update={"name": "other"})
    monkeypatch.setattr(tune, "_WITHOUT_ORT", (tune.BASELINES[0], stand_in))
    monkeypatch.setattr(moves, "BACKENDS", ("eager", "ort"))
    result = compare(":ordinary", "eager", runner=tuner())
    assert [candidate.name for candidate in result.record.search.candidates] == ["eager:recipe=fast"]
    assert result.ok
    assert any("left out ort" in note for note in result.record.notes)


def test_an_amd_gpu_is_taken_and_a_rocm_provider_is_called_untested(monkeypatch, tmp_path):
    (tmp_path / "torch.py").write_text(FAKE_TORCH)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    fake_nvml.use_torch_for(monkeypatch, hip="7.0")
    assert doctor.choose_device("auto") == ("cuda", "ROCm is usable: Radeon.")
    assert machine.describe("cuda").gpu == "Radeon"
    assert prepare(build_experiment("bert", ["eager"], precision="bf16")).notes == ()
    with pytest.raises(InputError, match="no ROCMExecutionProvider"):
        prepare(build_experiment("bert"))
    monkeypatch.setattr(inventory, "_in_onnxruntime", lambda part: True)
    assert prepare(build_experiment("bert")).notes == (doctor.ROCM_IS_UNTESTED,)


@pytest.mark.parametrize(("device", "ok"), [("auto", True), ("cuda", False)])
def test_doctor_compares_on_the_gpu_without_ort(device, ok, monkeypatch):
    fake_nvml.plug_in(monkeypatch, exclusive=True)
    passed, asked = doctor.Check(name="passed", ok=True, detail=""), []
    monkeypatch.setattr(doctor, "training_checks", lambda device, _: asked.append(device) or [passed])
    monkeypatch.setattr(doctor, "comparison_check", lambda *given: asked.append(given[:3]) or passed)
    diagnosis = doctor.run_checks(device)
    assert (diagnosis.device, diagnosis.ok) == ("cuda", ok)
    assert asked == ["cpu", ("cuda", ["eager", "eager:recipe=fast"], 1)]
    assert any("exclusive-process mode" in check.detail for check in diagnosis.checks)
    assert any(check.fix for check in diagnosis.checks)

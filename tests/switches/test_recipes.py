import pytest

from workbench import InputError
from workbench.experiment.switches import export_env, export_json, export_wrap_call, resolve
from workbench.experiment.switches.check import check_switches
from workbench.experiment.switches.recipes import RECIPES, REWRITES, recipe_switches


def test_a_recipe_sets_defaults_and_an_explicit_switch_wins():
    found = resolve({"recipe": "safe", "torch_fallback": False})
    assert (found["capture"].value, found["capture"].source, found["capture"].detail) == (
        "guarded",
        "implied",
        "recipe",
    )
    assert (found["torch_fallback"].value, found["torch_fallback"].source) == (False, "explicit")
    assert resolve({})["capture"].value == "trace"


def test_exports_name_what_a_recipe_sets_where_they_cannot_carry_it():
    assert "recipe='safe'" in export_wrap_call({"recipe": "safe"}).text
    for export in (export_env, export_json):
        assert export({"recipe": "safe"}).left_out == ("recipe", "capture", "torch_fallback", "skip_frozen_weights")
        assert export({"recipe": "stock"}) == export({})


def test_recipes_hold_valid_switches():
    for switches in (recipe_switches(name, device) for name in RECIPES for device in (None, "cpu", "cuda:1")):
        assert check_switches(switches) == switches


def implied(switches, device):
    return {name: item.value for name, item in resolve(switches, {}, device).items() if item.source == "implied"}


def test_the_fast_recipe_is_the_safe_one_with_what_suits_the_device():
    on_cpu, on_gpu = (implied({"recipe": "fast"}, device) for device in ("cpu", "cuda:0"))
    assert RECIPES["safe"].items() <= on_cpu.items() & on_gpu.items()
    assert on_cpu.keys() - on_gpu.keys() == {"torch_kernels", "allow_spinning"}
    assert implied({"recipe": "fast", "chunked_loss": False}, "cpu").keys() == on_cpu.keys() - {"chunked_loss"}


@pytest.mark.parametrize("backend", ["eager", "compile"])
def test_every_backend_takes_the_recipes_and_inherits_nothing_from_orts_variables(backend):
    def turned_on(**switches):
        found = resolve(switches, {"ORTMODULE_MEMORY_OPT_LEVEL": "1"}, "cuda", backend)
        return {name for name, item in found.items() if item.value is True}

    assert turned_on(recipe="safe") == set()
    assert turned_on(recipe="fast", chunked_loss=False) == {*REWRITES, "loss_as_submodule"} - {"chunked_loss"}
    with pytest.raises(InputError, match=f"capture is a switch of ort, not of {backend}"):
        turned_on(capture="guarded")


def test_rewrites_go_with_a_guarded_capture():
    assert implied({"chunked_loss": True}, "cpu") == {"capture": "guarded"}
    assert not any(map(implied({"recipe": "fast", "capture": "trace"}, "cpu").get, REWRITES))
    with pytest.raises(InputError, match="fused_attention rewrites the graph of capture=guarded"):
        check_switches({"capture": "trace", "fused_attention": True})

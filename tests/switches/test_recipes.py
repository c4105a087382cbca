from workbench.experiment.switches import export_env, export_json, export_wrap_call, resolve
from workbench.experiment.switches.check import check_switches
from workbench.experiment.switches.recipes import RECIPES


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
        assert export({"recipe": "safe"}).left_out == ("recipe", "capture", "torch_fallback")


def test_recipes_hold_valid_switches():
    assert all(check_switches(switches) == switches for switches in RECIPES.values())

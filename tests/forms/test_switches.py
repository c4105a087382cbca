from workbench.experiment.switches import SWITCHES
from workbench.ui.forms import COMMON, Draft, groups, matches, switch_states


def test_every_switch_is_in_one_group_and_the_common_ones_come_first():
    grouped = groups()
    assert sorted(switch.name for group in grouped.values() for switch in group) == sorted(SWITCHES)
    assert next(iter(grouped)) == COMMON
    common = [name for name, switch in SWITCHES.items() if switch.common and name != "recipe"]
    assert [switch.name for switch in grouped[COMMON]] == ["recipe", *common]


def test_search_looks_in_names_variables_and_help():
    def found(query):
        return {name for name, switch in SWITCHES.items() if matches(switch, query)}

    assert found("ORTMODULE_MEMORY_OPT_LEVEL") >= {"memory_optimization_level"}
    assert found("shape static") == {"use_static_shape"}
    assert found("cuDNN") == {"conv_algo_search"}
    assert found("") == set(SWITCHES)


def test_a_switch_set_back_is_no_longer_changed():
    draft = Draft.of("mlp").set_switch("allow_spinning", False)
    assert switch_states(draft.current.switches, "cpu")["allow_spinning"].changed
    assert draft.set_switch("allow_spinning", True).current.switches == {}


def test_an_unavailable_switch_is_locked_unless_it_must_be_set_back():
    state = switch_states({}, "cpu")["enable_tuning"]
    assert state.locked and "CUDA" in state.note
    assert not switch_states({}, "cuda")["enable_tuning"].locked
    assert not switch_states({"enable_tuning": True}, "cpu")["enable_tuning"].locked


def test_a_value_that_another_switch_implies_is_shown_and_can_be_overruled():
    draft = Draft.of("bert").set_switch("memory_optimization_level", 1)
    state = switch_states(draft.current.switches, "cpu")["recompute_probe_config"]
    assert (state.value, state.changed, state.note) == ("1:1", False, "Follows memory_optimization_level.")
    assert draft.set_switch("recompute_probe_config", "1:0").current.switches["recompute_probe_config"] == "1:0"


def test_showing_a_path_switch_does_not_read_its_file(tmp_path):
    config = tmp_path / "config.json"
    config.write_text('{"UseStaticShape": true}')
    assert switch_states({"json_config_path": str(config)}, "cpu")["use_static_shape"].value is False


def test_what_a_recipe_sets_can_be_turned_off():
    draft = Draft.of("mlp").set_switch("recipe", "safe")
    state = switch_states(draft.current.switches, "cpu")["torch_fallback"]
    assert state.value is True and not state.locked
    assert draft.set_switch("torch_fallback", False).current.switches == {"recipe": "safe", "torch_fallback": False}
    assert draft.set_switch("torch_fallback", True).current.switches == {"recipe": "safe"}


def test_the_item_that_cancels_the_others_never_stays_beside_them():
    def tick(draft, *items):
        return draft.set_switch("fallback_policy", list(items))

    draft = tick(Draft.of("mlp"), "FALLBACK_DISABLE", "FALLBACK_UNSUPPORTED_DATA")
    assert draft.names[1] == "ort:fallback_policy=FALLBACK_UNSUPPORTED_DATA"
    assert tick(draft, "FALLBACK_DISABLE", "FALLBACK_UNSUPPORTED_DATA").names == tick(draft).names == ["eager", "ort"]


def test_what_a_recipe_sets_on_this_device_is_shown_and_can_be_set_back():
    draft = Draft.of("mlp", ["ort:recipe=fast"], device="cpu")
    state = switch_states(draft.current.switches, "cpu")["allow_spinning"]
    assert (state.value, state.note) == (False, "Follows recipe.")
    assert switch_states(draft.current.switches, "cuda")["allow_spinning"].value is True
    assert draft.set_switch("allow_spinning", True).names == ["ort:recipe=fast,allow_spinning=true"]
    assert draft.set_switch("torch_kernels", []).to_experiment().variants[0].switches["torch_kernels"] == ()

"""Every switch that is available on the CPU trains like eager, and shows where the table says that it does."""

import json

import onnx
import pytest
import torch

from tests.ort.models import Transformer, assert_trains_like_eager, executed, operators, tokens
from workbench.engine.backends import ort
from workbench.experiment.switches import SWITCHES, plan_id, unavailable_reason
from workbench.experiment.switches.recipes import REWRITES

AVAILABLE = [switch for switch in SWITCHES.values() if unavailable_reason(switch.name, "cpu") is None]
VALUES = {
    "memory_optimization_level": 1,
    "recompute_probe_config": "0:1",
    "recompute_plans": "BiasGelu",
    "propagate_cast_ops_strategy": "NONE",
    "propagate_cast_ops_level": 2,
    "propagate_cast_ops_allow": "Softmax",
    "onnx_opset_version": 20,
    "intra_op_num_threads": 1,
    "skip_check": "SKIP_CHECK_DISABLED",
    "fallback_policy": "FALLBACK_UNSUPPORTED_ONNX_MODEL",
    "log_level": "FATAL",
    "onnx_prefix": "other",
    "capture": "guarded",
    "recipe": "safe",
    "torch_kernels": "+".join(SWITCHES["torch_kernels"].choices),
}
FILES = {"memory_optimizer_config_file_path": ["BiasGelu+:1:-1"], "json_config_path": {"OnnxOpsetVersion": 18}}
GRAPH_CHANGES = {
    # name: an operator, and how many the executed graph then has
    "enable_compute_optimizer": ("ShrunkenGather", 0),
    "enable_label_sparse_optimizer": ("ShrunkenGather", 0),
    "enable_embedding_sparse_optimizer": ("ShrunkenGather", 2),  # label sparsity stays
    "memory_optimization_level": ("BiasGelu", 2),
    "memory_optimizer_config_file_path": ("BiasGelu", 2),
    "recompute_plans": ("BiasGelu", 2),
    "use_memory_efficient_gradient": ("InvertibleLayerNormalizationGrad", 2),
}


def other_value(switch, folder):
    if switch.type == "bool":
        return not switch.default
    if switch.name in FILES:
        (folder / "config.json").write_text(json.dumps(FILES[switch.name]))
        return folder / "config.json"
    return folder / "new" if switch.type == "path" else VALUES[switch.name]


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    return assert_trains_like_eager(Transformer(), [tokens()], graph_dir=tmp_path_factory.mktemp("graphs"))


def test_at_least_nine_on_off_switches_are_available():
    assert sum(switch.type == "bool" and switch.origin == "ortmodule" for switch in AVAILABLE) >= 9


def test_the_session_and_graph_are_as_shipped(shipped):
    from onnxruntime.training.ortmodule import ORTModule

    from workbench.engine.backends.ort.inspection import _session_settings

    stock = ORTModule(torch.nn.Linear(2, 2))
    stock(torch.ones(1, 2))
    report = ort.report(shipped)
    assert (
        _session_settings(stock._torch_module._execution_manager(True)._execution_agent).items()
        < report.session.items()
    )
    assert (executed(shipped)["ShrunkenGather"], executed(shipped)["BiasGelu"]) == (2, 1)
    assert (report.label_density, report.has_loss_submodule, report.mends, report.trace_notes) == (0.25, True, (), ())
    assert "BiasGelu+:1:-1" in report.recompute_log
    assert plan_id("BiasGelu+:1:-1") == VALUES["recompute_plans"]


@pytest.mark.parametrize("switch", AVAILABLE, ids=lambda switch: switch.name)
def test_a_switch_away_from_its_default_trains_like_eager(switch, shipped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    switches = {switch.name: other_value(switch, tmp_path)}
    batches = [tokens(), tokens(), tokens(), tokens(3, 12), tokens()]
    wrapped = assert_trains_like_eager(Transformer(), batches, graph_dir=tmp_path / "graphs", **switches)
    report = ort.report(wrapped)
    assert report.fallback_reason is None
    if switch.shows_in == "session":
        assert report.session != ort.report(shipped).session
    elif switch.name in REWRITES:
        assert report.session == ort.report(shipped).session | {"capture": "guarded"}
        assert report.rewrite_faults == ()
    elif switch.group != "Memory":
        assert report.session == ort.report(shipped).session
    if switch.name in GRAPH_CHANGES:
        operator, count = GRAPH_CHANGES[switch.name]
        assert executed(wrapped)[operator] == count


def test_a_static_graph_folds_shapes_and_is_rebuilt_for_another_shape(shipped, tmp_path):
    batches = [tokens(), tokens(3, 12)]
    wrapped = assert_trains_like_eager(Transformer(), batches, graph_dir=tmp_path, use_static_shape=True)
    assert executed(wrapped)["Shape"] < executed(shipped)["Shape"]


def test_with_every_check_on_buffers_and_numbers_pass_and_an_input_can_start_to_need_a_gradient():
    class Scaled(torch.nn.Linear):
        def __init__(self):
            super().__init__(2, 1)
            self.register_buffer("shift", torch.ones(2))

        def forward(self, x, scale):
            return (super().forward(x + self.shift) * scale).sum()

    module, x = Scaled(), torch.ones(1, 2)
    wrapped = assert_trains_like_eager(module, [(x, 2.0), (x, 3.0)], skip_check="SKIP_CHECK_DISABLED")
    wrapped(x.requires_grad_(), 3.0).backward()
    torch.testing.assert_close(x.grad, 3 * module.weight.detach())


def test_evaluation_honours_the_switches(tmp_path):
    module, batch = Transformer(), tokens()
    switches = {"onnx_opset_version": 14, "save_onnx": True, "save_onnx_path": tmp_path, "intra_op_num_threads": 1}
    wrapped = ort.wrap(module, switches)
    with torch.no_grad():
        torch.testing.assert_close(wrapped(*batch), module(*batch))
    torch.testing.assert_close(wrapped.eval()(*batch), module(*batch))
    exported = tmp_path / "model_torch_exported_inference.onnx"
    assert onnx.load(exported).opset_import[0].version == 14
    assert operators(exported)["PythonOp"] == 0
    session = wrapped._torch_module._execution_manager(False)._execution_agent._inference_session
    assert session.get_session_options().intra_op_num_threads == 1


def test_a_module_wrapped_in_eval_mode_keeps_its_switches_and_prints_its_phases(tmp_path, capsys):
    switches = {"memory_optimization_level": 1, "print_memory_stat_by_step": True}
    wrapped = assert_trains_like_eager(Transformer().eval(), [tokens()], graph_dir=tmp_path, **switches)
    assert executed(wrapped)["BiasGelu"] == 2
    phases = [line.split(": ")[0] for line in capsys.readouterr().out.splitlines() if "ORTModule memory" in line]
    expected = ("pre_forward", "post_forward", "pre_backward", "post_backward")
    assert phases == [f"ORTModule memory, step 0, {phase}" for phase in expected]
    (wrapped(*tokens()) + wrapped(*tokens())).backward()  # ORT's own observer raises at a second forward
    assert "step 2, post_backward" in capsys.readouterr().out

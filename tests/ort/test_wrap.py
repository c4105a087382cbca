import contextlib
import copy
import io
import json
import os
import subprocess
import sys

import onnx
import pytest
import torch
from torch import nn

from tests.ort.models import WIDTH, Formula, Transformer, assert_trains_like_eager, executed, rows, tokens
from workbench.engine.backends import ort
from workbench.errors import InputError
from workbench.experiment.observations import STAGES
from workbench.experiment.switches import export_wrap_call


def unsupported(x, row):
    return torch.special.i0(x) * row


def test_installing_is_lazy_fork_safe_and_leaves_torch_and_the_environment_alone():
    script = """
import inspect, os, sys
from workbench import doctor
from workbench.engine.backends import ort
from workbench.experiment import switches
assert not {"torch", "onnxruntime"} & set(sys.modules)
import numpy, torch
before = len(os.listdir("/proc/self/task")), torch.onnx.export, torch.cuda.nvtx.range_push
variables = {name: value for name, value in os.environ.items() if name.startswith("ORTMODULE_")}
ort.install(); ort.install()
assert before == (len(os.listdir("/proc/self/task")), torch.onnx.export, torch.cuda.nvtx.range_push)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
from tests.ort.models import *
wrapped = assert_trains_like_eager(Transformer(), [tokens()])
assert ort.report(wrapped).session["deepcopy_before_model_export"] == "False"
assert variables == {name: value for name, value in os.environ.items() if name.startswith("ORTMODULE_")}
"""
    # ORT itself would fail on the spelling of either value.
    variables = {"ORTMODULE_DEEPCOPY_BEFORE_MODEL_EXPORT": "off", "ORTMODULE_USE_EFFICIENT_ATTENTION": "no"}
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | variables, cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_each_module_keeps_its_own_switches_which_outrank_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTMODULE_ENABLE_CUSTOM_AUTOGRAD", "0")
    inherits = ort.wrap(Transformer(), {}, graph_dir=tmp_path / "inherits")
    explicit = ort.wrap(Transformer(), {"enable_custom_autograd_function": True}, graph_dir=tmp_path / "explicit")
    for wrapped in (inherits, explicit):
        wrapped(*tokens()).backward()
    assert (executed(inherits)["ShrunkenGather"], executed(explicit)["ShrunkenGather"]) == (0, 2)


def test_the_exported_call_gives_the_graph_that_was_measured(tmp_path):
    switches = {"memory_optimization_level": 1, "enable_label_sparse_optimizer": False, "use_static_shape": True}
    switches |= {"save_onnx": True, "save_onnx_path": tmp_path}
    measured = ort.wrap(Transformer(), switches, graph_dir=tmp_path / "measured")
    measured(*tokens()).backward()
    saved = tmp_path / "model_execution_model_training.onnx"
    saved.unlink()
    scope = {"model": Transformer()}
    exec(export_wrap_call(switches).text, scope)
    scope["model"](*tokens()).backward()
    graphs = [onnx.load(file).graph for file in (saved, ort.graph_files(measured)["execution"])]
    ours, theirs = (sorted((node.op_type, node.name) for node in graph.node) for graph in graphs)
    assert ours == theirs


def test_graphs_and_the_profile_are_written(tmp_path):
    switches = {"save_onnx": True, "save_onnx_path": tmp_path / "mine", "onnx_prefix": "x"}
    wrapped = ort.wrap(Transformer(), switches, graph_dir=tmp_path / "graphs", profile_prefix=tmp_path / "p" / "p")
    wrapped(*tokens()).backward()
    assert ort.graph_files(wrapped) == {stage: tmp_path / "graphs" / f"{stage}.onnx" for stage in STAGES}
    assert len(list((tmp_path / "mine").glob("x_*_training.onnx"))) == 5
    profile = ort.end_profiling(wrapped)
    assert list((tmp_path / "p").iterdir()) == [profile]
    assert any("/first_norm/" in event["name"] for event in json.loads(profile.read_text()))


def test_the_export_leaves_the_module_as_it_was():
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.frozen = nn.Linear(WIDTH, 1), nn.Dropout(0.5).eval()
            self.register_buffer("seen", torch.zeros(()))
            self.calls, self.history = 0, []

        def forward(self, x):
            self.seen.add_(1)
            self.calls += 1
            self.history.append(1)
            self.cached = x
            return self.linear(x).sum()

    module = Stateful()
    wrapped = ort.wrap(module, {"deepcopy_before_model_export": False})
    wrapped(*rows()).backward()
    assert (module.seen, module.calls, module.history, module.frozen.training) == (0, 0, [], False)
    assert not hasattr(module, "cached")
    assert list(wrapped.state_dict()) == list(module.state_dict())
    texts = " ".join(note.text for note in ort.report(wrapped).trace_notes)
    assert "attribute calls" in texts
    assert "put frozen in training mode" in ort.report(wrapped).mends[0].text


def test_a_wrapped_module_can_be_copied_and_exports_where_stdout_is_no_file():
    wrapped = ort.wrap(Transformer(), {"memory_optimization_level": 1, "allow_spinning": False})
    batch = tokens()
    with contextlib.redirect_stdout(io.StringIO()):
        loss = wrapped(*batch)
    copied = copy.deepcopy(wrapped)
    torch.testing.assert_close(copied(*batch), loss)
    assert ort.report(copied).session == ort.report(wrapped).session


@pytest.mark.parametrize(
    ("module", "switches", "message"),
    [
        (lambda: nn.DataParallel(nn.Linear(1, 1)), {}, "DistributedDataParallel"),
        (lambda: ort.wrap(nn.Linear(1, 1), {}), {}, "already an ORTModule"),
        (lambda: nn.LazyLinear(1), {}, "lazy layers"),
        (lambda: torch.relu, {}, "wraps a torch.nn.Module"),
        (Transformer, {"use_static_shapes": True}, "Did you mean 'use_static_shape'"),
    ],
)
def test_what_cannot_be_wrapped_is_refused(module, switches, message):
    with pytest.raises(InputError, match=message):
        ort.wrap(module(), switches)


def test_a_gpu_switch_is_refused_for_a_module_on_the_cpu():
    with pytest.raises(InputError, match="needs a CUDA device"):
        ort.wrap(Transformer(), {"conv_algo_search": "EXHAUSTIVE"})(*tokens())


def test_fallback_is_off_unless_asked_for_and_then_gives_its_reason():
    with pytest.raises(Exception, match="i0"):
        ort.wrap(Formula(unsupported), {})(*rows())
    switches = {"fallback_policy": "FALLBACK_UNSUPPORTED_ONNX_MODEL", "fallback_retry": True}
    reason = ort.report(assert_trains_like_eager(Formula(unsupported), [rows(), rows()], **switches)).fallback_reason
    assert "i0" in reason
    assert "\n" not in reason


def test_an_error_in_an_aten_callback_arrives_as_itself_and_training_goes_on():
    module = Transformer()
    wrapped = ort.wrap(module, {})
    ids, labels = tokens()
    wrapped(ids, labels).backward()
    with pytest.raises(IndexError, match="out of range"):
        wrapped(ids + 1000, labels)
    torch.testing.assert_close(wrapped(ids, labels), module(ids, labels))


def test_a_decoder_that_returns_its_cache_trains():
    from transformers import GPT2Config, GPT2LMHeadModel

    dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    module = GPT2LMHeadModel(GPT2Config(vocab_size=24, n_embd=WIDTH, n_layer=1, n_head=2, n_positions=8, **dropout))
    ids, _ = tokens()
    wrapped = assert_trains_like_eager(module, [{"input_ids": ids, "labels": ids}])
    assert module.config.use_cache
    assert "generation_cache" in [mend.name for mend in ort.report(wrapped).mends]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, row: torch.diff(x, n=2, dim=0, prepend=row, append=2 * row),
        lambda x, row: x * row * (x > 0).cumsum(1),
        lambda x, row: torch.conv2d(x.unflatten(-1, (1, -1, 4)), row.view(1, 1, 2, 4)),
    ],
    ids=["diff", "cumsum", "unflatten"],
)
def test_operators_that_the_exporter_lacks_or_botches(function):
    assert_trains_like_eager(Formula(function), [rows(), rows(2)])


def test_labels_given_by_keyword_and_a_loss_that_ort_cannot_shrink(tmp_path):
    class Model(Transformer):
        def __init__(self):
            super().__init__()
            self.unreduced = nn.CrossEntropyLoss(reduction="none")

        def forward(self, ids, labels):
            logits = self.head(self.embedding(ids)).flatten(0, 1)
            return self.loss(logits, target=labels.flatten()) + self.unreduced(logits, labels.flatten()).sum()

    wrapped = assert_trains_like_eager(Model(), [tokens()], graph_dir=tmp_path)
    assert executed(wrapped)["ShrunkenGather"] > 0
    assert executed(wrapped)["PythonOp"] == 0

"""`workbench.enable` leaves the object as it is, and changes only how its training steps run."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn

import workbench
from tests.compiler import token_models as made
from tests.ort.against_eager import quick_exports as quick_exports
from workbench.engine.compiler.ops import cpu
from workbench.errors import MismatchError, NotAcceleratedWarning


@pytest.mark.parametrize("backend", ["eager", "ort"])
def test_the_object_keeps_its_class_weights_hooks_and_methods(backend):
    plain, inputs = made.llama(num_hidden_layers=1), made.named(*made.BATCHES[0])
    model, calls = copy.deepcopy(plain), []
    assert workbench.enable(model, backend, recipe="fast", check_every=2) is model
    assert type(model) is type(plain) and model.state_dict().keys() == plain.state_dict().keys()
    torch.testing.assert_close(made.loss_and_gradients(model, inputs), made.loss_and_gradients(plain, inputs))
    assert not isinstance(model(**inputs).logits, torch.Tensor)

    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        clone.lm_head.weight.data.zero_()
        assert not clone(**inputs).logits.any()
    generated = [side.eval().generate(inputs["input_ids"][:1], max_new_tokens=3) for side in (model, plain)]
    assert torch.equal(*generated)

    model.train().register_forward_hook(lambda *_: calls.append("model"))
    model.lm_head.register_forward_pre_hook(lambda *_: calls.append("head"))
    model(**inputs)
    assert calls == ["head", "model"]


@pytest.mark.parametrize("switches", [{}, {"recipe": "stock"}])
def test_the_default_is_ort_under_the_safe_recipe(switches):
    from workbench.engine.backends import ort

    model = workbench.enable(nn.Linear(3, 2), **switches)
    model(torch.ones(4, 3)).sum().backward()
    report = ort.report(model._compiled_call_impl.backend.model)
    assert (report.session["capture"], report.ort_share) == ("trace" if switches else "guarded", 1)
    assert model.weight.grad.tolist() == [[4] * 3] * 2


def test_check_every_finds_a_kernel_that_goes_wrong_later(monkeypatch):
    monkeypatch.setattr(cpu, "onednn_is_faster", lambda: True)
    model = workbench.enable(nn.Sequential(nn.Linear(256, 256), nn.Dropout()), "eager", 2, recipe="fast")
    assert (model(torch.ones(4, 256)) == 0).float().mean() == pytest.approx(0.5, abs=0.1)
    monkeypatch.setattr(cpu, "_linear", lambda *args: nn.functional.linear(*args[:3]) * 1.01)
    with pytest.raises(MismatchError, match="At step 2"):
        model(torch.ones(4, 256))


def test_bad_arguments_are_refused():
    for target, options, words in (
        (len, {}, "takes a torch.nn.Module"),
        (nn.ReLU(), {"backend": "eagre"}, "Did you mean 'eager'"),
        (nn.ReLU(), {"backend": "compile", "capture": "trace"}, "a switch of ort"),
        (nn.ReLU(), {"backend": "eager", "check_every": 0}, "check_every"),
        (nn.ReLU(), {"backend": "eager", "gradient_checkpointing": True}, "no gradient checkpointing"),
    ):
        with pytest.raises(workbench.InputError, match=words):
            workbench.enable(target, **options)


def test_eager_and_compile_never_import_onnx_runtime():
    script = """
import sys, torch, workbench
for backend in ("eager", "compile"):
    for recipe in ("safe", "fast"):
        model = workbench.enable(torch.nn.Linear(3, 2, bias=False), backend, recipe=recipe, check_every=5)
        model(torch.ones(4, 3)).sum().backward()
        assert model.weight.grad.tolist() == [[4] * 3] * 2
assert "onnxruntime" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_warns_once_if_next_to_nothing_is_accelerated():
    class Hidden(nn.Linear):
        forward = torch.compiler.disable(nn.Linear.forward)

    for module, backend, words in (
        (Hidden(3, 2), "ort", "ORT ran 0%"),
        (nn.Linear(3, 2).eval(), "eager", "model.train"),
    ):
        workbench.enable(module, backend, recipe="fast")
        with pytest.warns(NotAcceleratedWarning, match=words) as caught:
            for _ in range(7):
                module(torch.ones(4, 3)).sum().backward()
        assert [each.category for each in caught].count(NotAcceleratedWarning) == 1

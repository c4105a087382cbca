"""What a worker gets of the user's objects, in one process."""

import functools
import gc
import importlib
import itertools
import os
import random
import sys
import threading
import weakref
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import BatchEncoding

import workbench
from tests.workloads.helpers import tiny_transformer
from workbench import InputError, machine
from workbench.engine import workloads
from workbench.inputs import factories, objects, reproduce
from workbench.inputs.packing import unpack
from workbench.inputs.request import build_experiment, prepare

PAIRS = [(torch.ones(2, 4), torch.zeros(2, 4))]


def prepared(model, batches=None, loss_fn=None, **settings):
    own = objects.adopt(model, batches, loss_fn)
    return prepare(build_experiment(own, **{"device": "cpu"} | settings), own)


def copied(*args, **settings):
    ready = prepared(*args, **settings)
    return workloads.build(ready.experiment.workload, unpack(ready.factory))


def first_loss(workload):
    return workload.loss(workload.module, next(workload.batches()))


def loader(**options):
    return DataLoader(TensorDataset(torch.arange(48.0).view(12, 4), torch.zeros(12, 4)), **{"batch_size": 2} | options)


def test_tensors_keep_their_values_ties_views_and_hooks():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    model.register_buffer("table", torch.arange(12, dtype=torch.bfloat16).view(3, 4))
    model.column, model.empty, model.sparse = model.table[:, 1], torch.empty(0, 3), torch.eye(2).to_sparse()
    model.kept, model.array = model[0](torch.ones(4)), np.arange(5)
    model[1].bias.register_hook(lambda gradient: gradient * 0)

    workload = copied(model, PAIRS, nn.MSELoss())
    copy = workload.module
    torch.testing.assert_close(copy.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert copy[1].weight is copy[0].weight and copy[0].weight.data_ptr() != model[0].weight.data_ptr()
    assert (copy[0].bias.requires_grad, copy.kept.requires_grad, copy.empty.shape) == (False, False, (0, 3))
    copy.table.add_(1)
    assert (copy.column.tolist(), copy.array.sum(), copy.sparse.sum()) == ([2, 6, 10], 10, 2)
    first_loss(workload).backward()
    assert copy[0].weight.grad.any() and not copy[1].bias.grad.any()
    model.table.resize_(100)  # NumPy's view of a tensor would forbid this.


def compiled_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


def after_a_step(model):
    wrapped = workbench.wrap(model)
    wrapped(PAIRS[0][0]).sum().backward()
    return wrapped


@pytest.mark.parametrize(
    "dress",
    [
        functools.partial(torch.compile, backend="eager"),
        lambda model: nn.Sequential(torch.compile(model, backend="eager")),
        compiled_forward,
        nn.DataParallel,
        after_a_step,
        nn.utils.parametrizations.weight_norm,
    ],
)
def test_a_wrapped_compiled_or_parametrized_module_arrives_as_plain_pytorch(dress):
    model = nn.Linear(4, 4)
    expected = nn.functional.mse_loss(model(PAIRS[0][0]), PAIRS[0][1]).item()
    workload = copied(dress(model), PAIRS, nn.functional.mse_loss)
    assert first_loss(workload).item() == pytest.approx(expected)
    for part in workload.module.modules():
        assert type(part).__module__.startswith(("torch.nn.modules", "torch.nn.utils"))
        assert "_dynamo" not in getattr(part.forward, "__globals__", {}).get("__name__", "")


def test_a_transformer_with_its_librarys_hooks_takes_a_tokenizers_batch():
    model = tiny_transformer("BertForSequenceClassification").eval()
    inputs = BatchEncoding({"input_ids": torch.randint(100, (2, 5)), "attention_mask": torch.ones(2, 5).long()})
    expected = model(**inputs, output_hidden_states=True).logits.sum().item()  # This leaves hooks in the model.
    workload = copied(model, [(inputs, torch.zeros(2))], lambda output, _: output.logits.sum())
    assert first_loss(workload).item() == pytest.approx(expected)
    assert (workload.module.training, model.training, next(workload.batches()).tokens) == (True, False, 10)


NET = """
import random
import numpy as np
import torch
from torch import nn
SCALE, SETTINGS, RNG = 1, {"scale": 1}, np.random.default_rng(0)
class Net(nn.Linear):
    scale = 1
    def factor(self, scale=1): return scale
    def forward(self, x):
        noise = nn.functional.dropout(torch.randn(9)).sum() + random.random() + np.random.rand() + RNG.random()
        return x.sum() * SCALE * SETTINGS["scale"] * self.scale * self.factor() + 0 * noise * self.bias.sum()
def build(): return Net(4, 4), [torch.ones(1, 3)]
"""


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """A model from a file, and a function that imports the file anew, as a worker does."""
    (file := tmp_path / "own_net.py").write_text(NET)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def in_a_worker(*passed):
        ready = prepared(*passed or sys.modules["own_net"].build())
        del sys.modules["own_net"]
        return first_loss(workloads.begin_copy(ready.experiment.workload, ready.factory)()).item()

    yield file, in_a_worker
    sys.modules.pop("own_net", None)


@pytest.mark.parametrize("as_function", [False, True])
def test_a_constant_that_was_set_after_the_import_travels(imported, as_function):
    file, in_a_worker = imported
    (module := importlib.import_module("own_net")).SCALE = 5
    file.write_text(NET + "def unused(): pass")
    assert in_a_worker(*[module.build] * as_function) == 15


@pytest.mark.parametrize(
    "change",
    [
        lambda module, file: setattr(module.Net, "scale", 2),
        lambda module, file: module.SETTINGS.update(scale=2),
        lambda module, file: file.write_text(NET.replace("self, scale=1", "self, scale=0.5")),
    ],
)
def test_a_change_that_the_workers_would_miss_is_refused(imported, monkeypatch, change):
    file, in_a_worker = imported
    change(importlib.import_module("own_net"), file)
    check = workloads.first_loss
    monkeypatch.setattr(check, "_measure_afresh", lambda packed, _: check.measure_apart(packed))  # To save two imports.
    with pytest.raises(
        InputError, match=r"first loss is (6 in your process, and 3|3 in your process, and 1.5) .*reload"
    ):
        in_a_worker()


@pytest.mark.parametrize("noise", ["noise", "random.SystemRandom().random()"])
def test_dropout_and_noise_are_no_reason_to_refuse(imported, noise):
    file, in_a_worker = imported
    file.write_text(NET.replace("0 * noise", noise))
    importlib.import_module("own_net").RNG.random()
    assert in_a_worker() != 3


def test_the_first_loss_leaves_an_open_file_where_it_was_and_says_if_it_failed(imported):
    file, _ = imported
    module = importlib.import_module("own_net")
    with file.open("rb", buffering=0) as module.LOG:
        module.Net.forward = lambda self, x: module.LOG.read().missing
        assert "not checked" in (note := prepared(*module.build()).notes[-1]) and "AttributeError" in note
        assert module.LOG.tell() == 0


def test_weights_that_are_mapped_from_a_checkpoint_are_not_written_unless_they_changed(tmp_path):
    model = nn.Sequential(nn.Linear(256, 256, bias=False), nn.Linear(256, 256))
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    model[0].requires_grad_(False)
    batches, sizes = [(torch.ones(2, 256), torch.zeros(2, 256))], []
    for _ in range(2):
        ready = prepared(model, batches, nn.MSELoss())
        sizes.append(os.path.getsize(ready.factory.path) >> 18)
        copy = unpack(ready.factory).module
        torch.testing.assert_close(copy.state_dict(), model.state_dict(), rtol=0, atol=0)
        copy[1].weight.data.zero_()
        assert unpack(ready.factory).module[1].weight.any()
        model[0].weight.data[100, 7] += 1
    assert sizes == [0, 1]


def test_a_member_that_cannot_be_copied_is_named(tmp_path):
    model, lock = nn.Sequential(nn.Linear(4, 4)), threading.Lock()
    with pytest.raises(InputError, match=r"^lock \(used by .*<lambda>\) cannot be sent"):
        prepared(model, PAIRS, lambda output, target: lock)
    batches = loader()
    with (tmp_path / "log").open("w") as batches.dataset.log, pytest.raises(InputError, match=r"^batches.dataset.log "):
        prepared(model, batches, nn.MSELoss())
    model[0].extras = {"lock": lock}
    with pytest.raises(InputError, match=r"^model.0.extras\['lock'\] cannot be sent to a worker \(cannot pickle"):
        prepared(model, PAIRS, nn.MSELoss())


def test_a_loader_in_use_is_copied_and_takes_another_batch_size():
    generator = torch.Generator().manual_seed(1)
    batches = loader(shuffle=True, generator=generator, num_workers=1, persistent_workers=True)
    next(iter(batches))
    before = generator.get_state()
    workload = copied(nn.Linear(4, 4), batches, nn.MSELoss(), batch_size=6)
    assert [batch.samples for batch in islice(workload.batches(), 3)] == [6, 6, 6]
    assert torch.equal(generator.get_state(), before) and len(next(iter(batches))[0]) == 2


def test_a_mapped_file_is_not_copied(tmp_path):
    np.arange(1 << 20, dtype=np.float32).tofile(file := tmp_path / "train.bin")
    data = np.memmap(file, np.float32, "r+")

    def batches():
        data[0] = 7
        yield torch.tensor(data[:4])[None], torch.zeros(1, 4)

    ready = prepared(nn.Linear(4, 4), batches, nn.MSELoss())
    assert os.path.getsize(ready.factory.path) < 1 << 20
    workload = workloads.build(ready.experiment.workload, unpack(ready.factory))
    assert (next(workload.batches()).args[0].tolist(), data[0]) == ([[7, 1, 2, 3]], 0)


def test_a_generator_gives_up_its_first_batches_and_nothing_else():
    def endless():
        tensor = torch.zeros(1, 4)
        while True:
            yield tensor.add_(1), torch.randn(1, 4) + random.random() + np.random.rand()

    model, batches = nn.Linear(4, 4), endless()
    states = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3]
    own = objects.adopt(model, batches, nn.MSELoss())
    np.testing.assert_equal((torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3]), states)
    workload = copied(own)
    assert [batch.args[0][0, 0] for batch in islice(workload.batches(), 66)] == [*range(1, 65), 1, 2]
    assert "64 batches of them were taken" in workload.info().notes[0]
    assert next(batches)[0][0, 0] == 65


def test_an_iterator_that_can_be_copied_is_not_advanced():
    batches = iter(PAIRS)
    assert first_loss(copied(nn.Linear(4, 4), batches, nn.MSELoss())) > 0
    assert len(list(batches)) == 1
    assert first_loss(copied(nn.Linear(4, 4), itertools.cycle(loader()), nn.MSELoss())) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batches": None}, "needs batches"),
        ({"batches": {"input": torch.ones(4)}}, "Put a single batch in a list"),
        ({"batches": loader().dataset}, "single samples"),
        ({"batches": lambda: PAIRS}, "not a function"),
        ({"batches": (pair for pair in ())}, "used up"),
        ({"loss_fn": nn.MSELoss}, "with its brackets"),
        ({"loss_fn": None}, r"do not fit Linear.forward\(input\).*pass a loss_fn"),
        ({"model": nn.LazyLinear(4)}, "lazy layers"),
        ({"model": nn.Linear(4, 4, device="meta")}, "weight is on the meta device"),
        ({"model": nn.ReLU()}, "nothing to train"),
        ({"model": "mlp"}, "mlp brings its own"),
        ({"batch_size": 4}, "not a DataLoader"),
        ({"batches": loader(), "batch_size": 13}, "more than the 12 samples"),
        ({"seq_len": 8}, "seq_len does not apply"),
    ],
)
def test_refusals_name_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        copied(**{"model": nn.Linear(4, 4), "batches": PAIRS, "loss_fn": nn.MSELoss()} | arguments)


def test_a_model_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(machine, "available_bytes", lambda: 3 << 20)
    model = nn.Linear(512, 512, bias=False)
    prepared(model, PAIRS, nn.MSELoss(), optimizer="sgd")
    with pytest.raises(InputError, match=r"needs at least 4(\.0+)? MiB"):
        prepared(model, PAIRS, nn.MSELoss())


def test_neither_the_copy_nor_the_model_is_kept():
    class Net(nn.Linear):
        def loss(self, output, target):
            return output.sum()

    model = Net(4, 4)
    path = prepared(model, PAIRS, model.loss).factory.path
    assert not os.path.exists(path)
    factories.remember("id", objects.adopt(model, PAIRS, model.loss))
    assert factories.recall("id")() == (model, PAIRS, model.loss)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert (alive(), factories.recall("id")) == (None, None)


def test_the_line_to_reproduce_passes_the_objects():
    experiment = prepared(nn.Linear(4, 4), PAIRS, nn.MSELoss()).experiment
    assert reproduce.command(experiment) is None
    assert reproduce.one_line_to_run(experiment) == (
        "workbench.compare(model, batches=batches, loss_fn=loss_fn, variants=['eager', 'ort'], device='cpu')"
    )
    with pytest.raises(InputError, match="module:Linear with MSELoss was passed from Python"):
        prepare(experiment)

import random
import sys
import weakref
from collections import namedtuple
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from tests.workloads.helpers import build, same_batches
from workbench.engine.workloads.batch import to_batch
from workbench.errors import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
RETURN_A_MODEL = "\n    import torch\n    return torch.nn.Linear(WIDTH, 1), [torch.ones(1, WIDTH)]\n"


class Scale(nn.Module):
    def __init__(self, pack=lambda loss: loss):
        super().__init__()
        self.weight, self.pack = nn.Parameter(torch.tensor(2.0)), pack

    def forward(self, x):
        return self.pack((self.weight * x).sum())


def own(*result):
    return build("callable:make", lambda: result)


def values(workload, count):
    return [batch.args[0].item() for batch in islice(workload.batches(), count)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A place for model files, whose imports are forgotten afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.parametrize("batch", [{"x": torch.ones(3)}, (torch.ones(3),), [torch.ones(3)], torch.ones(3)])
@pytest.mark.parametrize(
    "pack",
    [
        lambda x: x,
        lambda x: {"loss": x},
        lambda x: SimpleNamespace(loss=x),
        lambda x: (x, "more"),
        lambda x: x[None],
        lambda x: (x.expand(3, 2), x),
        lambda x: (x[None], x * 2),
        lambda x: (x, x * 2),
    ],
)
def test_every_form_of_batch_and_of_loss(batch, pack):
    workload = own(Scale(pack), [batch])
    first = next(workload.batches())
    loss = workload.loss(workload.module, first)
    assert (first.samples, loss.shape, loss.item()) == (3, (), 6)


def test_the_logits_of_one_sample_are_not_taken_for_the_loss():
    workload = own(Scale(lambda x: (x.view(1, 1) * 5, x)), [torch.ones(1)])
    assert workload.loss(workload.module, next(workload.batches())).item() == 2


def test_a_function_gets_the_sizes_that_it_has_parameters_for(folder):
    (folder / "net.py").write_text(
        "import functools, torch\n"
        "def make(batch_size, *, seq_len=5): return torch.nn.Linear(1, 1), [torch.ones(batch_size, seq_len)]\n"
        "hidden = functools.partial(lambda width, seq_len=5: make(width, seq_len=seq_len), 2)\n"
    )

    def shape(function, **sizes):
        return next(build(f"{folder}/net.py:{function}", **sizes).batches()).args[0].shape

    assert [shape("make", batch_size=3), shape("make", batch_size=3, seq_len=8)] == [(3, 5), (3, 8)]
    assert shape("hidden", seq_len=8) == (2, 8)
    with pytest.raises(InputError, match="Give --batch-size"):
        shape("make")
    with pytest.raises(InputError, match="has no parameter batch_size"):
        shape("hidden", batch_size=3)


def test_a_loss_fn_gets_the_output_and_the_target():
    workload = own(Scale(), [(torch.ones(3), torch.tensor(4.0))], nn.MSELoss())
    assert workload.loss(workload.module, next(workload.batches())).item() == (6 - 4) ** 2


@pytest.mark.parametrize(
    "pack",
    [lambda x: x.expand(2), lambda x: {"logits": x}, lambda x: None, lambda x: x.long(), lambda x: (x.expand(2), x, x)],
)
def test_a_result_without_a_scalar_loss_is_refused(pack):
    workload = own(Scale(pack), [torch.ones(3)])
    with pytest.raises(InputError, match="no scalar loss"):
        workload.loss(workload.module, next(workload.batches()))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((Scale(),), "must return"),
        (([1], Scale()), "not an nn.Module"),
        ((Scale(), []), "batches are empty"),
        ((Scale(), {"x": torch.ones(1)}), "Put a single batch in a list"),
        ((Scale(), ["text"]), "A batch must be a dict"),
        ((Scale(), [torch.ones(2)], nn.MSELoss()), r"must be \(input, target\)"),
        ((Scale(), [(1, 2)], nn.MSELoss), "with its brackets"),
        ((Scale().requires_grad_(False), [torch.ones(1)]), "nothing to train"),
        ((nn.LazyLinear(1), [torch.ones(1)]), "lazy layers"),
    ],
)
def test_bad_results_are_refused(result, message):
    with pytest.raises(InputError, match=message):
        own(*result)


def test_the_users_own_exception_is_not_disguised():
    with pytest.raises(ZeroDivisionError):
        build("callable:make", lambda: 1 / 0)


def test_a_generator_is_played_again_even_if_it_reuses_its_tensor():
    def batches():
        tensor = torch.zeros(1)
        for _ in range(6):
            yield tensor.add_(1)

    assert values(own(Scale(), batches()), 14) == [1, 2, 3, 4, 5, 6] * 2 + [1, 2]


def test_an_endless_generator_is_kept_only_in_part(monkeypatch):
    clones, clone = [], torch.Tensor.clone

    def watched(tensor):
        clones.append(weakref.ref(copy := clone(tensor)))
        return copy

    monkeypatch.setattr(torch.Tensor, "clone", watched)
    workload = own(Scale(), iter(lambda: (torch.zeros(1 << 18),), None))
    for _ in islice(workload.batches(), 100):
        pass
    assert 32 <= sum(copy() is not None for copy in clones) <= 36  # Each is 1 MiB.


def test_a_model_that_changes_its_input_gets_it_fresh_each_time():
    workload = own(Scale(), [torch.ones(1)])
    assert [batch.args[0].mul_(5).item() for batch in islice(workload.batches(), 3)] == [5, 5, 5]


def random_batches():
    while True:
        yield torch.randn(1) + random.random() + np.random.rand()


@pytest.mark.parametrize("source", [random_batches, lambda: DataLoader(torch.arange(4.0), shuffle=True)])
def test_batches_do_not_depend_on_what_the_model_draws(source):
    def draw(greedy):
        batches = []
        for batch in islice(build("callable:make", lambda: (Scale(), source())).batches(), 16):
            batches.append(batch)
            if greedy:
                torch.rand(3), random.random(), np.random.rand()
        return batches

    quiet = draw(greedy=False)
    assert same_batches(quiet, draw(greedy=True))
    assert not same_batches(quiet[:8], quiet[8:])


def test_map_reaches_every_tensor_and_keeps_the_containers():
    @dataclass(frozen=True)
    class Record:
        value: torch.Tensor

    one, pair = torch.ones(1), namedtuple("pair", "left right")
    batch = to_batch(({"a": [pair(one, "text")], "b": Record(one)}, one), has_target=True)
    mapped = batch.map(lambda tensor: tensor + 1)
    assert mapped.args == ({"a": [pair(2, "text")], "b": Record(2)},)
    assert (mapped.target, mapped.args[0]["a"][0].right, batch.tensors()) == (2, "text", [1, 1, 1])


def test_a_file_imports_its_neighbours_and_defines_dataclasses(folder):
    (folder / "sizes.py").write_text("WIDTH = 7")
    (folder / "net.py").write_text(
        "from __future__ import annotations\nimport argparse, dataclasses\nfrom sizes import WIDTH\n"
        "argparse.ArgumentParser().parse_args()\n"
        "@dataclasses.dataclass\nclass Config:\n    width: int\n"
        "if __name__ == '__main__':\n    raise SystemExit\n"
        f"def make():{RETURN_A_MODEL}"
    )
    assert build(f"{folder}/net.py:make").info().parameters == 8


@pytest.mark.parametrize("name", ["random", "this", "my model-v1.2"])
def test_a_file_may_have_any_name(folder, name):
    (folder / f"{name}.py").write_text(
        f"import random, this\nWIDTH = random.randint(3, 3)\ndef make():{RETURN_A_MODEL}"
    )
    assert build(f"{folder}/{name}.py:make").info().parameters == 4
    assert not sys.modules["this"].__file__.startswith(str(folder))


def test_a_file_in_a_package_may_use_relative_imports(folder):
    (package := folder / "project").mkdir()
    (package / "__init__.py").touch()
    (package / "sizes.py").write_text("WIDTH = 5")
    (package / "net.py").write_text(f"from .sizes import WIDTH\ndef make():{RETURN_A_MODEL}")
    assert build(f"{package}/net.py:make").info().parameters == 6


@pytest.mark.parametrize("function", ["tagger", "regressor"])
def test_the_example_models_have_a_loss(function, folder):
    workload = build(f"{EXAMPLES}/my_model.py:{function}")
    assert workload.loss(workload.module, next(workload.batches())) > 0


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("parser = argparse.ArgumentParser(); parser.add_argument('x'); parser.parse_args()", ":2 reads the command"),
        ("raise SystemExit('no GPU')", r"exit\('no GPU'\) at .*net.py:2"),
    ],
)
def test_a_file_that_exits_is_refused_with_its_line(folder, line, said):
    (folder / "net.py").write_text(f"import argparse\n{line}\ndef make(): ...")
    with pytest.raises(InputError, match=said):
        build(f"{folder}/net.py:make")

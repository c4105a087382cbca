import pytest
import torch

from tests.ort.models import WIDTH, Formula, Transformer, assert_trains_like_eager, executed, rows, tokens
from workbench.engine.backends import ort


def hits(caplog):
    return sum("Took the exported graph" in record.message for record in caplog.records)


def test_the_same_model_is_served_from_the_cache_unless_the_file_is_damaged(tmp_path, caplog):
    for _ in range(2):
        wrapped = assert_trains_like_eager(
            Transformer(), [tokens()], graph_dir=tmp_path / "graphs", ortmodule_cache_dir=tmp_path / "cache"
        )
    assert hits(caplog) == 1
    assert executed(wrapped)["ShrunkenGather"] == 2
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-10])
    assert_trains_like_eager(Transformer(), [tokens()], ortmodule_cache_dir=tmp_path / "cache")
    assert hits(caplog) == 1


def scaled_by(factor):
    return Formula(lambda x, row: x * row * factor)


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (Formula(torch.add), Formula(torch.mul)),
        lambda: (scaled_by(2.0), scaled_by(3.0)),
        lambda: (scaled_by(torch.rand(WIDTH)), scaled_by(torch.rand(WIDTH))),
    ],
    ids=["code", "number", "tensor"],
)
def test_models_that_print_alike_do_not_share_a_graph(pair, tmp_path):
    first, second = pair()
    assert str(first) == str(second)
    for module in (first, second):
        assert_trains_like_eager(module, [rows()], ortmodule_cache_dir=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_evaluation_is_not_served_the_training_graph(tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Dropout(0.5))
    wrapped, batch = ort.wrap(module, {"ortmodule_cache_dir": tmp_path}), rows()
    assert (wrapped(*batch) == 0).any()
    torch.testing.assert_close(wrapped.eval()(*batch), module(*batch))

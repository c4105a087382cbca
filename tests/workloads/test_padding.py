import json

import pytest

from workbench.engine import workloads
from workbench.experiment.spec import Experiment
from workbench.inputs import catalog
from workbench.inputs.reproduce import command
from workbench.inputs.request import build_experiment, parse_experiment
from workbench.ui.forms import Draft


@pytest.fixture
def data(tmp_path):
    (tmp_path / "lines.txt").write_text("one two three\nfour\n")
    return str(tmp_path / "lines.txt")


def width(experiment):
    return workloads.build(experiment.workload).peek().kwargs["input_ids"].shape[1]


def test_own_data_is_padded_to_its_longest_and_generated_batches_to_the_sequence(data):
    assert width(build_experiment("bert", size="tiny", data=data)) == 5
    assert width(build_experiment("bert", size="tiny", data=data, padding="fixed")) == 32
    assert catalog.resolve(build_experiment("bert").workload).padding == "fixed"


def test_a_stored_comparison_runs_again_as_it_ran(data):
    written = {"workload": {"model": "bert", "size": "tiny", "data": data}}
    written["variants"] = [{"name": "eager", "backend": "eager"}]
    stored = Experiment.model_validate(written)
    assert width(stored) == width(parse_experiment(json.dumps({"experiment": written}))) == 32
    assert "--padding fixed" in command(stored)
    assert Draft.from_experiment(stored).to_experiment().workload.padding == "fixed"
    assert width(parse_experiment(json.dumps(written))) == 5


def test_a_form_shows_the_padding_that_will_run(data):
    draft = Draft.from_experiment(build_experiment("bert", padding="fixed"))
    assert (draft.value("padding"), draft.set_field("data", data).value("padding")) == ("fixed", "longest")

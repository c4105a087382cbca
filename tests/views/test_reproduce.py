import subprocess
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from workbench.inputs import request
from workbench.inputs.reproduce import command, python_call
from workbench.inputs.request import build_experiment
from workbench.ui.cli import run_commands

EXPERIMENTS = [
    build_experiment("bert", size="tiny"),
    build_experiment("bert", lora=2, precision="bf16"),
    build_experiment("bert", lora=2, precision="bf16", dtype="float32"),
    build_experiment(
        "gpt2",
        ["compile", "ort:recompute_plans=BiasGelu+Reshape.Where,allow_spinning=off"],
        batch_size=3,
        seq_len=16,
        data="my data/$(echo no); it's.csv",
        text_column="-a `b`",
        label_column="c\nd",
        encoding="mac roman",
        device="cuda:1",
        precision="bf16",
        optimizer="sgd",
        lr=1e-5,
        grad_accum=2,
        seed=7,
        nproc=2,
        steps=9,
        timeout=12.5,
        time_limit=90,
        min_speedup=1.25,
        max_memory="1.5GiB",
        padding="fixed",
        balance_lengths=True,
    ),
    build_experiment("/my models/it's.py:build", ["ort", "ort"], budget=2.5, lr=0),
]


def unnamed(experiment):
    return experiment.model_dump(exclude={"variants": {"__all__": {"name"}}})


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_the_command_gives_the_same_experiment_through_a_real_shell(experiment, monkeypatch):
    echo = command(experiment).replace("ort-workbench", r"printf '%s\0'", 1)
    arguments = subprocess.run(["sh", "-c", echo], capture_output=True, text=True, check=True).stdout.split("\0")[:-1]
    asked = []
    monkeypatch.setattr(request, "prepare", lambda experiment, **_: asked.append(experiment))
    monkeypatch.setattr(run_commands, "_run", lambda *_, **__: None)
    result = CliRunner().invoke(run_commands.app, arguments)
    assert result.exit_code == 0, result.output
    assert unnamed(asked[0]) == unnamed(experiment)


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_the_python_call_gives_the_same_experiment(experiment):
    again = eval(python_call(experiment), {"workbench": SimpleNamespace(compare=build_experiment)})
    assert unnamed(again) == unnamed(experiment)


def test_a_function_has_a_call_but_no_command():
    def my_model(): ...

    assert command(build_experiment(my_model)) is None
    assert python_call(build_experiment(my_model)).startswith("workbench.compare(\n    my_model,")

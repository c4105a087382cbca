import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        (None, '"" -e ".[notebook,lora,audio]"'),
        ("580.65.06, 8.9", '"" -e ".[notebook,lora,audio,cuda]"'),
        ("590.44, 12.0", '"" -e ".[notebook,lora,audio,cuda]"'),
        ("570.124.06, 9.0", '"2.10.0" -e ".[notebook,lora,audio,cuda]"'),
        ("580.65.06, 8.0\n580.65.06, 7.0", '"2.10.0" -e ".[notebook,lora,audio,cuda]"'),
    ],
)
def test_make_chooses_a_torch_that_the_driver_and_every_card_can_run(tmp_path, gpus, expected):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpus}'\nexit {int(gpus is None)}\n")
    tool.chmod(0o755)
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    command = ["make", "--dry-run", "run", f"VENV={tmp_path}/venv"]
    assert expected in subprocess.check_output(command, cwd=ROOT, env=environment, text=True)


def test_a_python_that_is_named_and_unfit_is_refused(tmp_path):
    command, environment = [ROOT / "scripts/make-venv", "venv"], os.environ | {"PYTHON": "/bin/false"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and "/bin/false is not a Python 3.11 or 3.12" in result.stderr
    assert not list(tmp_path.iterdir())

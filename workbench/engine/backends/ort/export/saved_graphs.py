"""Gives the graphs that ORT saves the names of their stages."""

import shutil
from pathlib import Path

from workbench.engine.backends.ort.context import Setup
from workbench.experiment.observations import Stage

PREFIX = "ort"
_ORT_NAMES: dict[Stage, str] = {
    "exported": "torch_exported",
    "post_processed": "post_processed",
    "pre_grad": "optimized_pre_grad",
    "training": "optimized",
    "execution": "execution_model",
}


def users_folder(setup: Setup) -> Path:
    """Return the folder that `save_onnx` writes to, made if need be."""
    folder = Path(setup.switches["save_onnx_path"]).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def collect(setup: Setup) -> None:
    """Rename what ORT has written under `graph_dir`, and copy it to where `save_onnx` asks for it."""
    if setup.graph_dir is None:
        return
    for stage, name in _ORT_NAMES.items():
        written = setup.graph_dir / f"{PREFIX}_{name}_training.onnx"
        if written.exists():
            if setup.switches["save_onnx"]:
                shutil.copyfile(written, users_folder(setup) / f"{setup.switches['onnx_prefix']}_{name}_training.onnx")
            written.replace(setup.graph_dir / f"{stage}.onnx")

"""What a browser may have the server run, read and write. Every run of the app passes through `Permissions.admit`."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from workbench.errors import InputError
from workbench.experiment.spec import Experiment, Prepared
from workbench.experiment.switches.table import find_switch
from workbench.experiment.workload import Task
from workbench.inputs import catalog
from workbench.inputs.request import build_experiment, prepare_at_once, typed_paths
from workbench.results.store import Store
from workbench.ui.forms import in_form_words
from workbench.ui.forms.input_checks import task_of
from workbench.ui.web.uploads import Uploads

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_WRITE_FILES = frozenset({"save_onnx", "onnx_prefix", "triton_debug"})


def switch_refusal(name: str) -> str:
    """Why a browser may not set this switch, or nothing."""
    if find_switch(name).type == "path" or name in _WRITE_FILES:
        return "it reads or writes files on the server, so only the command line and Python can set it"
    return ""


class Permissions:
    def __init__(self, store: Store, models: Iterable[str] = ()) -> None:
        """`models` were named at launch, by someone who could run them anyway."""
        self.store = store
        self.uploads = Uploads(store.home / "uploads")
        asked = [build_experiment(model).workload for model in models]
        pairs = [(spec, catalog.resolve(spec)) for spec in asked]
        self.models = tuple(dict.fromkeys(resolved.model for _, resolved in pairs))
        self._typed = {full: typed for pair in pairs for full, typed in typed_paths(*pair).items()}
        for model in self.models:
            if catalog.model_kind(model) == "callable":
                raise InputError(f"--model takes script:FILE.py, FILE.py:FUNCTION or hf:FOLDER, not {model}.")

    def admit(self, experiment: Experiment) -> Prepared:
        """Prepare an experiment that came from a browser, or refuse it before any file that it names is touched."""
        self.check(experiment)
        self.task(experiment.workload.model, experiment.workload.label_column)  # Gives up soon on a silent Hub.
        return prepare_at_once(self.with_typed_paths(experiment))

    def with_typed_paths(self, experiment: Experiment) -> Experiment:
        model = experiment.workload.model
        typed = {model: self._typed[model]} if model in self._typed else {}
        return experiment.model_copy(update={"typed_paths": typed})

    def model_typed_as(self, typed: str) -> str:
        """The model from the launch that a saved experiment means, if it means one."""
        return next((model for model, known in self._typed.items() if known == typed), typed)

    def check(self, experiment: Experiment) -> None:
        self._check_model(experiment.workload.model)
        if experiment.workload.data is not None and not self.uploads.holds(experiment.workload.data):
            raise InputError(
                f"The app reads only data that was uploaded to it, and {experiment.workload.data} was not, or is gone. "
                "Upload it, or use `ort-workbench compare --data`."
            )
        for variant in experiment.variants:
            self.check_switches(variant.switches)

    def check_switches(self, names: Iterable[str]) -> None:
        for name in names:
            if reason := switch_refusal(name):
                raise InputError(f"The app cannot set {name}: {reason}. Leave it out.")

    def task(self, model: str, label_column: str | None) -> Task | None:
        self._check_model(model)
        return task_of(model, label_column)

    def reworded(self, message: str) -> str:
        """In the form's words, and with files named as their user knows them rather than by their place here."""
        folders = [
            re.escape(f"{Path(model.removeprefix('hf:')).parent}/")
            for model in self.models
            if model.removeprefix("hf:")[0] == "/"
        ]
        folders = [rf"{re.escape(str(self.uploads.root))}/\w+/", *(folder for folder in folders if len(folder) > 2)]
        return in_form_words(re.sub(rf"(?<![\w/])(?:{'|'.join(folders)})", "", message))

    def _check_model(self, model: str) -> None:
        kind = catalog.model_kind(model)
        if kind == "builtin" or model in self.models:
            return
        if kind == "callable":
            raise InputError(f"{model} was a function in a Python session. Only that session can run it again.")
        launch = f"start the app with `ort-workbench ui --model {model}`"
        if kind in ("file", "script"):
            raise InputError(f"The app runs only the files that were named when it started. To run this one, {launch}.")
        name, _, revision = model.removeprefix("hf:").partition("@")
        if not _HUB_ID.fullmatch(name) or ".." in revision:
            raise InputError(
                f"In the app, hf: takes a Hub id, such as hf:distilbert/distilgpt2. For a folder, {launch}."
            )
        # transformers prefers a folder to the Hub's model of the same name.
        if os.path.lexists(name) or os.path.lexists(f"{name}@{revision}".rstrip()):
            raise InputError(
                f"'{name}' is also a path where the app was started, which would be read instead of the Hub's model. "
                f"Start the app in another folder or, to use that path, {launch}."
            )

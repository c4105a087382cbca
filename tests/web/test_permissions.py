import json
import zipfile

import pytest
from PIL import Image

from workbench.errors import InputError
from workbench.experiment.spec import Variant
from workbench.experiment.switches import SWITCHES
from workbench.inputs import data
from workbench.inputs.request import build_experiment
from workbench.results.store import Store
from workbench.ui.web import uploads
from workbench.ui.web.permissions import Permissions


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working folder with a model file and a saved Hub model."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text("def build(): ...\ndef other(): ...\n")
    (tmp_path / "org" / "name").mkdir(parents=True)
    config = {"model_type": "bert", "architectures": ["BertForMaskedLM"], "vocab_size": 100}
    (tmp_path / "org" / "name" / "config.json").write_text(json.dumps(config))
    return tmp_path


def test_models_named_at_launch_run_and_no_others(here):
    permissions = Permissions(Store(), ["model.py:build", "hf:org/name"])
    assert permissions.models == (f"{here}/model.py:build", f"hf:{here}/org/name")
    for model in permissions.models:
        assert permissions.admit(build_experiment(model)).experiment.workload.model == model
    for model in (f"{here}/model.py:other", "model.py", "missing.py:build"):
        with pytest.raises(InputError, match="named when it started"):
            permissions.admit(build_experiment(model))


@pytest.mark.parametrize(
    "name",
    [
        "org/name",
        "org",
        "./org/name",
        " org/name",
        "org/name/",
        "org/../org/name",
        "~",
        "",
        "org/name@main",
        "x@/../org/name",
    ],
)
def test_hf_never_means_a_folder(here, name):
    permissions = Permissions(Store())
    with pytest.raises(InputError, match="ui --model"):
        permissions.admit(build_experiment(f"hf:{name}"))
    with pytest.raises(InputError, match="ui --model"):
        permissions.task(f"hf:{name}", None)
    permissions.check(build_experiment("hf:distilbert/distilbert-base-uncased@refs/pr/1"))


def test_switches_that_touch_files_are_refused(here):
    paths = {name: str(here) for name, switch in SWITCHES.items() if switch.type == "path"}
    assert "json_config_path" in paths
    for name, value in (paths | {"save_onnx": True, "onnx_prefix": "mine", "triton_debug": True}).items():
        variant = Variant(name="ort", backend="ort", switches={name: value})
        with pytest.raises(InputError, match=f"cannot set {name}"):
            Permissions(Store()).admit(build_experiment("mlp", [variant]))


def test_data_must_be_an_upload_and_outlives_the_app(here):
    file = here / "my $texts.txt"
    file.write_text("one line of text\nand another\n")
    kept = Permissions(Store()).uploads.keep(file)
    permissions = Permissions(Store())
    assert permissions.uploads.keep(file) == kept and kept.name == "my_texts.txt"
    assert permissions.admit(build_experiment("gpt2", size="tiny", data=kept)).experiment.workload.data == str(kept)
    for path in (file, kept.parent / ".." / ".." / ".." / file.name, kept.parent / "..", kept.with_name("gone.txt")):
        with pytest.raises(InputError, match="only data that was uploaded"):
            permissions.admit(build_experiment("gpt2", size="tiny", data=path))


@pytest.mark.parametrize("layout", ["{}/1.png", "pets/{}/1.png", "pets\\{}\\1.png"])
def test_a_zip_gives_its_class_folders_and_nothing_outside(here, layout):
    Image.new("RGB", (4, 4)).save("image.png")
    with zipfile.ZipFile("pets.zip", "w") as archive:
        for name in (layout.format("cat"), layout.format("dog"), "__MACOSX/pets/._1.png", "../../../escaped.png"):
            archive.write("image.png", name)
    kept = Permissions(Store()).uploads.keep(here / "pets.zip")
    assert data.inspect(kept).classes == {"cat": 1, "dog": 1}
    assert not list(here.rglob("escaped.png"))


def test_a_zip_keeps_the_transcripts_beside_a_folder_of_recordings(here):
    with zipfile.ZipFile("speech.zip", "w") as archive:
        for name in ("speech/metadata.csv", "speech/clips/1.wav"):
            archive.writestr(name, "")
    assert (Permissions(Store()).uploads.keep(here / "speech.zip") / "metadata.csv").is_file()


def test_a_zip_that_is_damaged_or_too_large_is_refused(here, monkeypatch):
    keep = Permissions(Store()).uploads.keep
    (here / "cut.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match="Cannot unpack"):
        keep(here / "cut.zip")
    with zipfile.ZipFile("large.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("cat/1.png", bytes(2000))
    monkeypatch.setattr(uploads, "MAX_UNPACKED_BYTES", 1024)
    with pytest.raises(InputError, match="unpacks to more than"):
        keep(here / "large.zip")
    assert not list((Store().home / "uploads").iterdir())


@pytest.mark.parametrize(
    "spoil",
    [lambda zipped: zipped[:48] + b"\xff" * 8 + zipped[56:], lambda zipped: zipped.replace("é".encode(), b"\xff\xfe")],
    ids=["content", "name"],
)
def test_a_zip_with_a_spoilt_member_is_refused(here, spoil):
    with zipfile.ZipFile("pets.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("é/1.png", bytes(range(256)))
    (here / "pets.zip").write_bytes(spoil((here / "pets.zip").read_bytes()))
    with pytest.raises(InputError, match="Cannot unpack"):
        Permissions(Store()).uploads.keep(here / "pets.zip")

import json
from itertools import islice

import numpy as np
import pytest
import soundfile
import torch

from workbench.engine.workloads.feed import Feed
from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import data
from workbench.inputs.data.audio import load_wave

SAID = {"a": "The first one, read aloud", "b": "And here is the second"}


def tone(seconds, rate, pitch=440):
    return 0.5 * np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate)


def record(folder, tables, files=("a.wav", "b.wav"), seconds=(0.5, 1.0)):
    for name, length in zip(files, seconds, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, tone(length, 8000), 8000)
    for name, text in tables.items():
        (folder / name).write_text(text)
    return folder


def rows(form):
    return "".join(form.replace("NAME", name).replace("SAID", said) + "\n" for name, said in SAID.items())


METADATA = "file_name,transcription\n" + rows('NAME.wav,"SAID"')
LAYOUTS = {
    "audiofolder": ({"metadata.csv": METADATA}, ("a.wav", "b.wav")),
    "splits": ({"train/metadata.csv": METADATA, "test/metadata.csv": METADATA}, ("train/a.wav", "train/b.wav")),
    "common voice": (
        {"train.tsv": "client_id\tpath\tsentence\n" + rows("7f\tNAME.mp3\tSAID"), "dev.tsv": "x"},
        ("clips/a.mp3", "clips/b.mp3"),
    ),
    "ljspeech": ({"metadata.csv": rows("NAME|SAID|SAID")}, ("wavs/a.wav", "wavs/b.wav")),
    "from another machine": (
        {"manifest.json": rows(json.dumps({"audio_filepath": "D:\\set\\NAME.FLAC", "duration": 1, "text": "SAID"}))},
        ("a.flac", "b.flac"),
    ),
    "one name in two folders": ({"list.csv": "path,text\n" + rows('./NAME/1.wav,"SAID"')}, ("a/1.wav", "b/1.wav")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_recordings_find_their_transcripts(tmp_path, layout):
    tables, files = LAYOUTS[layout]
    record(tmp_path, {}, ("test/a.wav", "test/b.wav") if layout == "splits" else ("x.wav", "._a.wav"))
    source = data.open_data(record(tmp_path, tables, files))
    assert source.windows.first == [
        (str(tmp_path / file), said) for file, said in zip(files, SAID.values(), strict=True)
    ]


@pytest.mark.parametrize(("rate", "subtype"), [(44_100, "PCM_24"), (8000, "PCM_16"), (16_000, "FLOAT")])
def test_a_recording_is_mixed_down_and_resampled(tmp_path, rate, subtype):
    too_high = tone(1, rate, 15_000) / 2 if rate > 30_000 else 0  # It must be filtered out, not folded down.
    soundfile.write(tmp_path / "a.wav", np.stack([tone(1, rate) + too_high, np.zeros(rate)], axis=1), rate, subtype)
    wave = load_wave(str(tmp_path / "a.wav"), 16_000)
    assert (wave.shape, wave.dtype) == ((16_000,), np.float32)
    np.testing.assert_allclose(wave[100:-100], tone(1, 16_000)[100:-100] / 2, atol=2e-3)


def test_the_summary_warns_of_missing_files_and_never_looks_outside_the_folder(tmp_path):
    record(tmp_path, {}, ("outside.wav",), (1,))
    folder = record(tmp_path / "set", {"metadata.csv": METADATA + "../outside.wav,Not ours\nb.wav,\n"})
    summary = data.inspect(folder / "metadata.csv", task="speech-recognition")
    assert summary.sentence().startswith("2 recordings with transcripts from column 'transcription'")
    assert summary.notes == (
        "They last 0.5 to 1.0 s (median 0.8).",
        "Rows left out for a missing recording: 1.",
        "Rows left out for an empty transcript: 1.",
    )
    assert summary.warnings[0].endswith("such as '../outside.wav'.")
    assert data.columns_of(folder) == ("file_name", "transcription")


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({}, "no table of transcripts"),
        ({"a.csv": METADATA, "b.csv": METADATA}, "several tables: a.csv and b.csv"),
        ({"metadata.csv": METADATA.replace(".wav", ".m4a")}, "names the recordings in"),
        ({"metadata.csv": "file_name\na.wav\nb.wav\n"}, "has no transcripts"),
        ({"metadata.csv": METADATA, "b.wav": "damaged"}, r"Cannot read the recording .*b\.wav"),
    ],
)
def test_refusals_name_the_cause(tmp_path, tables, message):
    with pytest.raises(InputError, match=message):
        data.inspect(record(tmp_path, tables), task="speech-recognition")


def clips(folder, max_seconds):
    feed = Feed(WorkloadSpec(model="any", batch_size=2, data=folder and str(folder)), "speech-recognition")
    seen = []

    def collate(waves, texts):
        seen.extend(zip(map(len, waves), texts, strict=True))
        return {"input_values": torch.zeros(len(waves))}

    list(islice(feed.speech(collate, 16_000, max_seconds), 4))
    return set(seen), feed.warnings


def test_a_recording_that_is_too_long_is_left_out_not_cut(tmp_path):
    record(tmp_path, {"metadata.csv": METADATA})
    assert clips(tmp_path, 30) == ({(8000, SAID["a"]), (16_000, SAID["b"])}, [])
    seen, (warning,) = clips(tmp_path, 0.75)
    assert seen == {(8000, SAID["a"])}
    assert warning.startswith("50% of the recordings")
    with pytest.raises(InputError, match="100% of the recordings"):
        clips(tmp_path, 0.4)


def test_made_up_clips_are_the_same_each_time_and_as_long_as_their_words():
    seen, _ = clips(None, 30)
    assert seen == clips(None, 30)[0]
    assert {length / len(text.split()) for length, text in seen} == {8000}

import numpy as np
import pytest
from PIL import Image

from workbench.errors import InputError
from workbench.inputs import data
from workbench.inputs.data.images import load_image


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (6, 4))).save(path, **options)
    return str(path)


@pytest.mark.parametrize("split", ["", "train/"])
def test_folders_are_classes_and_clutter_is_ignored(tmp_path, split):
    for name in ("cat/1.JPG", "cat/more/2.png", "dog/1.png", "dog/._1.png", "__MACOSX/1.png", ".cache/1.png"):
        save(tmp_path / f"{split}{name}")
    (tmp_path / f"{split}dog/Thumbs.db").touch()
    assert data.inspect(tmp_path).classes == {"cat": 2, "dog": 1}


def test_images_outside_class_folders_are_refused(tmp_path):
    save(tmp_path / "1.png")
    with pytest.raises(InputError, match="one folder of images for each class"):
        data.inspect(tmp_path)


@pytest.mark.parametrize(("mode", "grey"), [("L", 51), ("RGBA", (51, 51, 51, 255)), ("I;16", 51 * 257)])
def test_every_mode_gives_the_same_pixels(tmp_path, mode, grey):
    pixels = load_image(save(tmp_path / "a.png", Image.new(mode, (9, 5), grey)), 4, 3)
    np.testing.assert_allclose(pixels, np.full((3, 4, 4), 0.2), rtol=1e-6)


def test_a_photo_is_turned_upright(tmp_path):
    image, exif = Image.fromarray(np.array([[255, 255], [0, 0]], dtype=np.uint8)), Image.Exif()
    exif[0x0112] = 3  # Upside down.
    assert load_image(save(tmp_path / "a.png", image, exif=exif), 2, 1).tolist() == [[[0, 0], [1, 1]]]


def test_a_damaged_image_is_named(tmp_path):
    (tmp_path / "broken.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        load_image(str(tmp_path / "broken.jpg"), 4, 3)

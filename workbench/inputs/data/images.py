"""A folder of images, with one folder for each class."""

from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.errors import InputError
from workbench.inputs.data.data_summary import DataSummary, LeftOut
from workbench.inputs.data.folders import files_under, subfolders

_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_UNREAD = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".dng", ".dcm")
_LAYOUT = "Give a folder with one folder of images for each class, as in pets/cat/1.jpg and pets/dog/1.jpg."


class ImageData:
    """Opening it lists the files; an image is decoded only when a batch needs it."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise InputError(f"--data for an image model is a folder, and {path} is not. {_LAYOUT}")
        self._notes: tuple[str, ...] = ()
        if (path / "train").is_dir() and len(subfolders(path / "train")) > 1:
            path, self._notes = path / "train", ("Only the folder 'train' is read.",)
        found = {folder.name: images for folder in subfolders(path) if (images := files_under(folder, _SUFFIXES))}
        if len(found) < 2:
            raise InputError(f"{path} has {'only one folder' if found else 'no folders'} with images. {_LAYOUT}")
        self.classes = tuple(found)
        self.examples = [(image, name) for name, images in found.items() for image in images]
        self.left_out = LeftOut()
        for file in (file for name in found for file in files_under(path / name, _UNREAD)):
            self.left_out.add("an image format that is not read", file)

    def summary(self) -> DataSummary:
        counts = Counter(name for _, name in self.examples)
        notes = (*self._notes, *self.left_out.notes())
        return DataSummary(kind="images", rows=len(self.examples), classes=dict(counts), notes=notes)


def load_image(path: str, side: int, channels: int) -> NDArray[np.float32]:
    """The image upright, scaled and cropped to a square, as values from 0 to 1 with channels first."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # convert() would clip these to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = ImageOps.fit(image.convert("L" if channels == 1 else "RGB"), (side, side))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}. Remove or replace it. ({error})") from error
    return np.asarray(image, dtype=np.float32).reshape(side, side, -1).transpose(2, 0, 1) / np.float32(255)

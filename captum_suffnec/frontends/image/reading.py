"""From files, PIL images and arrays to pictures as a viewer shows them."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

_MOST_CHANNELS = 4


def list_images(images: Any) -> list[Any]:
    """One entry for each image, none of them opened yet."""
    if isinstance(images, Tensor):
        raise TypeError(
            "images must be files, PIL images or uint8 arrays. For a tensor that is ready for the "
            "model, use UnifiedMask(model, activation='softmax').explain(tensor)."
        )
    one = isinstance(images, str | bytes | Mapping) or not isinstance(images, Iterable)
    one |= hasattr(images, "read") or (isinstance(images, np.ndarray) and _is_one_image(images))
    entries = [images] if one else list(images)
    if not entries:
        raise ValueError("images is empty: pass one or more files or PIL images.")
    return entries


def _is_one_image(array: np.ndarray) -> bool:
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= _MOST_CHANNELS)


def read_images(entries: list[Any], mode: str) -> Iterator[Image.Image]:
    """Yield each image upright, on white where it is transparent, and in this PIL ``mode``."""
    for index, entry in enumerate(entries):
        name = f"images[{index}]"
        picture = _in_8_bits(_upright(entry, name), name)
        if picture.has_transparency_data:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        yield picture.convert(mode)


def _upright(entry: Any, name: str) -> Image.Image:
    if isinstance(entry, Image.Image):
        return ImageOps.exif_transpose(entry)
    if isinstance(entry, np.ndarray) and entry.dtype == np.uint8 and _is_one_image(entry):
        return Image.fromarray(entry[..., 0] if entry.shape[2:] == (1,) else entry)
    if isinstance(entry, str | PathLike):
        entry = Path(entry).expanduser()
        if not entry.is_file():
            raise FileNotFoundError(
                f"{name} is {str(entry)!r}, which is no file. Download a URL first, and list a "
                "folder with sorted(Path(folder).glob('*.jpg'))."
            )
    elif not hasattr(entry, "read"):
        kind = f"{entry.dtype} {entry.shape}" if hasattr(entry, "dtype") else type(entry).__name__
        raise TypeError(
            f"{name} must be a file, a PIL image or a uint8 (height, width, channels) array, "
            f"got {kind}."
        )
    try:
        with Image.open(entry) as opened:
            return ImageOps.exif_transpose(opened)
    except OSError as error:
        raise ValueError(f"{name} cannot be read as an image: {error}") from error


def _in_8_bits(picture: Image.Image, name: str) -> Image.Image:
    """Pillow's own conversion clips at 255, which would leave a deep picture white."""
    if picture.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(picture) / 257).round().astype(np.uint8))
    if picture.mode in ("I", "F"):
        raise ValueError(
            f"{name} has 32-bit or float pixels (mode {picture.mode}), whose range is unknown: "
            "scale it to 8 bits, as you do for prediction."
        )
    return picture

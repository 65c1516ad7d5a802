"""Small views of one example and its set, for the HTML pages."""

import base64
import io

import numpy as np
import torch
from PIL import Image, ImageColor, ImageFilter
from torch import Tensor

from captum_suffnec.visualization.figures import ACCENT
from captum_suffnec.visualization.image import ToRGB, channels_last

_SIDE, _LISTED = 160, 12
_STORED_SIDE, _SHOWN_SIDE = 112, 224
_FLATTEST = 1 / 3  # of height over width, or the reverse
_DIMMED = 0.55


def thumbnail(x: Tensor, mask: Tensor) -> dict[str, str]:
    """Return a base64 ``"jpeg"`` of an image with its set lit, or else the set as ``"text"``."""
    x, mask = x.cpu(), mask.cpu()
    if x.dim() != 3:
        places = mask.nonzero()[:_LISTED].tolist()
        shown = [f"{place} = {x[tuple(place)].item():.6g}" for place in places]
        return {"text": "\n".join([*shown, *["..."] * int(mask.sum() > _LISTED)]) or "empty set"}
    image, lit = _stretched(channels_last(x)), channels_last(mask).any(-1, True)
    picture = _to_picture(torch.where(lit, 0.25 + 0.75 * image, 0.3 * image))
    return {"jpeg": _encoded(picture.resize(_fitting(picture, _SIDE), Image.Resampling.BOX))}


def as_plane(values: Tensor) -> Tensor:
    """``(height, width, channels)``: an image as it is, a series as rows, and else the mean."""
    if values.dim() < 3:
        values = torch.atleast_2d(values)
        upright = values.shape[0] * _FLATTEST > values.shape[1]  # time runs to the right
        return (values.T if upright else values).unsqueeze(2)
    if values.dim() == 3:
        return channels_last(values)
    last = values.shape[-1] <= 4 < values.shape[-2]
    return (values if last else values.unsqueeze(-1)).flatten(0, -4).float().mean(0)


def small_picture(x: Tensor, rgb: ToRGB | None = None) -> str:
    """One input of any shape, as a base64 JPEG of a few kilobytes."""
    picture = _to_picture((rgb or _stretched)(as_plane(x.detach().cpu().float())))
    size = map(min, picture.size, _fitting(picture, _STORED_SIDE, _FLATTEST))
    return _encoded(picture.resize((next(size), next(size)), Image.Resampling.BOX))


def with_set(jpeg: str, mask: Tensor) -> str:
    """Enlarge a :func:`small_picture`, outline its set and dim the rest."""
    plane = Image.fromarray(as_plane(mask).any(2).numpy()).convert("F")
    size = _fitting(plane, _SHOWN_SIDE, _FLATTEST)
    lit = Image.fromarray(np.asarray(plane.resize(size, Image.Resampling.BOX)) > 0).convert("L")
    stored = Image.open(io.BytesIO(base64.b64decode(jpeg)), formats=["JPEG"])
    picture = stored.resize(size, Image.Resampling.BOX)
    shown = picture.point(lambda level: level * _DIMMED)
    shown.paste(ImageColor.getrgb(ACCENT), mask=lit.filter(ImageFilter.MaxFilter(5)))
    shown.paste(picture, mask=lit)
    return _encoded(shown)


def _stretched(image: Tensor) -> Tensor:
    """RGB over the image's own range."""
    image = image.float().nan_to_num(0, 0, 0)
    image = image if image.shape[-1] == 3 else image.mean(-1, True).expand(-1, -1, 3)
    return (image - image.min()) / (image.max() - image.min()).clamp_min(1e-30)


def _to_picture(rgb: Tensor) -> Image.Image:
    return Image.fromarray((255 * rgb).byte().contiguous().numpy())


def _fitting(picture: Image.Image, side: int, flattest: float = 0.0) -> tuple[int, int]:
    width, height = (max(flattest, one / max(picture.size)) for one in picture.size)
    return max(1, round(side * width)), max(1, round(side * height))


def _encoded(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()

"""Small views of one example's set, for the HTML report."""

import base64
import io

import torch
from PIL import Image
from torch import Tensor

from captum_suffnec.visualization.image import channels_last

_SIDE, _LISTED = 160, 12


def thumbnail(x: Tensor, mask: Tensor) -> dict[str, str]:
    """Return a base64 ``"jpeg"`` of an image with its set lit, or else the set as ``"text"``."""
    x, mask = x.cpu(), mask.cpu()
    if x.dim() != 3:
        places = mask.nonzero()[:_LISTED].tolist()
        shown = [f"{place} = {x[tuple(place)].item():.6g}" for place in places]
        return {"text": "\n".join([*shown, *["..."] * int(mask.sum() > _LISTED)]) or "empty set"}
    image, lit = channels_last(x).float().nan_to_num(0, 0, 0), channels_last(mask).any(-1, True)
    image = image if image.shape[-1] == 3 else image.mean(-1, True).expand(-1, -1, 3)
    image = (image - image.min()) / (image.max() - image.min()).clamp_min(1e-30)
    pixels = (255 * torch.where(lit, 0.25 + 0.75 * image, 0.3 * image)).byte()
    picture, zoom = Image.fromarray(pixels.contiguous().numpy()), _SIDE / max(pixels.shape[:2])
    size = (max(1, round(zoom * picture.width)), max(1, round(zoom * picture.height)))
    file = io.BytesIO()
    picture.resize(size, Image.Resampling.BOX).save(file, "JPEG", quality=80)
    return {"jpeg": base64.b64encode(file.getvalue()).decode()}

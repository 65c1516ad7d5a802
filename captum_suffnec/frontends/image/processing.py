"""What a processor makes of pictures, and the way back to their colours."""

from collections.abc import Iterable
from typing import Any

import torch
from PIL import Image
from torch import Tensor

_PRIMARIES = ((0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255))
_PROBE_SIZE = (64, 64)


def pixel_values(processor: Any, pictures: Iterable[Image.Image]) -> Tensor:
    """``(B, C, H, W)``. One at a time, so that many large photos are never in memory together."""
    rows: list[Tensor] = []
    for index, picture in enumerate(pictures):
        rows.append(_processed(processor, picture))
        if rows[-1].shape != rows[0].shape:
            raise ValueError(
                f"processor gives images[0] the shape {tuple(rows[0].shape)} and images[{index}] "
                f"{tuple(rows[-1].shape)}. Let it resize and crop, or explain them one by one."
            )
    return torch.stack(rows)


def _processed(processor: Any, picture: Image.Image) -> Tensor:
    encoded = processor(images=picture, return_tensors="pt")
    if list(encoded) != ["pixel_values"] or encoded["pixel_values"].dim() != 4:
        raise ValueError(
            "processor must give only (batch, channels, height, width) pixel_values, and gives "
            f"{', '.join(encoded)}. For such a model, use UnifiedMask on the tensors."
        )
    return encoded["pixel_values"][0]


def colour_map(processor: Any, mode: str) -> Tensor:
    """``(C + 1, 3)``: the matrix and, last, the offset that take a pixel's values to RGB in [0, 1].

    Plain colours show it, whichever settings scale, normalise or reorder the channels.
    """
    plain = [Image.new("RGB", _PROBE_SIZE, colour).convert(mode) for colour in _PRIMARIES]
    shown = torch.tensor([one.convert("RGB").getpixel((0, 0)) for one in plain]).double() / 255
    values = pixel_values(processor, plain).double().nan_to_num(0, 0, 0)
    centres = values[:, :, values.shape[2] // 2, values.shape[3] // 2]
    return (torch.nn.functional.pad(centres, (0, 1), value=1).pinverse() @ shown).float()

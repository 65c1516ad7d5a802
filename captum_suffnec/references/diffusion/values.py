"""Between the model's pixel values and the pipeline's, which run from -1 to 1."""

import warnings
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.references.rows import read_numbers

_SLACK = 0.05  # on the pipeline's scale: room for rounding, and for resizing that overshoots
_CURE = (
    "Tell Inpainting how they are scaled: value_range=(black, white), such as (0, 1) or "
    "(0, 255), or the mean= and std= that normalised them."
)


class ValueRange:
    """The values of black and white in each channel of the model's inputs."""

    def __init__(self, value_range: Any, mean: Any, std: Any, channels: int) -> None:
        self._stated = not (value_range is None and mean is None and std is None)
        if mean is None and std is None:
            self.black, self.white = _read_range((-1, 1) if value_range is None else value_range)
        elif value_range is not None or mean is None or std is None:
            raise ValueError("Pass either value_range, or both mean and std.")
        else:
            mean, std = _per_channel(mean, "mean", channels), _per_channel(std, "std", channels)
            if (std <= 0).any():
                raise ValueError(f"std must be above 0, got {std.flatten().tolist()}.")
            self.black, self.white = -mean / std, (1 - mean) / std

    def to_pipeline(self, inputs: Tensor) -> Tensor:
        """Return float32 images on the CPU, or raise if they do not fit the range."""
        if not inputs.is_floating_point() or not inputs.isfinite().all():
            raise ValueError(
                "inputs must be finite floats for Inpainting: use .float() and .nan_to_num()."
            )
        images = (inputs.detach().cpu().float() - self.black) / (self.white - self.black) * 2 - 1
        if images.abs().max() > 1 + _SLACK:
            raise ValueError(f"{self._compared(inputs)}. {_CURE}")
        return images.clamp(-1, 1)

    def from_pipeline(self, images: Tensor) -> Tensor:
        return self.black + (images + 1) / 2 * (self.white - self.black)

    def check_batch(self, inputs: Tensor) -> None:
        """Also catch a batch that fits only because its own scale lies inside this one."""
        self.to_pipeline(inputs)
        if not self._stated and inputs.min() >= -_SLACK:
            raise ValueError(
                f"{self._compared(inputs)}, so they may be scaled to [0, 1]. Pass Inpainting "
                "value_range=(0, 1) if so, or value_range=(-1, 1) if the images are just bright."
            )
        if (self.white - self.black).min() > 2 + _SLACK and inputs.abs().max() <= 1:
            message = f"{self._compared(inputs)}, so they may be on another scale. {_CURE}"
            warnings.warn(message, stacklevel=2)

    def _compared(self, inputs: Tensor) -> str:
        return (
            f"inputs run from {inputs.min():.3g} to {inputs.max():.3g}, where the reference "
            f"expects {_listed(self.black)} for black and {_listed(self.white)} for white"
        )


def _listed(values: Tensor) -> str:
    return "/".join(f"{value:.3g}" for value in values.flatten().tolist())


def _read_range(value_range: Any) -> tuple[Tensor, Tensor]:
    ends = read_numbers(value_range, "value_range").cpu().float()
    if ends.shape != (2,) or not ends.isfinite().all() or ends[0] >= ends[1]:
        raise ValueError(
            f"value_range must be (black, white), rising, such as (0, 1), got {value_range!r}."
        )
    return ends[0], ends[1]


def _per_channel(value: Any, name: str, channels: int) -> Tensor:
    numbers = read_numbers(value, name).to("cpu", torch.float32)
    if numbers.numel() not in (1, channels) or not numbers.isfinite().all():
        raise ValueError(
            f"{name} must be a finite number, or one for each of the pipeline's {channels} "
            f"channels, got {value!r}."
        )
    return numbers.reshape(-1, 1, 1)

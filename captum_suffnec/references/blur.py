"""Removal by blurring."""

import math

import torch
from torch import Tensor

from captum_suffnec.references.base import FixedReference


class Blur(FixedReference):
    """Replace removed features with a Gaussian blur of the input along ``smooth_dims``.

    Args:
        sigma: The standard deviation, in elements. Default: 5% of each dimension's
            length, and at least 1.

    Raises:
        ValueError: ``sigma`` is not positive; or, on use, the inputs are not floats or have
            no ``smooth_dims``.

    Example:
        >>> SufficientMask(model).attribute(photos, target=3, reference=Blur())
    """

    def __init__(self, sigma: float | None = None) -> None:
        if sigma is not None and not 0 < sigma < math.inf:
            raise ValueError(f"sigma must be a positive number or None, got {sigma!r}.")
        self.sigma = sigma

    def baseline(self, inputs: Tensor, smooth_dims: tuple[int, ...]) -> Tensor:
        if not inputs.is_floating_point():
            raise ValueError(f"reference=Blur() needs float inputs, got {inputs.dtype}.")
        if not smooth_dims:
            raise ValueError(
                "reference=Blur() does not know which dimensions to blur: pass a layout, "
                "such as 'BTC' for a (batch, time, channel) series, or smooth_dims."
            )
        # Dividing by the blurred weights keeps borders and missing values from darkening it.
        known = inputs.isfinite()
        total = inputs.where(known, 0).to(torch.promote_types(inputs.dtype, torch.float32))
        weight = known.to(total.dtype)
        for dim in smooth_dims:
            total, weight = self._along(total, dim), self._along(weight, dim)
        return (total / weight.clamp_min(1e-6)).to(inputs.dtype)

    def _along(self, values: Tensor, dim: int) -> Tensor:
        length = values.shape[dim]
        sigma = self.sigma or max(1.0, length / 20)
        # Twice the length, so that the circular convolution does not wrap around.
        offsets = torch.arange(-length, length, device=values.device, dtype=values.dtype)
        kernel = torch.softmax(-0.5 * (offsets.roll(length) / sigma) ** 2, 0)
        spectrum = torch.fft.rfft(values.movedim(dim, -1), 2 * length) * torch.fft.rfft(kernel)
        return torch.fft.irfft(spectrum)[..., :length].movedim(-1, dim)

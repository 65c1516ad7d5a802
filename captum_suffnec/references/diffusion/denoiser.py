"""A pipeline as one function: a noisy image in, the expected clean image out."""

import math
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.modes import evaluating
from captum_suffnec.references.diffusion.pipelines import prediction_type

_LEAST_NOISE = 0.05
_CURVATURE = 7  # of the spacing of Karras et al. (2022), which favours low noise
_CPU_PIXELS, _GPU_PIXELS = 2**14, 2**18


class Denoiser:
    """The pipeline's network and noise schedule. Its scheduler is only read.

    A noisy image is ``clean + sigmas[t] * noise``, with clean values in [-1, 1].
    """

    def __init__(self, pipeline: Any) -> None:
        self.unet = pipeline.unet
        self.prediction = prediction_type(pipeline.scheduler)
        signal = pipeline.scheduler.alphas_cumprod.cpu().double()
        self.sigmas = ((1 - signal) / signal).sqrt()
        size = self.unet.config.sample_size
        sides = (size, size) if isinstance(size, int) else size
        self.shape: tuple[int, ...] = (self.unet.config.in_channels, *sides)

    @property
    def device(self) -> torch.device:
        return self._weight.device

    @property
    def batch_size(self) -> int:
        """How many images keep the network's activations bounded."""
        pixels = _CPU_PIXELS if self.device.type == "cpu" else _GPU_PIXELS
        return max(1, pixels // math.prod(self.shape[1:]))

    @property
    def _weight(self) -> Tensor:
        return next(self.unet.parameters(), torch.empty(0))

    def checksum(self) -> tuple[Any, ...]:
        """A value that changes when the network is moved, cast or trained further."""
        sums = [weight.detach().sum(dtype=torch.float32) for weight in self.unet.parameters()]
        return self.device, self._weight.dtype, torch.stack(sums).tolist() if sums else []

    def timesteps(self, steps: int) -> list[int]:
        """At most ``steps`` of the trained noise levels, from high to low."""
        # An image's mean brightness, the last thing to drown, is gone at about twice its side.
        ends = torch.tensor([2.0 * max(self.shape[1:]), _LEAST_NOISE])
        roots = ends.clamp(float(self.sigmas.min()), float(self.sigmas.max())) ** (1 / _CURVATURE)
        wanted = torch.linspace(roots[0], roots[1], steps) ** _CURVATURE
        nearest = (self.sigmas.log() - wanted.log().unsqueeze(1)).abs().argmin(1)
        return nearest.unique_consecutive().tolist()

    def __call__(self, noisy: Tensor, t: int) -> Tensor:
        sigma = float(self.sigmas[t])
        scale = 1 / math.sqrt(1 + sigma**2)
        with evaluating(self.unet):
            given = (noisy * scale).to(self._weight.dtype)
            output = self.unet(given, torch.tensor(t, device=self.device)).sample
        output = output[:, : self.shape[0]].float()
        if self.prediction == "epsilon":
            return noisy - sigma * output
        if self.prediction == "v_prediction":
            return scale * (scale * noisy - sigma * output)
        return output

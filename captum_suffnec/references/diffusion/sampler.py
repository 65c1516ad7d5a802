"""Turning noise into images that agree with the kept pixels, in a few steps."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from captum_suffnec.references.diffusion.denoiser import Denoiser
from captum_suffnec.references.diffusion.spectrum import Spectrum

_SPECTRUM_SEEDS = range(8)


class Sampler:
    """A deterministic sampler: an image depends on its seed and its kept pixels alone."""

    def __init__(self, denoiser: Denoiser, steps: int, batch_size: int) -> None:
        self._denoiser, self._batch_size = denoiser, batch_size
        self._timesteps = denoiser.timesteps(steps)

    def sample(self, seeds: Sequence[int], known: Tensor, keep: Tensor) -> Tensor:
        """Return one image in [-1, 1] per seed, equal to ``known`` where ``keep`` is set."""
        known, keep = known.to(self._denoiser.device), keep.to(self._denoiser.device)

        def condition(clean: Tensor, sigma: float) -> Tensor:
            # Pasting alone is too weak: the network takes a few odd pixels for noise.
            moved = clean + self._spectrum.spread(known - clean, keep, sigma)
            return known.where(keep, moved.clamp(-1, 1))

        # A search may be running with gradients on, and at a lower precision.
        with torch.no_grad(), torch.autocast(known.device.type, enabled=False):
            return self._integrate(seeds, condition if keep.any() else None)

    @cached_property
    def _spectrum(self) -> Spectrum:
        starts = _SPECTRUM_SEEDS[:: self._batch_size]
        batches = (_SPECTRUM_SEEDS[start : start + self._batch_size] for start in starts)
        return Spectrum(torch.cat([self._integrate(seeds, None) for seeds in batches]))

    def _integrate(
        self, seeds: Sequence[int], condition: Callable[[Tensor, float], Tensor] | None
    ) -> Tensor:
        """Follow the probability-flow equation by the two-step rule of DPM-Solver++."""
        sigmas = self._denoiser.sigmas[self._timesteps].tolist()

        def estimate(noisy: Tensor, step: int) -> Tensor:
            clean = _finite(self._denoiser(noisy, self._timesteps[step])).clamp(-1, 1)
            return condition(clean, sigmas[step]) if condition else clean

        noise = self._noise(seeds)
        clean = estimate(sigmas[0] * noise, 0)
        noisy, trend = clean + sigmas[0] * noise, torch.zeros_like(clean)
        for step in range(1, len(sigmas)):
            shrink = sigmas[step] / sigmas[step - 1]
            length = -math.log(shrink)
            noisy = (clean + trend * length / 2).lerp(noisy, shrink)
            clean, before = estimate(noisy, step), clean
            trend = (clean - before) / length
        return clean

    def _noise(self, seeds: Sequence[int]) -> Tensor:
        generators = (torch.Generator().manual_seed(seed) for seed in seeds)
        shape = self._denoiser.shape
        noise = [torch.randn(shape, generator=one, dtype=torch.float32) for one in generators]
        return torch.stack(noise).to(self._denoiser.device)


def _finite(images: Tensor) -> Tensor:
    if not images.isfinite().all():
        raise ValueError(
            "pipeline's unet returned NaN or infinity. Check its weights, or run it in float32."
        )
    return images

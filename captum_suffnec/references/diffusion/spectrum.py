"""How a pipeline's pixels vary together, to carry news from the kept ones to the rest."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_ITERATIONS = 30
_RIDGE = 0.01  # of a pixel's variance; it keeps the solve well conditioned
_TINY = 1e-20


class Spectrum:
    """A covariance that is diagonal in the cosine basis, fitted to ``(n, C, H, W)`` images."""

    def __init__(self, images: Tensor) -> None:
        height, width = images.shape[2:]
        self._down, self._across = (_cosines(n).to(images) for n in (height, width))
        centred = images - images.mean((0, 2, 3), keepdim=True)
        power = self._analyse(centred).square().mean((0, 1))
        self._power = _ring_means(power.cpu()).to(images).clamp_min(_TINY)

    def spread(self, error: Tensor, keep: Tensor, sigma: float) -> Tensor:
        """Regress a denoiser's error at every pixel on its error at the kept ones."""
        # The variance that is left at each frequency once the noisy image has been seen.
        variance = 1 / (1 / self._power + 1 / sigma**2)
        variance = variance / variance.mean()

        def covary(images: Tensor) -> Tensor:
            return self._down.T @ (self._analyse(images) * variance) @ self._across

        return covary(_solve(lambda v: covary(v) * keep + _RIDGE * v, error * keep))

    def _analyse(self, images: Tensor) -> Tensor:
        return self._down @ images @ self._across.T


def _cosines(n: int) -> Tensor:
    """The orthonormal cosine transform, which unlike Fourier's does not join opposite edges."""
    places = torch.arange(n, dtype=torch.float64)
    waves = torch.cos(math.pi / n * places.outer(places + 0.5))
    return waves / waves.norm(dim=1, keepdim=True)


def _ring_means(power: Tensor) -> Tensor:
    """Average over equal spatial frequencies, so that a few images are enough."""
    down, across = (torch.arange(n) * (min(power.shape) / n) for n in power.shape)
    rings = torch.hypot(down.unsqueeze(1), across).round().long()
    return (rings.flatten().bincount(power.flatten()) / rings.flatten().bincount())[rings]


def _solve(system: Callable[[Tensor], Tensor], wanted: Tensor) -> Tensor:
    """Conjugate gradients for each image, with a fixed count so that its batch has no say."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2, 3), keepdim=True)

    solution, residual, direction = torch.zeros_like(wanted), wanted, wanted
    size = dot(residual, residual)
    for _ in range(_ITERATIONS):
        response = system(direction)
        step = size / dot(direction, response).clamp_min(_TINY)
        solution, residual = solution + step * direction, residual - step * response
        size, before = dot(residual, residual), size
        direction = residual + size / before.clamp_min(_TINY) * direction
    return solution

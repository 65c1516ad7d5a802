"""Removal by a diffusion model's samples, conditional on the kept pixels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.references.base import SampledReference
from captum_suffnec.references.diffusion.denoiser import Denoiser
from captum_suffnec.references.diffusion.pipelines import read_pipeline
from captum_suffnec.references.diffusion.store import SampleStore
from captum_suffnec.references.diffusion.values import ValueRange
from captum_suffnec.validation import check_count


class Inpainting(SampledReference):
    """Fill the removed pixels with a diffusion model's samples, given the kept ones.

    Every sample costs ``steps`` passes of the diffusion network, so the default is 4 draws
    for a search and 16 for a report, and ``solver="auto"`` needs a ``feature_mask`` of a few
    regions. Recent samples are remembered: use one object for all calls.

    Args:
        pipeline: An unconditional, pixel-space ``diffusers`` pipeline, or its name or folder.
            It runs on its own device and at its own precision, and is left as it was.
        value_range: The values of black and white in the explained inputs. Default: the
            pipeline's own, ``(-1, 1)``.
        mean: With ``std``, instead of ``value_range``: the inputs are ``(image - mean) / std``
            for an image in [0, 1]. A number, or one per channel.
        std: See ``mean``.
        steps: Passes of the diffusion network per sample.
        batch_size: The most images in one such pass. The default keeps memory bounded.

    Raises:
        ImportError: ``pipeline`` is a name, and ``diffusers`` is not installed.
        TypeError: ``pipeline`` has no ``unet`` and ``scheduler``.
        ValueError: The pipeline is latent or conditional, a number is out of range, or both
            ``value_range`` and ``mean`` are given; or, on use, the inputs do not have the
            pipeline's shape or the stated range.

    Example:
        >>> pipeline = DDPMPipeline.from_pretrained("google/ddpm-cifar10-32")
        >>> reference = Inpainting(pipeline, value_range=(0, 1))
        >>> metrics.necessity_gap(model, x, attributions, target=3, reference=reference)
    """

    expensive = True

    def __init__(
        self,
        pipeline: Any,
        *,
        value_range: tuple[float, float] | None = None,
        mean: Sequence[float] | float | None = None,
        std: Sequence[float] | float | None = None,
        steps: int = 8,
        batch_size: int | None = None,
    ) -> None:
        check_count(steps, "steps", least=2)
        if batch_size is not None:
            check_count(batch_size, "batch_size")
        self.steps, self._batch_size = int(steps), batch_size and int(batch_size)
        self.denoiser = Denoiser(read_pipeline(pipeline))
        self.values = ValueRange(value_range, mean, std, self.denoiser.shape[0])
        self._made: tuple[Any, SampleStore] | None = None

    def draw(self, n_samples: int, generator: torch.Generator) -> Tensor:
        # One seed per sample stands for its starting noise.
        return torch.randint(2**32, (n_samples,), generator=generator)

    def check(self, inputs: Tensor) -> None:
        self._check_shape(inputs)
        self.values.check_batch(inputs)

    def fill(self, inputs: Tensor, keep: Tensor, draws: Tensor) -> Tensor:
        self._check_shape(inputs)
        samples = self._store().samples(self.values.to_pipeline(inputs), keep.cpu(), draws.tolist())
        filled = self.values.from_pipeline(samples).to(inputs)
        return torch.where(keep.unsqueeze(1), inputs.unsqueeze(1), filled)

    def _store(self) -> SampleStore:
        """Start afresh whenever the remembered samples would no longer come out the same."""
        state = (self.denoiser.checksum(), self.steps)
        if self._made is None or self._made[0] != state:
            self._made = state, SampleStore(self.denoiser, self.steps, self._batch_size)
        return self._made[1]

    def _check_shape(self, inputs: Tensor) -> None:
        if inputs.shape[1:] != self.denoiser.shape:
            raise ValueError(
                f"reference's pipeline makes images of shape {self.denoiser.shape}, but one input "
                f"has shape {tuple(inputs.shape[1:])}. Pass inputs of the pipeline's shape, and "
                "resize or permute them inside forward_func."
            )

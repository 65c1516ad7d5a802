"""Where the pool's samples come from. Slot 0 is always the input itself."""

import math
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.arguments import cast_like, rows_of
from captum_suffnec.core.removal import Removal, select
from captum_suffnec.references import SampledReference
from captum_suffnec.references.rows import read_numbers

_NOISE, _SWAP_CHANCE = 0.2, 0.05


class Source(ABC):
    """The samples of one input."""

    def __init__(self, removal: Removal) -> None:
        if not (isinstance(removal.fill, Tensor) or _is_deterministic(removal.fill)):
            raise ValueError(
                "FANS perturbs with a fixed baseline, so reference cannot be a sampled one. "
                "Pass baselines or Interpolate(), and give rows of data as samples."
            )
        self.inputs, self.reference, self.fixed = removal.inputs, removal.fill, removal.fixed
        self.fill = _baseline(removal)
        self.finite = removal.finite
        self.scale = _input_scale(self.inputs, self.fill, self.fixed)

    @abstractmethod
    def _others(self, x: Tensor, examples: Tensor, slots: Tensor) -> Tensor: ...

    def rows(self, examples: Tensor, slots: Tensor) -> Tensor:
        """Return ``(E, n, ...)`` samples for ``(E or 1, n)`` slots."""
        x = self.inputs[examples].unsqueeze(1)
        own = (slots == 0).view(*slots.shape, *[1] * (x.dim() - 2))
        if self.fixed is not None:
            own = own | rows_of(self.fixed, examples).unsqueeze(1)
        return select(own, x, self._others(x, examples, (slots - 1).clamp_min(0)))


class NoisyCopies(Source):
    """Gaussian noise for measurements; random swaps to the baseline for ids and flags."""

    def __init__(self, removal: Removal, count: int, noise: Any, generator: torch.Generator):
        super().__init__(removal)
        if noise is not None and not (isinstance(noise, Real) and 0 <= float(noise) < math.inf):
            raise ValueError(f"noise must be a number of 0 or more, got {noise!r}.")
        x = self.inputs
        normal = torch.randn(count, *x.shape[1:], generator=generator, dtype=torch.float32)
        self._noise = normal.to(x.device) * (_NOISE if noise is None else float(noise))
        flags = ((x == 0) | (x == 1)).reshape(len(x), math.prod(x.shape[1:])).all(1)
        self._discrete = (flags | (not x.is_floating_point())).view(-1, *[1] * x.dim())
        self._any_discrete = bool(self._discrete.any())
        if not self._any_discrete:
            return
        chance = _SWAP_CHANCE if noise is None else float(noise)
        if chance >= 1:
            raise ValueError(
                "noise is a chance of a swap for integer or binary inputs: keep it below 1."
            )
        self._swaps = (torch.special.ndtr(normal) < chance).to(x.device)

    def _others(self, x: Tensor, examples: Tensor, slots: Tensor) -> Tensor:
        noisy = x.addcmul(self.scale[examples].unsqueeze(1), self._noise[slots]).to(x.dtype)
        if not self._any_discrete:
            return noisy
        swapped = select(self._swaps[slots], rows_of(self.fill, examples).unsqueeze(1), x)
        return select(self._discrete[examples], swapped, noisy)


class GivenSamples(Source):
    """The user's ``(n, ...)`` samples, or ``(B, n, ...)`` with each example's own."""

    def __init__(self, removal: Removal, samples: Any) -> None:
        super().__init__(removal)
        x, rows = self.inputs, read_numbers(samples, "samples")
        given = tuple(rows.shape)
        rows = rows.unsqueeze(0) if rows.dim() == x.dim() else rows
        fits = (
            rows.dim() == x.dim() + 1 and rows.shape[2:] == x.shape[1:] and 0 not in rows.shape[:2]
        )
        if not fits or len(x) % len(rows):
            one = ", ".join(map(str, x.shape[1:]))
            raise ValueError(
                f"samples must have shape (n, {one}), or ({len(x)}, n, {one}) for a pool per "
                f"example, got {given}. With layer, they are outputs of that layer."
            )
        self._samples = cast_like(rows, x, "samples").to(x.device)
        self._repeats = len(x) // len(rows)  # as when NoiseTunnel repeats the batch
        self.count = rows.shape[1]
        self.finite &= bool(rows.isfinite().all())

    def _others(self, x: Tensor, examples: Tensor, slots: Tensor) -> Tensor:
        return self._samples[(examples // self._repeats).unsqueeze(1), slots]

    def matches(self, example: int) -> Tensor:
        """Which samples equal this example."""
        equal = self._samples[example // self._repeats] == self.inputs[example]
        return equal.reshape(self.count, self.inputs[example].numel()).all(1)


def _is_deterministic(reference: SampledReference) -> bool:
    return reference.conditional and reference.population == 1


def _baseline(removal: Removal) -> Tensor:
    """What the inputs become with every feature removed."""
    if isinstance(removal.fill, Tensor):
        return removal.fill
    everyone = torch.arange(len(removal.inputs), device=removal.inputs.device)
    return removal.emptied(everyone, torch.Generator())


def _input_scale(x: Tensor, fill: Tensor, fixed: Tensor | None) -> Tensor:
    """The distance from the baseline: by column for a table, whose units differ, else overall."""
    precise = torch.promote_types(x.dtype, torch.float32)
    offset = (x.to(precise) - fill.to(precise)).nan_to_num(0, 0, 0).abs()
    if x.dim() <= 2:
        return offset
    free = torch.ones_like(offset) if fixed is None else (~fixed).expand_as(offset)
    dims = tuple(range(1, x.dim()))
    return ((offset.square() * free).sum(dims, True) / free.sum(dims, True).clamp_min(1)).sqrt()

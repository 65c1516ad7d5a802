"""Removal that leaves no outline: holes are filled from the kept values around them."""

import copy
import math

import torch
from torch import Tensor
from torch.nn import functional

from captum_suffnec.references.base import SampledReference

_DETAIL_LEVELS = 3  # halvings that take a kept element's detail away
_NEAREST_WORK, _NEAREST_ROWS = 2**19, 32  # distances per axis of a row, and rows at a time


class Interpolate(SampledReference):
    """Fill each hole smoothly from the kept values around it, along ``smooth_dims``.

    A flat fill draws the set's outline, which a model may read. This one draws none. It is
    deterministic, so a set costs one pass. With nothing kept, the fill is each channel's mean.

    Example:
        >>> NecessaryMask(model).explain(photos, target=3, reference=Interpolate())
    """

    population = 1
    replayable = True
    _dims: tuple[int, ...] = ()

    def along(self, smooth_dims: tuple[int, ...]) -> "Interpolate":
        if not smooth_dims:
            raise ValueError(
                "reference=Interpolate() does not know along which dimensions to fill: pass "
                "a layout, such as 'BTC' for a (batch, time, channel) series, or smooth_dims."
            )
        bound = copy.copy(self)
        bound._dims = smooth_dims
        return bound

    def check(self, inputs: Tensor) -> None:
        if not inputs.is_floating_point():
            raise ValueError(f"reference=Interpolate() needs float inputs, got {inputs.dtype}.")

    def draw(self, n_samples: int, generator: torch.Generator) -> Tensor:
        return torch.zeros(n_samples)

    def fill(self, inputs: Tensor, keep: Tensor, draws: Tensor) -> Tensor:
        dims = self._dims or tuple(range(2, inputs.dim()))
        n, last = len(dims), tuple(range(-len(dims), 0))
        x = inputs.movedim(dims, last).to(torch.promote_types(inputs.dtype, torch.float32))
        x, mean = _with_missing_as_mean(x, last)
        # Channels that share a mask share its weights.
        weight = _unexpanded(keep.movedim(dims, last), n).to(x.dtype)
        filled = self._push_pull(x * weight, weight, mean, n)
        # Hard sets ignore the values at kept elements, but a soft mask's gradient there needs
        # to know what removal would take away.
        filled = filled.lerp(_without_detail(x, n), weight)
        return (
            filled.movedim(last, dims)
            .to(inputs.dtype)
            .unsqueeze(1)
            .expand(len(inputs), len(draws), *inputs.shape[1:])
        )

    def _push_pull(self, total: Tensor, weight: Tensor, mean: Tensor, n: int) -> Tensor:
        """Average the kept values down a pyramid, and fill the holes on the way up."""
        if self._is_coarsest(total.shape[-n:]):
            own = total / weight.where(weight > 0, 1)
            return self._spread(own, weight > 0, n).where(_any(weight, n), mean)
        coarse = self._push_pull(_halved(total, n), _halved(weight, n), mean, n)
        # A cell that is half kept trusts its own average. No small weight is divided by.
        gain = weight.clamp_min(0.5).reciprocal()
        return torch.addcmul(total * gain, _resized(coarse, total.shape[-n:]), 1 - weight * gain)

    def _is_coarsest(self, shape: torch.Size) -> bool:
        return math.prod(shape) <= 1

    def _spread(self, values: Tensor, known: Tensor, n: int) -> Tensor:
        return values


class Extend(Interpolate):
    """Fill each hole from the nearest kept value, so that edges and colours run on into it."""

    def _is_coarsest(self, shape: torch.Size) -> bool:
        return math.prod(shape) * max(shape) <= _NEAREST_WORK

    def _spread(self, values: Tensor, known: Tensor, n: int) -> Tensor:
        parts = zip(values.split(_NEAREST_ROWS), known.split(_NEAREST_ROWS), strict=True)
        return torch.cat([_nearest(*part, n) for part in parts])


def _nearest(values: Tensor, known: Tensor, n: int) -> Tensor:
    """The exact Euclidean distance transform, one axis at a time, carrying the values along."""
    far = sum(length**2 for length in values.shape[-n:])
    fits = 2 * far * max(values.shape[-n:]) < 2**31
    distance = (~known).to(torch.int32 if fits else torch.int64) * far
    for dim in range(-n, 0):
        length = values.shape[dim]
        places = torch.arange(length, dtype=distance.dtype, device=values.device)
        # A place rides in its distance's last digit, since amin is much faster than argmin.
        steps = (places.unsqueeze(1) - places).square() * length + places
        least = ((distance * length).movedim(dim, -1).contiguous().unsqueeze(-2) + steps).amin(-1)
        least = least.movedim(-1, dim)
        distance = least // length
        values = values.gather(dim, (least - distance * length).long().expand_as(values))
    return values


def _with_missing_as_mean(x: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return ``x`` with each channel's mean for what is not finite, and that mean."""
    zeroed = x.nan_to_num(0, 0, 0)
    missing = (zeroed != x).to(x.dtype)
    count = math.prod(x.shape[dim] for dim in dims) - missing.sum(dims, keepdim=True)
    mean = zeroed.sum(dims, keepdim=True) / count.clamp_min(1)
    return zeroed.addcmul(missing, mean), mean


def _unexpanded(mask: Tensor, n: int) -> Tensor:
    """Undo ``expand`` on the axes between the rows and the last ``n``."""
    for dim in range(1, mask.dim() - n):
        mask = mask.narrow(dim, 0, 1) if mask.stride(dim) == 0 else mask
    return mask


def _any(weight: Tensor, n: int) -> Tensor:
    return weight.sum(tuple(range(-n, 0)), keepdim=True) > 0


def _without_detail(x: Tensor, n: int) -> Tensor:
    shape, weight = x.shape[-n:], x.new_ones(x.shape[-n:])
    for _ in range(_DETAIL_LEVELS):
        x, weight = _halved(x, n), _halved(weight, n)
    return _resized(x / weight, shape)


def _halved(values: Tensor, n: int) -> Tensor:
    """Filter the last ``n`` axes by [1, 3, 3, 1], and keep every other element."""
    for dim in range(-n, 0):
        if values.shape[dim] > 1:
            padding = (0, 0) * (-dim - 1) + (1, 1 + values.shape[dim] % 2)
            even, odd = functional.pad(values, padding).unflatten(dim, (-1, 2)).unbind(dim)
            length = even.shape[dim] - 1
            rising, falling = even.add(odd, alpha=3), odd.add(even, alpha=3)
            values = (rising.narrow(dim, 0, length) + falling.narrow(dim, 1, length)).div_(8)
    return values


def _resized(values: Tensor, shape: torch.Size) -> Tensor:
    """Interpolate the last axes linearly, two at a time."""
    lead = values.shape[: -len(shape)]
    if len(shape) > 2:
        inner = _resized(values, shape[1:]).flatten(1 - len(shape))
        return _resized(inner, torch.Size([shape[0], inner.shape[-1]])).view(*lead, *shape)
    planes = values.reshape(1, math.prod(lead), -1, values.shape[-1])
    size = (1, *shape)[-2:]
    return functional.interpolate(planes, size, mode="bilinear").view(*lead, *shape)

"""Mask logits as a sum of grids, from coarse to fine, so that sets come out as regions."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from captum_suffnec.core.features import Grid

_COARSEST_CELLS = 7
_MOST_CELLS = 256  # along one axis; keeps the interpolation matrices linear in its length
_BASE_RATES = (0.63, 0.5, 0.44, 0.38)
_NOISY_LEVEL = 2
# A network's filters do not grow with its input, so a large one also gets cells this fine.
_BASE_SIDE = 3.5
# Finer levels wake only for a set of fewer cells than this: speckles are not evidence.
_FINE_RATE, _FINE_CELLS = 0.5, 32
_UNSTRUCTURED_RATE = 0.35
_SHIFT_PER_LENGTH, _SHIFT_PER_SET_WIDTH = 1 / 56, 0.15
_MOST_SHIFT = 4


@dataclass(frozen=True)
class _Level:
    shape: tuple[int, ...]
    rate: float
    wakes_below: float
    noisy: bool


class _Resampler:
    """Cubic upsampling by matrices: any rank, and a gradient that repeats exactly on CUDA."""

    def __init__(self, before: tuple[int, ...], after: tuple[int, ...], device: torch.device):
        # The last axis goes first, while there is least to multiply.
        self._steps = [
            (math.prod(after[axis + 1 :]), _interpolation(before[axis], after[axis], device))
            for axis in reversed(range(len(after)))
            if before[axis] != after[axis]
        ]

    def __call__(self, flat: Tensor) -> Tensor:
        values = flat
        for behind, matrix in self._steps:
            lines = values.reshape(-1, len(matrix), behind)
            values = lines[..., 0] @ matrix if behind == 1 else matrix.T @ lines
        return values.reshape(len(flat), -1)


class Pyramid:
    """A linear map from ``(E, count)`` parameters to ``(E, features)`` logits."""

    def __init__(self, grids: list[Grid], least_size: int, device: torch.device) -> None:
        self._grids = grids
        self._levels = [_levels(grid) for grid in grids]
        # Only the last levels can go without changing which noise the others get.
        self._levels[-1] = [level for level in self._levels[-1] if least_size < level.wakes_below]
        self._resamplers = [
            [
                _Resampler(*pair, device)
                for pair in pairwise([*(one.shape for one in stack), grid.shape])
            ]
            for stack, grid in zip(self._levels, grids, strict=True)
        ]
        levels = [level for stack in self._levels for level in stack]
        self._sizes = [math.prod(level.shape) for level in levels]
        self.count = sum(self._sizes)
        table = torch.tensor([(one.rate, one.wakes_below, one.noisy) for one in levels])
        spread = table.float().repeat_interleave(torch.tensor(self._sizes), 0).T.contiguous()
        self._rate, self._wakes_below, self.noisy = spread.to(device)

    def rates(self, size: Tensor) -> Tensor:
        """Each parameter's relative step, for sets of ``(E, 1)`` features."""
        return self._rate * (size < self._wakes_below)

    def logits(self, parameters: Tensor) -> Tensor:
        parts = iter(parameters.split(self._sizes, 1))
        fields = []
        for first, *finer in self._resamplers:  # each level is added to the coarser ones' sum
            field = first(next(parts))
            for resample in finer:
                field = resample(field + next(parts))
            fields.append(field)
        return fields[0] if len(fields) == 1 else torch.cat(fields, 1)

    def shift(self, logits: Tensor, size: Tensor, chance: Tensor) -> Tensor:
        """Roll ``(E, features)`` logits a little, so that no set rests on exact edges.

        ``chance`` holds one number in [-1, 1] per axis. Smaller sets move less.
        """
        fields = []
        for grid in self._grids:
            field = grid.view(logits)
            for turn, axis in enumerate(grid.smooth_axes):
                most = min(_MOST_SHIFT, grid.shape[axis] * _SHIFT_PER_LENGTH)
                if most >= 1:
                    width = size ** (1 / len(grid.smooth_axes))
                    reach = (width * _SHIFT_PER_SET_WIDTH).clamp_max(most).floor() + 0.5
                    field = _roll(field, (reach * chance[turn % len(chance)]).round(), axis + 1)
            fields.append(field.reshape(len(logits), -1))
        return fields[0] if len(fields) == 1 else torch.cat(fields, 1)


def _roll(field: Tensor, offsets: Tensor, dim: int) -> Tensor:
    """Roll each example by its own ``(E, 1)`` offset, without leaving the device."""
    length = field.shape[dim]
    index = (torch.arange(length, device=field.device) - offsets.long()) % length
    shape = [len(field)] + [length if d == dim else 1 for d in range(1, field.dim())]
    return field.gather(dim, index.view(shape).expand_as(field))


def _levels(grid: Grid) -> list[_Level]:
    if not grid.smooth_axes:
        return [_Level(grid.shape, _UNSTRUCTURED_RATE, math.inf, noisy=True)]
    shapes = _level_shapes(grid)
    levels = []
    for depth, shape in enumerate(shapes):
        cell = math.prod(grid.shape) / math.prod(shape)
        rate, below = _BASE_RATES[min(depth, len(_BASE_RATES) - 1)], math.inf
        if depth >= len(_BASE_RATES) and cell < _BASE_SIDE ** max(2, len(grid.smooth_axes)):
            rate, below = _FINE_RATE, _FINE_CELLS * cell
        noisy = depth == min(_NOISY_LEVEL, len(shapes) - 1)
        levels.append(_Level(shape, rate, below, noisy))
    return levels


def _level_shapes(grid: Grid) -> list[tuple[int, ...]]:
    """Halve square cells until they are single elements, or an axis has too many."""
    lengths = [grid.shape[axis] for axis in grid.smooth_axes]
    cell = max(4.0, math.prod(lengths) ** (1 / len(lengths)) / _COARSEST_CELLS)
    shapes: list[tuple[int, ...]] = []
    while True:
        shape = tuple(
            min(_MOST_CELLS, max(2, round(length / cell)) if cell > 1.5 else length)
            if axis in grid.smooth_axes
            else length
            for axis, length in enumerate(grid.shape)
        )
        if shape not in shapes:
            shapes.append(shape)
        if cell <= 1.5:
            return shapes
        cell /= 2


def _interpolation(cells: int, length: int, device: torch.device) -> Tensor:
    identity = torch.eye(cells, dtype=torch.float32, device=device).view(1, cells, 1, cells)
    return torch.nn.functional.interpolate(identity, (1, length), mode="bicubic")[0, :, 0]

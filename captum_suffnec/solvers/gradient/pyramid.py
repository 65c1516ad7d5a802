"""Mask logits as a sum of grids, from coarse to fine, so that sets come out as regions."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from captum_suffnec.core.features import Grid
from captum_suffnec.solvers.gradient.settings import GRIDS, REGION

_MOST_CELLS = 256  # along one axis; keeps the interpolation matrices linear in its length


@dataclass(frozen=True)
class _Level:
    shape: tuple[int, ...]
    rate: float
    wakes_below: float
    noisy: bool
    cell: float  # features in one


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
        table = torch.tensor([(one.rate, one.wakes_below, one.noisy, one.cell) for one in levels])
        spread = table.float().repeat_interleave(torch.tensor(self._sizes), 0).T.contiguous()
        self._rate, self._wakes_below, self.noisy, self._cell = spread.to(device)

    def rates(self, size: Tensor) -> Tensor:
        """Each parameter's relative step, for sets of ``(E, 1)`` features."""
        return self._rate * (size < self._wakes_below)

    def rates_by_cells(self, size: Tensor) -> Tensor:
        """The same for compact sets: a grid slows down as the set spans more of its cells."""
        return self._rate * (REGION.cells * self._cell / size).clamp_max(1) ** REGION.cell_power

    def level_means(self, values: Tensor) -> Tensor:
        """Give each parameter the mean of ``(E, count)`` values over its grid."""
        parts = values.split(self._sizes, 1)
        return torch.cat([part.mean(1, keepdim=True).expand_as(part) for part in parts], 1)

    def logits(self, parameters: Tensor) -> Tensor:
        parts = iter(parameters.split(self._sizes, 1))
        fields = []
        for first, *finer in self._resamplers:  # each level is added to the coarser ones' sum
            field = first(next(parts))
            for resample in finer:
                field = resample(field + next(parts))
            fields.append(field)
        return fields[0] if len(fields) == 1 else torch.cat(fields, 1)


def _levels(grid: Grid) -> list[_Level]:
    if not grid.smooth_axes:
        return [_Level(grid.shape, GRIDS.unstructured_rate, math.inf, noisy=True, cell=math.inf)]
    shapes = _level_shapes(grid)
    levels = []
    for depth, shape in enumerate(shapes):
        cell = math.prod(grid.shape) / math.prod(shape)
        rate, below = GRIDS.base_rates[min(depth, len(GRIDS.base_rates) - 1)], math.inf
        if depth >= len(GRIDS.base_rates) and cell < GRIDS.base_side ** max(
            2, len(grid.smooth_axes)
        ):
            rate, below = GRIDS.fine_rate, GRIDS.fine_cells * cell
        noisy = depth == min(GRIDS.noisy_level, len(shapes) - 1)
        levels.append(_Level(shape, rate, below, noisy, cell))
    return levels


def _level_shapes(grid: Grid) -> list[tuple[int, ...]]:
    """Halve square cells until they are single elements, or an axis has too many."""
    lengths = [grid.shape[axis] for axis in grid.smooth_axes]
    cell = max(4.0, math.prod(lengths) ** (1 / len(lengths)) / GRIDS.coarsest_cells)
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

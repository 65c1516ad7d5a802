"""Blurring the features' values on the scale of a set."""

import math

import torch
from torch import Tensor

from captum_suffnec.core.features import Grid
from captum_suffnec.core.game import Game
from captum_suffnec.references import Blur
from captum_suffnec.solvers.gradient.probe import group_places
from captum_suffnec.solvers.gradient.settings import REGION

_LEAST_SIGMA = 0.1


def extents_of(sets: Tensor, game: Game) -> Tensor:
    """``(grids, E)``: the features that ``(E, F)`` sets hold of each input."""
    return torch.stack([grid.view(sets).flatten(1).sum(1) for grid in game.features.grids])


def blurred(values: Tensor, game: Game, extents: Tensor, share: float) -> Tensor:
    """Blur ``(E, F)`` values by a share of the width of regions with ``(grids, E)`` extents."""
    parts = []
    for grid, own in zip(game.features.grids, extents.tolist(), strict=True):
        rows = grid.view(values)
        parts.append(torch.empty_like(rows))
        for extent, places in group_places(own, values).items():
            parts[-1][places] = _blurred(rows[places], grid, extent, share)
    return torch.cat([part.flatten(1) for part in parts], 1)


def density(values: Tensor, game: Game, extents: Tensor) -> Tensor:
    """Such a blur, with a faint wide one that orders far features by their distance."""
    whole = extents_of(torch.ones_like(values, dtype=torch.bool), game)
    wide = blurred(values, game, whole, REGION.falloff_smoothing)
    return blurred(values, game, extents, REGION.smoothing) + REGION.falloff * wide


def _blurred(rows: Tensor, grid: Grid, extent: float, share: float) -> Tensor:
    if not grid.smooth_axes:
        return rows
    dims = tuple(axis + 1 for axis in grid.smooth_axes)
    area = extent * math.prod(rows.shape[dim] for dim in dims) / rows[0].numel()
    return Blur(max(_LEAST_SIGMA, share * area ** (1 / len(dims)))).baseline(rows, dims)

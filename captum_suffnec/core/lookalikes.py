"""The default baseline of a necessary set, where the evidence looks like the baseline 0.

If the model reads a flat grey patch, grey cannot remove it, and every other hole paints a new
one, as a blur's seam does too. The only necessary set is then the whole picture, whatever the
search. So such a picture's baseline is the picture itself, with the patch interpolated away.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.references import Interpolate

# As shares of the picture's range: how near 0 a patch lies, and how much it may vary.
_NEAR, _FLAT = 0.15, 0.01
_REACH_PER_SIDE = 1 / 48  # of the window in which it is flat
_MOST_AREA = 0.2  # more is a background or padding, which the baseline rightly leaves as it is
_LEAST_PROBABILITY = 0.2  # that must go with the patch, since a small one halves by chance


def with_lookalikes_erased(game: Game) -> Game:
    """Change the baseline 0 of the pictures that lose half of their prediction with such a patch.

    Pictures that have none cost no pass.
    """
    removal, dims = game.removals[0], game.features.smooth_dims[0]
    x = removal.inputs
    if len(game.removals) > 1 or len(dims) < 2 or not (x.is_floating_point() and removal.finite):
        return game
    patch = _flat_patches(x, dims)
    area = patch.flatten(1).float().mean(1)
    examples = game.everyone[(area > 0) & (area <= _MOST_AREA)]
    if not len(examples):
        return game
    erased = x.where(~patch, Interpolate().along(dims).fill(x, ~patch, torch.zeros(1))[:, 0])
    nothing = torch.zeros_like(game.features.available[:1, None])
    without = _filled(game, erased).predict(nothing, examples)[:, 0]
    read = examples[_loses_half(game, examples, without)]
    return (
        _filled(game, torch.zeros_like(x).index_copy(0, read, erased[read])) if len(read) else game
    )


def _filled(game: Game, fill: Tensor) -> Game:
    return replace(game, removals=(replace(game.removals[0], fill=fill),))


def _loses_half(game: Game, examples: Tensor, without: Tensor) -> Tensor:
    """``(E,)``. A probability has its own zero, which holds even if all grey reads as the patch."""
    whole = game.prediction[examples]
    if not game.is_probability or game.distance.shape:
        return game.distance(whole, without) > (game.scale / 2 + game.rounding())[examples]
    negative = (whole < 0.5) & game.readout.is_sigmoid
    before, after = (p.where(~negative, 1 - p)[:, 0] for p in (whole, without))
    return before - after > (before / 2).clamp_min(_LEAST_PROBABILITY)


def _flat_patches(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Bool, with one entry for all channels: where ``x`` is flat and near 0, and a rim around."""
    every = tuple(range(1, x.dim()))
    channels = tuple(dim for dim in every if dim not in dims)
    reach = math.ceil(_REACH_PER_SIDE * min(x.shape[dim] for dim in dims))
    span = x.amax(every, True) - x.amin(every, True)
    high, low = _widened(x, dims, reach), -_widened(-x, dims, reach)
    flat = (high - low <= _FLAT * span) & (x.abs() <= _NEAR * span)
    return _widened(flat.all(channels, True) if channels else flat, dims, 2 * reach)


def _widened(values: Tensor, dims: tuple[int, ...], reach: int) -> Tensor:
    """The largest value within ``reach`` along each of these dimensions."""
    for dim in dims:
        length = values.shape[dim]
        places = torch.arange(-reach, length + reach, device=values.device).clamp(0, length - 1)
        values = values.index_select(dim, places).unfold(dim, 2 * reach + 1, 1).amax(-1)
    return values

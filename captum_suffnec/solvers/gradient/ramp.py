"""Soft sets with a narrow edge, and the length of their outline."""

from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.features import Grid
from captum_suffnec.solvers.gradient.relaxed import ascending, holding_area
from captum_suffnec.solvers.gradient.settings import REGION


class Ramp(torch.autograd.Function):
    """A mask that rises from 0 to 1 between the cuts at the first and last of three ``areas``.

    A sigmoid would let a set pass by faint levels all over the input. Its gradient is taken about
    the middle cut, and has long tails, so that a new region can still arise.
    """

    @staticmethod
    def forward(ctx: Any, field: Tensor, areas: Tensor, most: Tensor) -> Tensor:
        ordered, count = ascending(field), field.shape[1]
        above = areas.round().minimum(most - 1).clamp_min(1).long()
        around = (ordered.gather(1, (count - above - step).clamp(0, count - 1)) for step in (0, 1))
        low, cut, high = torch.stack(list(around)).mean(0).split(1, 1)
        width = (high - low).clamp_min(REGION.least_width)
        ctx.save_for_backward((field - cut) / width)
        return ((field - (low + high) / 2) / width + 0.5).clamp_(0, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (distance,) = ctx.saved_tensors
        return holding_area(gradient, 1 / (1 + (REGION.tail * distance).square())), None, None


def outline(grid: Grid, mask: Tensor) -> Tensor:
    """The total variation along a grid's smooth axes, which is the length of a hard outline."""
    values = grid.view(mask)
    squares = 0 * values + 1e-8
    for axis in grid.smooth_axes:
        edge = values.narrow(axis + 1, 0, 1)
        squares = squares + values.diff(dim=axis + 1, prepend=edge).square()
    return squares.sqrt().sum()

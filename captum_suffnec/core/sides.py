"""The two sides of a set: the input with only it kept, and the input with it removed."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

KEPT, REMOVED = 0, 1
BOTH = (KEPT, REMOVED)
Sides = tuple[int, ...]


def check_alpha(alpha: Any) -> float:
    """Return ``alpha`` as a float in [0, 1]."""
    if not isinstance(alpha, Real) or not 0 <= float(alpha) <= 1:
        raise ValueError(f"alpha must be from 0 (necessary) to 1 (sufficient), got {alpha!r}.")
    return float(alpha)


def weighted_sides(*alphas: float) -> Sides:
    """The sides that count for any of these weights."""
    return (KEPT,) * (max(alphas) > 0) + (REMOVED,) * (min(alphas) < 1)


def side_masks(sets: Tensor, sides: Sides) -> Tensor:
    """Turn ``(E, M, F)`` hard or soft sets into what each side keeps, ``(E, M * sides, F)``."""
    if sides == (KEPT,):
        return sets
    rest = ~sets if sets.dtype == torch.bool else 1 - sets
    return rest if sides == (REMOVED,) else torch.stack([sets, rest], 2).flatten(1, 2)

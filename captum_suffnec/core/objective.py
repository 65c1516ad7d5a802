"""What a solver minimises, and under which constraint."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.ranking import rank_features

KEPT, REMOVED = 0, 1
BOTH = (KEPT, REMOVED)
DEFAULT_RTOL = 0.1
DEFAULT_SIZE = 0.1  # where a tolerance has no meaning


@dataclass(frozen=True)
class Objective:
    """The least unified gap within ``size``, or else the least size within ``tolerance``.

    Attributes:
        alpha: The weight of sufficiency.
        allowed: ``(B, features)``; the features that may be chosen.
        size: ``(B,)``; the most features. All allowed ones under a tolerance.
        tolerance: ``(B,)``, or None when the size is the constraint.
        start: ``(B, features)`` ranks from which a search may start.
    """

    alpha: float
    allowed: Tensor
    size: Tensor
    tolerance: Tensor | None = None
    start: Tensor | None = None

    @property
    def sides(self) -> tuple[int, ...]:
        return weighted_sides(self.alpha)

    def gaps(self, game: Game, sets: Tensor, examples: Tensor) -> Tensor:
        """``(E, M)`` unified gaps of hard sets."""
        return weigh(side_gaps(game, sets, examples, self.sides), self.alpha)


def weighted_sides(*alphas: float) -> tuple[int, ...]:
    """The sides that count for any of these weights."""
    return (KEPT,) * (max(alphas) > 0) + (REMOVED,) * (min(alphas) < 1)


def weigh(values: Tensor, alpha: float) -> Tensor:
    """Combine a last axis that holds both sides, or the only one that counts."""
    if values.shape[-1] == 1:
        return values[..., 0]
    return alpha * values[..., KEPT] + (1 - alpha) * values[..., REMOVED]


def side_masks(sets: Tensor, sides: tuple[int, ...]) -> Tensor:
    """Turn ``(E, M, F)`` hard or soft sets into what each side keeps, ``(E, M * sides, F)``."""
    if sides == (KEPT,):
        return sets
    rest = ~sets if sets.dtype == torch.bool else 1 - sets
    return rest if sides == (REMOVED,) else torch.stack([sets, rest], 2).flatten(1, 2)


def side_goals(game: Game, examples: Tensor, sides: tuple[int, ...]) -> Tensor:
    """``(E, sides, K)``: f(x) for the kept side and f_empty for the removed one."""
    return torch.stack([(game.empty if side else game.prediction)[examples] for side in sides], 1)


def side_starts(game: Game, examples: Tensor, sides: tuple[int, ...]) -> Tensor:
    """``(E, sides, K)``: what each side predicts for the empty set, which is the other's goal."""
    return side_goals(game, examples, tuple(1 - side for side in sides))


def side_predictions(game: Game, sets: Tensor, examples: Tensor, sides: tuple[int, ...]) -> Tensor:
    """``(E, M, sides, K)`` restricted predictions of hard sets."""
    return game.predict(side_masks(sets, sides), examples).unflatten(1, (-1, len(sides)))


def side_distances(game: Game, values: Tensor, goals: Tensor, sides: tuple[int, ...]) -> Tensor:
    """Gaps of ``(..., sides, K)`` predictions, in the definitions' order of arguments."""
    pairs = zip(sides, values.unbind(-2), goals.unbind(-2), strict=True)
    gaps = [game.distance(v, goal) if side else game.distance(goal, v) for side, v, goal in pairs]
    return gaps[0].unsqueeze(-1) if len(gaps) == 1 else torch.stack(gaps, -1)


def side_gaps(game: Game, sets: Tensor, examples: Tensor, sides: tuple[int, ...]) -> Tensor:
    """``(E, M, sides)`` gaps of hard sets."""
    values = side_predictions(game, sets, examples, sides)
    return side_distances(game, values, side_goals(game, examples, sides).unsqueeze(1), sides)


def check_alpha(alpha: Any) -> float:
    """Return ``alpha`` as a float in [0, 1]."""
    if not isinstance(alpha, Real) or not 0 <= float(alpha) <= 1:
        raise ValueError(f"alpha must be from 0 (necessary) to 1 (sufficient), got {alpha!r}.")
    return float(alpha)


@dataclass(frozen=True)
class Constraint:
    """The user's ``size``, or ``atol`` and ``rtol``."""

    size: int | float | None = None
    atol: float | None = None
    rtol: float | None = None

    def __post_init__(self) -> None:
        if self.size is not None and (self.atol is not None or self.rtol is not None):
            raise ValueError("Pass size, or atol and rtol, but not both kinds of constraint.")
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
                raise ValueError(f"{name} must be a number of 0 or more, got {value!r}.")
        most = math.inf if isinstance(self.size, Integral) else 1
        number = isinstance(self.size, Real) and not isinstance(self.size, bool)
        if self.size is not None and not (number and 0 < self.size <= most):
            raise ValueError(
                "size must be a count of features (an int of 1 or more) or a fraction of them "
                f"(a float above 0, up to 1), got {self.size!r}."
            )

    def most_features(self, counts: Tensor) -> Tensor:
        """The largest allowed set, for examples with these numbers of features."""
        if self.size is None:
            return counts
        if isinstance(self.size, Integral):
            return counts.clamp_max(int(self.size))
        # The factor keeps 10% of 30 at 3, though 0.1 * 30 is above 3 in floating point.
        return (counts.cpu().double() * (float(self.size) * (1 - 1e-7))).ceil().to(counts)

    def tolerance(self, game: Game) -> Tensor:
        """``(B,)``: the gap to meet, where no size is given."""
        rtol = DEFAULT_RTOL if self.atol is None and self.rtol is None else self.rtol or 0.0
        return ((self.atol or 0.0) + rtol * game.scale).maximum(game.rounding())

    def objective(
        self, game: Game, alpha: float, allowed: Tensor, start: Tensor | None = None
    ) -> Objective:
        size = self.most_features(game.features.available.sum(1)).minimum(allowed.sum(1))
        tolerance = self.tolerance(game) if self.size is None else None
        ranks = None if start is None else rank_features(start, allowed, game.generator("ties"))
        return Objective(alpha, allowed, size, tolerance, ranks)

"""``goal="decision"``: the model's decision stays, or changes."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import softplus

from captum_suffnec.core.constraints import Constraint
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals.margins import MARGINS, SUCCESSES, MarginGame
from captum_suffnec.core.goals.match import STEEPNESS, UNBOUNDED, Goal
from captum_suffnec.core.sampling_error import unseen_share
from captum_suffnec.core.sides import KEPT, REMOVED, Sides

DEFAULT_PRECISION = 0.95
_BOUNDARY, _EPSILON = 0.5, 2**-24  # in gaps; the second is one step of a float32 there
_UNITS_PER_WAY = 8  # from the empty input's margin to the whole one's
# What a gap gains from the share of draws that fail, and from the margin, which breaks their ties.
_PER_SHARE, _PER_MARGIN = 0.48, 1e-3
_ROUNDING = 1e-6  # of a share


@dataclass(frozen=True, eq=False)
class Decide(Goal):
    """A side's gap lies in (0, 1), and is at most 0.5 exactly where that side succeeds.

    It falls as the margin grows, or over several draws as more of them succeed, so that a search
    has something to follow on both sides of the boundary. The worse side gives the unified gap.

    Attributes:
        source: The game on the model's own predictions.
        rivals: ``(B,)`` classes that removal must lead to, or None for any other.
        units: ``(B,)``; the margin at which a gap is 0.25, in every check and on all draws.
    """

    source: Game = field(kw_only=True)
    rivals: Tensor | None = field(kw_only=True)
    precision: float = field(kw_only=True)
    units: Tensor = field(kw_only=True)

    name: ClassVar[str] = "decision"
    is_relative: ClassVar[bool] = False

    @classmethod
    def on(cls, game: Game, rivals: Tensor | None, precision: float) -> "Decide":
        margins = MarginGame.of(game, rivals)
        way = margins.scale.maximum(margins.prediction[:, MARGINS].abs().amax(1))
        units = way.where(way > 0, 1) / _UNITS_PER_WAY
        return cls(
            margins, game.everyone, source=game, rivals=rivals, precision=precision, units=units
        )

    @property
    def is_narrow(self) -> bool:
        return self.rivals is not None and REMOVED in self.sides

    @property
    def reported(self) -> Goal:
        return Goal(self.source, self.examples, self.alpha)

    @cached_property
    def scale(self) -> Tensor:
        return self.gaps(self.of_empty_set())

    @cached_property
    def rounding(self) -> Tensor:
        return torch.full_like(self._unit.flatten(), 2 * _EPSILON)

    @cached_property
    def _unit(self) -> Tensor:
        return self.units[self.examples].view(-1, 1, 1)

    def tolerance(self, constraint: Constraint) -> Tensor:
        return torch.full_like(self.rounding, _BOUNDARY * constraint.minimises_size)

    def stderr(self) -> Tensor:
        share = min(self.precision, DEFAULT_PRECISION) if self.sides == (KEPT,) else 0.5
        variance = share * (1 - share) * unseen_share(self.game) / self.game.n_draws
        return torch.full_like(self.rounding, _PER_SHARE * math.sqrt(variance))

    def is_trivial(self, constraint: Constraint) -> Tensor:
        return self.scale[:, 0] <= self.tolerance(constraint)

    def misses(self, predictions: Tensor, classes: Tensor | None, tolerance: Tensor) -> Tensor:
        assert classes is not None and self.source.decision is not None
        own, (kept, removed) = self.source.decision.classes[self.examples, None], classes.unbind(1)
        changed = removed != own
        if self.rivals is not None:
            changed &= removed == self.rivals[self.examples, None]
        shares = [(kept == own).float().mean(1), changed.float().mean(1)]
        return torch.stack([self._lack(shares[side], side) > 0 for side in self.sides]).any(0)

    def _lack(self, share: Tensor, side: int) -> Tensor:
        """The further share of draws that must succeed: 0 or less, if enough do."""
        return (self.precision - _ROUNDING if side == KEPT else 0.5 + _ROUNDING) - share

    def side_gaps(self, predictions: Tensor) -> Tensor:
        sides = self._sides_in(predictions)
        shares = _own(predictions[..., SUCCESSES], sides).unbind(2)
        lack = torch.stack(list(map(self._lack, shares, sides)), 2)
        above = -_squash(self.values(predictions))
        if self.game.n_draws > 1:
            above = _PER_SHARE * lack + _PER_MARGIN * above
        return _BOUNDARY + torch.where(lack > 0, above.clamp_min(_EPSILON), above.clamp_max(0))

    def as_shares(self, gaps: Tensor) -> Tensor:
        return gaps

    def unify(self, side_gaps: Tensor) -> Tensor:
        return self._counting(side_gaps).amax(-1)

    def weigh(self, by_side: Tensor) -> Tensor:
        return self._counting(by_side).mean(-1)

    def _counting(self, by_side: Tensor) -> Tensor:
        """A sweep measures both sides for every alpha."""
        return by_side if by_side.shape[-1] == len(self.sides) else by_side[..., list(self.sides)]

    def is_removed_by(self, other: Game) -> Tensor:
        return other.empty[self.examples, SUCCESSES][:, KEPT] < 0.5

    def is_kept_by(self, other: Game) -> Tensor:
        return other.prediction[self.examples, SUCCESSES][:, KEPT] > 0.5

    def values(self, predictions: Tensor) -> Tensor:
        """``(E, M, sides)`` margins, in units."""
        return _own(predictions[..., MARGINS], self._sides_in(predictions)) / self._unit

    @cached_property
    def span(self) -> Tensor:
        return torch.full_like(self.aims, _UNITS_PER_WAY)

    def gaps_at(self, values: Tensor) -> Tensor:
        return self.unify(_BOUNDARY - _squash(values))

    def loss(self, outputs: Tensor, overshoot: Tensor | float = 0.0) -> Tensor:
        return self.weigh(softplus(overshoot - _as_log_odds(self.values(outputs))).mean(1))

    def margins(self, outputs: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        needed = (_BOUNDARY - share.unsqueeze(1)) / share.unsqueeze(1)  # undoes the squashing
        near = _as_log_odds(self.values(self.mean(outputs)) - needed)
        return near, torch.full_like(near, UNBOUNDED)


def _own(pairs: Tensor, sides: Sides) -> Tensor:
    """Each side's own column of ``(E, M, sides, 2)``."""
    return torch.stack([pairs[:, :, place, side] for place, side in enumerate(sides)], 2)


def _squash(values: Tensor) -> Tensor:
    """Into (-0.5, 0.5), slowly enough that large margins still differ."""
    return 0.5 * values / (1 + values.abs())


def _as_log_odds(values: Tensor) -> Tensor:
    return values * (STEEPNESS / _UNITS_PER_WAY)

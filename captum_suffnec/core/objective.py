"""What success is: the one object that every solver asks."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from captum_suffnec.core.checks import HALF_WAY, Check, mean_with_checks
from captum_suffnec.core.constraints import Constraint
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.leaders import Leaders
from captum_suffnec.core.ranking import rank_features

_LEAST_LIFT = 0.01  # keeps a set that fails a check clear of even a tolerance of 0


class Evaluation(NamedTuple):
    """``(E, M)`` gaps, and the same without the sides that overshoot and so need fewer features."""

    gaps: Tensor
    shortfalls: Tensor


@dataclass(frozen=True, eq=False)
class Objective:
    """The problem that a :class:`Solver` gets: ``E`` examples, each with ``F`` features.

    Sets are ``(E, M, F)`` bool tensors: ``M`` candidates for each example, which share the model's
    batches. ``objective[places]`` is the same problem for some of the examples.

    Attributes:
        allowed: ``(E, F)`` bool; the features that may be chosen.
        max_size: ``(E,)``; the most features in a set.
        tolerance: ``(E,)``; the gap at which only a smaller set is a better one. If the user gave
            a ``size``, this is the model's rounding error.
        minimises_size: Whether a set must meet the tolerance, and be as small as it can.
            Otherwise it must have the least gap within ``max_size``.
        start: ``(E, F)`` ranks from 0 that the user offers as a start, or None.
        goal: The model's predictions and their gaps, for the solvers of this package.
        checks: The other fills and views that a robust set must stand, for the same solvers.
        check_limits: The share of the way that a check may leave, when kept and when removed.
        compact: Whether a gradient search is to keep to a few regions even with no fair check.
        leaders: Under ``max_evaluations``, the record of the best sets so far.
    """

    goal: Goal
    allowed: Tensor
    max_size: Tensor
    tolerance: Tensor
    minimises_size: bool
    start: Tensor | None = None
    checks: tuple[Check, ...] = ()
    check_limits: tuple[float, float] = (HALF_WAY, HALF_WAY)
    compact: bool = False
    leaders: Leaders | None = None

    def __len__(self) -> int:
        return len(self.allowed)

    def __getitem__(self, places: Tensor | slice) -> "Objective":
        return replace(
            self,
            goal=self.goal[places],
            allowed=self.allowed[places],
            max_size=self.max_size[places],
            tolerance=self.tolerance[places],
            start=None if self.start is None else self.start[places],
        )

    def gaps(self, sets: Tensor) -> Tensor:
        """Run the model, and say how far each set is from its goal.

        Args:
            sets: ``(E, M, F)``, or ``(1, M, F)`` if all examples share them.

        Returns:
            ``(E, M)`` unified gaps. Lower is better. Under ``robust``, they count the checks:
            with a ``size`` as a mean, and otherwise by lifting a set that fails one above the
            tolerance.
        """
        return self.gaps_of(sets, self.goal.predict(sets))

    def passes(self, sets: Tensor) -> Tensor:
        """Run the model, and say which sets are good enough.

        Args:
            sets: As for :meth:`gaps`.

        Returns:
            ``(E, M)`` bool: whether each gap is within the tolerance.
        """
        return self.within(self.gaps(sets))

    def best(self, sets: Tensor, gaps: Tensor | None = None) -> Tensor:
        """Choose each example's best set.

        That is the smallest one that passes, or else the one of least gap. Gaps within rounding
        tie, and ties go to the smaller set, then to the lower gap, then to the first.

        Args:
            sets: As for :meth:`gaps`. One above ``max_size`` is never preferred.
            gaps: Their gaps, if known, which spares the model's passes.

        Returns:
            ``(E,)`` indices into the ``M`` sets.
        """
        gaps, sizes = self.gaps(sets) if gaps is None else gaps, sets.sum(2)
        gaps = gaps.masked_fill(sizes > self.max_size.unsqueeze(1), torch.inf)
        least = gaps.amin(1)
        enough = self.tolerance.where(least <= self.tolerance, least + self.goal.rounding)
        sizes = sizes.where(gaps <= enough.unsqueeze(1), sets.shape[2] + 1)
        return gaps.where(sizes == sizes.amin(1, keepdim=True), torch.inf).argmin(1)

    def affordable_sets(self) -> float:
        """Say what ``max_evaluations`` leaves, for a solver that can plan.

        Returns:
            How many more sets each example may be asked about; infinity with no cap.
        """
        return math.inf if self.leaders is None else self.rows_left() // self.rows_per_set

    # The rest serves the solvers of this package, and is no part of the public contract.

    @property
    def game(self) -> Game:
        return self.goal.game

    @property
    def rows_per_set(self) -> int:
        # At most, since a set that fails is spared the checks.
        draws = sum(game.n_draws for game in (self.game, *(one.game for one in self.checks)))
        return len(self.goal.sides) * draws * self.game.rows_per_draw

    def rows_left(self) -> float:
        return math.inf if self.leaders is None else self.leaders.rows_left(self.goal.examples)

    def offer(self, ranks: Tensor) -> None:
        # The ranking to go on with, should the search be cut short.
        if self.leaders is not None:
            self.leaders.offer(self.goal.examples, ranks)

    def within(self, gaps: Tensor) -> Tensor:
        return gaps <= self.tolerance.unsqueeze(1)

    def gaps_of(self, sets: Tensor, predictions: Tensor) -> Tensor:
        # For a solver that has the goal's predictions already, from a cache or another alpha.
        gaps = self.goal.gaps(predictions)
        return self._judge(sets, gaps, gaps).gaps

    def evaluate(self, sets: Tensor) -> Evaluation:
        predictions = self.goal.predict(sets)
        gaps, shortfalls = self.goal.gaps(predictions), self.goal.shortfalls(predictions)
        return self._judge(sets, gaps, shortfalls)

    def _judge(self, sets: Tensor, gaps: Tensor, shortfalls: Tensor) -> Evaluation:
        found = self._with_checks(sets, gaps, shortfalls)
        if self.leaders is not None:
            self.leaders.see(self.goal.examples, sets, found.gaps)
        return found

    def _with_checks(self, sets: Tensor, gaps: Tensor, shortfalls: Tensor) -> Evaluation:
        if not self.checks:
            return Evaluation(gaps, shortfalls)
        if not self.minimises_size:
            shares = torch.stack([check.shares(self.goal, sets) for check in self.checks])
            scale = self.goal.scale
            means = (mean_with_checks(own, shares, scale) for own in (gaps, shortfalls))
            return Evaluation(*means)
        # One failure settles a set, so it is spared the other checks' passes.
        excess = torch.zeros_like(gaps)
        limits = gaps.new_tensor([self.check_limits[side] for side in self.goal.sides])
        for check in self.checks:
            open_ = self.within(shortfalls) & (excess == 0)
            over = check.side_shares(self.goal, sets, open_) - limits
            excess += over.amax(2).nan_to_num().relu()
        tolerance = self.tolerance.unsqueeze(1)
        lifted = tolerance + (excess + _LEAST_LIFT) * tolerance.maximum(
            _LEAST_LIFT * self.goal.scale
        )
        floor = lifted * (excess > 0)
        return Evaluation(gaps.maximum(floor), shortfalls.maximum(floor))

    def rank(self, scores: Tensor) -> Tensor:
        return rank_features(scores, self.allowed, self.game.generator("ties"))

    def on(self, game: Game) -> "Objective":
        # The same question on other draws, or by a faster path.
        return self if game is self.game else replace(self, goal=replace(self.goal, game=game))


def make_objective(
    game: Game,
    constraint: Constraint,
    alpha: float,
    allowed: Tensor,
    start: Tensor | None = None,
    checks: tuple[Check, ...] = (),
    goal: Goal | None = None,
) -> Objective:
    """The objective of a whole batch. ``start`` holds ``(B, features)`` scores.

    ``goal`` is one on this game, of any alpha. Default: to match.
    """
    max_size = constraint.max_size(game.features.available.sum(1)).minimum(allowed.sum(1))
    goal = Goal(game, game.everyone, alpha) if goal is None else replace(goal, alpha=alpha)
    tolerance = goal.tolerance(constraint)
    objective = Objective(
        goal, allowed, max_size, tolerance, constraint.minimises_size, None, checks
    )
    return objective if start is None else replace(objective, start=objective.rank(start))

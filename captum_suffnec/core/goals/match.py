"""``goal="match"``, the papers' goal, from which the others differ."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from captum_suffnec.core.arguments import rows_of
from captum_suffnec.core.constraints import Constraint
from captum_suffnec.core.game import Game
from captum_suffnec.core.sampling_error import scale_stderr
from captum_suffnec.core.sides import BOTH, KEPT, REMOVED, Sides, side_masks, weighted_sides

STEEPNESS = 10.0  # about the log-odds that a confident classifier gains on the whole way
UNBOUNDED = 1e4  # the margin on a side that has no limit
_HUBER = 0.5
# Probabilities are alike if they are this close in log-odds, or both this close to 0 or to 1.
_TRIVIAL_LOG_ODDS, _NEGLIGIBLE = 0.04, 1e-3
# Shares of rho(f(x), f_empty) that a fair fill may leave standing, and a fair view may lose.
_LEFT_OVER, _LOST_PROBABILITY, _LOST_OUTPUT = 1 / 3, 1 / 3, 0.2
_LOG_ODDS_WEIGHT = 0.1
_CERTAIN = 1e-7  # keeps the log-odds of 0 and 1 finite


@dataclass(frozen=True, eq=False)
class Goal:
    """Keeping the set gives f(x), and removing it gives f_empty.

    Predictions are ``(E, M, sides, K)``, for ``M`` sets of each of the ``E`` examples. They hold
    both sides, or only the one that ``alpha`` gives weight to.
    """

    game: Game
    examples: Tensor
    alpha: float = 0.5

    name: ClassVar[str] = "match"
    # Whether it is met by nearing f(x) and f_empty. Then the full set meets it, and a removed
    # side's sampling error is that of its difference from f_empty.
    is_relative: ClassVar[bool] = True

    def __getitem__(self, places: Tensor | slice) -> "Goal":
        examples = self.examples[places]
        if examples.numel() == self.examples.numel() == 1:
            return self  # with all that it has worked out
        return replace(self, examples=examples)

    @cached_property
    def sides(self) -> Sides:
        return weighted_sides(self.alpha)

    @cached_property
    def scale(self) -> Tensor:
        """``(E, 1)``: rho(f(x), f_empty), which is also the gap of the empty set."""
        return self.game.scale[self.examples].unsqueeze(1)

    @property
    def is_narrow(self) -> bool:
        """Whether removing too much misses it, as it does a rival class."""
        return False

    @property
    def reported(self) -> "Goal":
        """The goal whose gaps a result shows, which are the papers' whatever was searched for."""
        return Goal(self.game, self.examples, self.alpha)

    @cached_property
    def rounding(self) -> Tensor:
        """``(E,)``: the difference in gap that counts as none."""
        return self.game.rounding()[self.examples]

    def tolerance(self, constraint: Constraint) -> Tensor:
        """``(E,)``: the gap at which only a smaller set is a better one."""
        return constraint.tolerance(self.game)[self.examples]

    def stderr(self) -> Tensor:
        """``(E,)``: a typical standard error of a gap."""
        return scale_stderr(self.game)[self.examples]

    def is_trivial(self, constraint: Constraint) -> Tensor:
        """``(E,)``: where there is nothing to explain."""
        return is_trivial(self.game, constraint.absolute_tolerance)[self.examples]

    def misses(self, predictions: Tensor, classes: Tensor | None, tolerance: Tensor) -> Tensor:
        """``(E,)`` verdicts on the ``(E, 2, K)`` predictions and ``(E, 2, draws)`` classes that
        were measured for the ``reported`` goal.
        """
        return self.gaps(predictions.unsqueeze(1))[:, 0] > tolerance

    @cached_property
    def _prediction(self) -> Tensor:
        return self.game.prediction[self.examples][:, None, None]

    @cached_property
    def _ends(self) -> Tensor:
        return torch.cat([self._prediction, self.game.empty[self.examples][:, None, None]], 2)

    def of_full_set(self, sides: Sides | None = None) -> Tensor:
        """``(E, 1, sides, K)``: the predictions of the full set, which meet the goal."""
        sides = sides or self.sides
        if REMOVED not in sides:  # f_empty costs passes, and the model need not answer there
            return self._prediction
        return self._ends if sides == BOTH else self._ends[:, :, REMOVED:]

    def of_empty_set(self, sides: Sides | None = None) -> Tensor:
        """``(E, 1, sides, K)``: the predictions of the empty set."""
        sides = sides or self.sides
        return self._ends.flip(2)[:, :, sides[0] : sides[-1] + 1]

    def predict(self, sets: Tensor, sides: Sides | None = None) -> Tensor:
        """Run the model on ``(E or 1, M, features)`` hard sets."""
        sides, game, budget = sides or self.sides, self.game, self.game.model.budget
        rows = sets.shape[1] * len(sides) * game.n_draws * game.rows_per_draw
        if budget is None or (denied := budget.denied(self.examples, rows)) is None:
            values = game.predict(side_masks(sets, sides), self.examples)
            return values.unflatten(1, (-1, len(sides)))
        # Every set now seems to meet the goal, which ends a search; its answer is then set aside.
        values = self.of_full_set(sides).repeat(1, sets.shape[1], 1, 1)
        if not denied.all():
            values[~denied] = self[~denied].predict(rows_of(sets, ~denied), sides)
        return values

    def gaps(self, predictions: Tensor) -> Tensor:
        """``(E, M)`` unified gaps."""
        return self.unify(self.side_gaps(predictions))

    def shortfalls(self, predictions: Tensor) -> Tensor:
        """``(E, M)``: the same, less the sides that overshoot."""
        return self.unify(self.side_shortfalls(predictions))

    def side_distances(self, predictions: Tensor) -> Tensor:
        """``(E, M, sides)``, with the distance's arguments in the definitions' order."""
        sides, distance = self._sides_in(predictions), self.game.distance
        if distance.function is None:  # which is symmetric
            return distance(predictions, self.of_full_set(sides))
        triples = zip(sides, predictions.unbind(2), self.of_full_set(sides).unbind(2), strict=True)
        gaps = [distance(own, end) if side else distance(end, own) for side, own, end in triples]
        return gaps[0].unsqueeze(2) if len(gaps) == 1 else torch.stack(gaps, 2)

    def side_gaps(self, predictions: Tensor) -> Tensor:
        """``(E, M, sides)`` gaps."""
        return self.side_distances(predictions)

    def side_shortfalls(self, predictions: Tensor) -> Tensor:
        """``(E, M, sides)`` gaps, but 0 where a single output has gone past its goal."""
        gaps = self.side_gaps(predictions)
        return gaps if self.game.distance.shape else gaps * self._falls_short(predictions)

    def _falls_short(self, predictions: Tensor) -> Tensor:
        sides = self._sides_in(predictions)
        end, origin = self.of_full_set(sides), self.of_empty_set(sides)
        return ((predictions - end).sign() != (end - origin).sign()).squeeze(3)

    def as_shares(self, gaps: Tensor) -> Tensor:
        """``(E, M)`` gaps as shares of the way, which is what a check limits."""
        return gaps / self.scale

    def unify(self, side_gaps: Tensor) -> Tensor:
        """One gap from a last axis of sides."""
        return self.weigh(side_gaps)

    def weigh(self, by_side: Tensor) -> Tensor:
        """Combine a last axis of sides by ``alpha``."""
        if by_side.shape[-1] == 1:
            return by_side.squeeze(-1)
        if self.alpha == 0.5:  # the same number, by one operation
            return by_side.mean(-1)
        return self.alpha * by_side[..., KEPT] + (1 - self.alpha) * by_side[..., REMOVED]

    def _sides_in(self, predictions: Tensor) -> Sides:
        return BOTH if predictions.shape[2] == 2 else self.sides

    # Which other fills and views are fair.

    def is_removed_by(self, other: Game) -> Tensor:
        """``(E,)``: whether another game's fill alone takes the prediction away."""
        emptied = other.empty[self.examples][:, None, None]
        left = Goal(self.game, self.examples, 0.0).side_shortfalls(emptied)[:, 0]
        return ((left <= _LEFT_OVER * self.scale)[:, 0]) & (other.scale[self.examples] > 0)

    def is_kept_by(self, other: Game) -> Tensor:
        """``(E,)``: whether the whole input keeps its prediction in another game's view."""
        goal, seen = Goal(self.game, self.examples, 1.0), other.prediction[self.examples]
        if self.game.is_probability:  # which has no far side to speak of
            lost = goal.shortfalls(seen[:, None, None]) / _LOST_PROBABILITY
        else:
            lost = goal.gaps(seen[:, None, None]) / _LOST_OUTPUT
        return (lost <= self.scale)[:, 0] & (other.scale[self.examples] > 0)

    # Values: each side as one number that features add to, for a surrogate to model.

    @property
    def is_signed(self) -> bool:
        """Whether a gap is the absolute difference of two numbers."""
        return self.game.distance.function is None and not self.game.distance.shape

    @property
    def in_log_odds(self) -> bool:
        """Whether searches work on log-odds, which still move where a probability has saturated."""
        return self.game.is_probability and self.game.distance.function is None

    def values(self, predictions: Tensor) -> Tensor:
        """``(E, M, sides)``: log-odds of a probability, another number as it is, else the gap."""
        if not self.is_signed:
            return self.side_gaps(predictions)
        return (predictions.logit(_CERTAIN) if self.in_log_odds else predictions).squeeze(3)

    @cached_property
    def aims(self) -> Tensor:
        """``(E, 1, sides)``: the values that meet the goal."""
        return self.values(self.of_full_set())

    @cached_property
    def span(self) -> Tensor:
        """``(E, 1, sides)``: the way from the empty set's values to the aims."""
        return self.aims - self.values(self.of_empty_set())

    def gaps_at(self, values: Tensor) -> Tensor:
        """``(E, M)`` unified gaps of ``(E, M, sides)`` values, measured or guessed."""
        if self.is_signed and self.in_log_odds:
            return self.weigh(self._misses(values.sigmoid(), self.aims.sigmoid()))
        return self.weigh(self._misses(values, self.aims))

    def _misses(self, values: Tensor, aims: Tensor) -> Tensor:
        return (values - aims).abs()

    def saturation_at(self, values: Tensor) -> Tensor | float:
        """``(E, M)``: a small term beside the gap, which tells saturated probabilities apart."""
        if not (self.is_signed and self.in_log_odds):
            return 0.0
        shares = self._misses(values, self.aims) / self.span.abs()
        return _LOG_ODDS_WEIGHT * self.scale * self.weigh(shares)

    # The smooth stand-in. Outputs are ``(E, draws, sides, K)``, as log-odds if ``in_log_odds``.

    def mean(self, outputs: Tensor) -> Tensor:
        """The ``(E, 1, sides, K)`` predictions that outputs average to."""
        return (outputs.sigmoid() if self.in_log_odds else outputs).mean(1, keepdim=True)

    def loss(self, outputs: Tensor, overshoot: Tensor | float = 0.0) -> Tensor:
        """``(E,)`` stand-ins for the gap. ``overshoot`` moves a goal's log-odds outward."""
        if not self.in_log_odds:
            return self._huber(self.side_gaps(self.mean(outputs)))
        end = self.of_full_set()
        outward = (end - self.of_empty_set()) / self.scale[..., None, None]
        return self._cross_entropy(outputs, (end.logit(_CERTAIN) + overshoot * outward).sigmoid())

    def margins(self, outputs: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        """``(E, 1, sides)``: how safely outputs lie within an ``(E, 1)`` share of the way from the
        goal, on its near side and on its far side. They are log-odds, or on a like scale.
        """
        share = share.unsqueeze(1)
        if not (self.in_log_odds and self.is_signed):
            means, scale = self.mean(outputs), self.scale.unsqueeze(2)
            short = self.side_shortfalls(means) / scale
            past = self.side_gaps(means) / scale - short
            return STEEPNESS * (share - short), STEEPNESS * (share - past)
        end, origin = self.of_full_set()[..., 0], self.of_empty_set()[..., 0]
        value = (_log_mean_sigmoid(outputs) - _log_mean_sigmoid(-outputs))[..., 0]
        way = end - origin
        near, far = ((end + sign * share * way).logit(_CERTAIN) for sign in (-1, 1))
        return (value - near) * way.sign(), (far - value) * way.sign()

    def _huber(self, side_gaps: Tensor) -> Tensor:
        shares = side_gaps[:, 0] / self.scale
        return self.weigh(functional.huber_loss(shares, 0 * shares.detach(), "none", _HUBER))

    def _cross_entropy(self, log_odds: Tensor, aim: Tensor) -> Tensor:
        log_p, log_q = _log_mean_sigmoid(log_odds), _log_mean_sigmoid(-log_odds)
        return self.weigh(-(aim * log_p + (1 - aim) * log_q).sum(3))[:, 0]


def is_trivial(game: Game, atol: float = 0.0) -> Tensor:
    """``(B,)``: where f(x) and f_empty are alike."""
    noise = game.rounding_at(game.model.epsilon).fmax(2 * scale_stderr(game))
    trivial = game.scale <= noise.clamp_min(atol)
    if atol or not game.is_probability:  # the user has said what difference counts
        return trivial
    moved = game.prediction.logit(_NEGLIGIBLE) - game.empty.logit(_NEGLIGIBLE)
    return trivial | (moved.abs().amax(1) < _TRIVIAL_LOG_ODDS)


def _log_mean_sigmoid(log_odds: Tensor) -> Tensor:
    """Average probabilities over the draws, in log space."""
    logs = functional.logsigmoid(log_odds)
    return logs if logs.shape[1] == 1 else logs.logsumexp(1, True) - math.log(logs.shape[1])

"""What a set's predictions should be, and how far they are from it. Every gap is computed here."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from captum_suffnec.core.game import Game
from captum_suffnec.core.sides import BOTH, KEPT, REMOVED, Sides, side_masks, weighted_sides

_HUBER = 0.5
_STEEPNESS = 10.0  # about the log-odds that a confident classifier gains on the whole way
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

    def __getitem__(self, places: Tensor | slice) -> "Goal":
        return replace(self, examples=self.examples[places])

    @cached_property
    def sides(self) -> Sides:
        return weighted_sides(self.alpha)

    @cached_property
    def scale(self) -> Tensor:
        """``(E, 1)``: rho(f(x), f_empty), which is also the gap of the empty set."""
        return self.game.scale[self.examples].unsqueeze(1)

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
        return self._ends[:, :, sides[0] : sides[-1] + 1]

    def of_empty_set(self, sides: Sides | None = None) -> Tensor:
        """``(E, 1, sides, K)``: the predictions of the empty set."""
        sides = sides or self.sides
        return self._ends.flip(2)[:, :, sides[0] : sides[-1] + 1]

    def predict(self, sets: Tensor, sides: Sides | None = None) -> Tensor:
        """Run the model on ``(E or 1, M, features)`` hard sets."""
        sides = sides or self.sides
        values = self.game.predict(side_masks(sets, sides), self.examples)
        return values.unflatten(1, (-1, len(sides)))

    def gaps(self, predictions: Tensor) -> Tensor:
        """``(E, M)`` unified gaps."""
        return self.weigh(self.side_gaps(predictions))

    def side_gaps(self, predictions: Tensor) -> Tensor:
        """``(E, M, sides)`` gaps, with the distance's arguments in the definitions' order."""
        sides, distance = self._sides_in(predictions), self.game.distance
        triples = zip(sides, predictions.unbind(2), self.of_full_set(sides).unbind(2), strict=True)
        gaps = [distance(own, end) if side else distance(end, own) for side, own, end in triples]
        return gaps[0].unsqueeze(2) if len(gaps) == 1 else torch.stack(gaps, 2)

    def side_shortfalls(self, predictions: Tensor) -> Tensor:
        """``(E, M, sides)`` gaps, but 0 where a single output has gone past its goal."""
        gaps = self.side_gaps(predictions)
        if self.game.distance.shape:
            return gaps
        sides = self._sides_in(predictions)
        end, origin = self.of_full_set(sides), self.of_empty_set(sides)
        return gaps * ((predictions - end).sign() != (end - origin).sign()).squeeze(3)

    def weigh(self, by_side: Tensor) -> Tensor:
        """Combine a last axis of sides by ``alpha``."""
        if by_side.shape[-1] == 1:
            return by_side[..., 0]
        return self.alpha * by_side[..., KEPT] + (1 - self.alpha) * by_side[..., REMOVED]

    def _sides_in(self, predictions: Tensor) -> Sides:
        return BOTH if predictions.shape[2] == 2 else self.sides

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
            return self.weigh((values.sigmoid() - self.aims.sigmoid()).abs())
        return self.weigh((values - self.aims).abs())

    def saturation_at(self, values: Tensor) -> Tensor | float:
        """``(E, M)``: a small term beside the gap, which tells saturated probabilities apart."""
        if not (self.is_signed and self.in_log_odds):
            return 0.0
        return _LOG_ODDS_WEIGHT * self.scale * self.weigh(((values - self.aims) / self.span).abs())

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
            return _STEEPNESS * (share - short), _STEEPNESS * (
                share + short - self.side_gaps(means) / scale
            )
        end, origin = self.of_full_set()[..., 0], self.of_empty_set()[..., 0]
        value, way = (
            (_log_mean_sigmoid(outputs) - _log_mean_sigmoid(-outputs))[..., 0],
            end - origin,
        )
        near, far = ((end + sign * share * way).logit(_CERTAIN) for sign in (-1, 1))
        return (value - near) * way.sign(), (far - value) * way.sign()

    def _huber(self, side_gaps: Tensor) -> Tensor:
        shares = side_gaps[:, 0] / self.scale
        return self.weigh(functional.huber_loss(shares, 0 * shares.detach(), "none", _HUBER))

    def _cross_entropy(self, log_odds: Tensor, aim: Tensor) -> Tensor:
        log_p, log_q = _log_mean_sigmoid(log_odds), _log_mean_sigmoid(-log_odds)
        return self.weigh(-(aim * log_p + (1 - aim) * log_q).sum(3))[:, 0]


def _log_mean_sigmoid(log_odds: Tensor) -> Tensor:
    """Average probabilities over the draws, in log space."""
    logs = functional.logsigmoid(log_odds)
    return logs if logs.shape[1] == 1 else logs.logsumexp(1, True) - math.log(logs.shape[1])

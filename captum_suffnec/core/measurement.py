"""The reported gaps of one hard set per example, with their standard errors."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_suffnec.core.distance import check_distances
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.model.decision import DecidingReadout
from captum_suffnec.core.sampling_error import error_away_from, unseen_share
from captum_suffnec.core.sides import BOTH, REMOVED, Sides, side_masks


@dataclass(frozen=True)
class Measurement:
    """``(E, sides)`` gaps and standard errors, and the ``(E, sides, K)`` predictions."""

    gaps: Tensor
    stderr: Tensor
    predictions: Tensor
    classes: Tensor | None  # (E, sides, draws), if asked for and the model classifies


def measure(goal: Goal, sets: Tensor, sides: Sides = BOTH, decide: bool = False) -> Measurement:
    """Measure ``(E, features)`` sets on the user's model as it is."""
    game, examples, ends = goal.game, goal.examples, goal.of_full_set(sides)
    samples, classes = _samples(game, side_masks(sets.unsqueeze(1), sides), examples, decide)
    # The full set meets both goals by definition; another batch shape must not blur that.
    full = (sets | ~game.removable[examples]).all(1).view(-1, 1, 1, 1)
    predictions = torch.where(full, ends, samples.mean(3))
    gaps = check_distances(goal.side_gaps(predictions))
    stderr = torch.zeros_like(gaps)
    if not game.exact:
        # f_empty shares these draws, so only the difference is noisy.
        if REMOVED in sides and goal.is_relative:
            samples[:, 0, -1] -= game.empty_samples[examples]
        moved = predictions + error_away_from(ends, predictions, samples, game)
        stderr = (goal.side_gaps(moved) - gaps).abs()
        unanimous = (samples == samples[:, :, :, :1]).flatten(3).all(3) & ~full[..., 0]
        if unanimous.any():  # only then is f_empty worth its passes
            stderr = stderr.maximum(_unseen_draw(goal) * unanimous)
    return Measurement(gaps[:, 0], stderr[:, 0], predictions[:, 0], classes)


def _samples(
    game: Game, keep: Tensor, examples: Tensor, decide: bool
) -> tuple[Tensor, Tensor | None]:
    """``(E, 1, sides, draws, K)`` predictions, and the class of each."""
    if not decide or game.decision is None:
        return game.samples(keep, examples).unsqueeze(1), None
    samples, classes = decided_samples(game, keep, examples)
    return samples.unsqueeze(1), classes


def decided_samples(game: Game, keep: Tensor, examples: Tensor) -> tuple[Tensor, Tensor]:
    """A classifier's ``(E, M, draws, K)`` predictions and their classes, from the same passes."""
    deciding = replace(game, readout=DecidingReadout(game.readout))
    vars(deciding)["draws"] = game.draws
    both = deciding.samples(keep, examples)
    return both[..., :-1].to(game.prediction.dtype).contiguous(), both[..., -1].long()


def _unseen_draw(goal: Goal) -> Tensor:
    """``(E, 1, 1)``: the error of draws that all agree, and so may have missed a rare one.

    It is what one more draw would do that moved the prediction by rho(f(x), f_empty), or by 1.
    """
    game, scale = goal.game, goal.scale.unsqueeze(2)
    return scale.where(scale > 0, 1) * (unseen_share(game) / game.n_draws)

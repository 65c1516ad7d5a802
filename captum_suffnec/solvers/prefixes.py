"""Settling a set's size by hard passes along a ranking."""

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.measurement import measure
from captum_suffnec.core.objective import (
    Objective,
    side_distances,
    side_goals,
    side_predictions,
    weigh,
)
from captum_suffnec.solvers.base import Solution

_LADDER = (1.0, 0.94, 0.86, 0.72)
# A set below the budget must win by this share of rho(f(x), f_empty), not by chance.
_CLEAR_GAIN = 0.01
_SIZE_RESOLUTION = 0.01


def shortfall(game: Game, objective: Objective, values: Tensor, examples: Tensor) -> Tensor:
    """The gap of ``(E, sides, K)`` predictions, counting a side that overshoots as met.

    Overshooting calls for fewer features, not more.
    """
    sides = objective.sides
    goals = side_goals(game, examples, sides)
    gaps = side_distances(game, values, goals, sides)
    if not game.distance.shape:
        opposite = side_goals(game, examples, tuple(1 - side for side in sides))
        gaps = gaps * ((values - goals).sign() != (goals - opposite).sign()).squeeze(-1)
    return weigh(gaps, objective.alpha)


def best_prefix(game: Game, objective: Objective, ranks: Tensor, examples: Tensor) -> Tensor:
    """Return the size budget, or a little less where the full budget overshoots."""
    most = objective.size[examples]
    sizes = (most.unsqueeze(1) * torch.tensor(_LADDER, device=most.device)).round().long()
    sizes[:, 0] = most
    gaps = objective.gaps(game, ranks.unsqueeze(1) < sizes.unsqueeze(2), examples)
    gaps[:, 1:] += _CLEAR_GAIN * game.scale[examples].unsqueeze(1)
    return sizes.gather(1, gaps.argmin(1, keepdim=True)).squeeze(1)


def smallest_prefix(
    game: Game, objective: Objective, ranks: Tensor, guess: Tensor, examples: Tensor
) -> Tensor:
    """Gallop from ``guess`` until the smallest size is bracketed, then bisect."""
    assert objective.tolerance is not None
    most = objective.size[examples]
    failed, reached, probe = torch.zeros_like(most), most.clone(), guess
    factor = 1.1
    while (open_ := reached - failed > (_SIZE_RESOLUTION * reached).clamp_min(1)).any():
        probe = probe.minimum(reached - 1).maximum(failed + 1)
        sets = ranks[open_] < probe[open_].unsqueeze(1)
        values = side_predictions(game, sets.unsqueeze(1), examples[open_], objective.sides)
        missing = shortfall(game, objective, values.squeeze(1), examples[open_])
        met = open_.masked_scatter(open_, missing <= objective.tolerance[examples[open_]])
        failed, reached = probe.where(open_ & ~met, failed), probe.where(met, reached)
        middle = (failed + reached) // 2
        down, up = (reached / factor).long(), (failed * factor).ceil().long()
        probe = torch.where(failed == 0, down, torch.where(reached == most, up, middle))
        factor = min(factor**2, 2.0)
    return reached


def grow_until_met(game: Game, objective: Objective, solution: Solution, examples: Tensor) -> None:
    """Extend each set along its ranking until it meets the tolerance on these draws."""
    assert objective.tolerance is not None
    most, size = objective.size[examples], solution.size
    pending = (size < most).nonzero().squeeze(1)
    growth = 0.01
    while len(pending):
        measured = measure(game, solution.sets[pending], examples[pending], objective.sides)
        tolerance = objective.tolerance[examples[pending]]
        # Leave room for the noise of these draws and of the reporting ones.
        margin = (3 * weigh(measured.stderr, objective.alpha)).nan_to_num().minimum(tolerance * 0.7)
        pending = pending[weigh(measured.gaps, objective.alpha) + margin > tolerance]
        size[pending] += (size[pending] * growth).long().clamp_min(1)
        size.clamp_(max=most)
        pending = pending[size[pending] < most[pending]]
        growth = min(1.5 * growth, 0.1)

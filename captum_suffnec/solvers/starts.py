"""Starting a search from a ranking that the user already has."""

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import DEFAULT_SIZE, Objective
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.prefixes import smallest_prefix


def cut_ranking(game: Game, objective: Objective, ranks: Tensor, examples: Tensor) -> Solution:
    """Cut ``(E, features)`` ranks at the size, or where they first meet the tolerance."""
    most = objective.size[examples]
    if objective.tolerance is None:
        return Solution(ranks, most)
    guess = (most * DEFAULT_SIZE).ceil().long()
    return smallest_prefix(game, objective, [Solution(ranks, guess)], examples)


def better_of(
    game: Game, objective: Objective, first: Solution, second: Solution, examples: Tensor
) -> Solution:
    """The smaller set under a tolerance, or else the one of lower gap. Ties go to the first."""
    if objective.tolerance is not None:
        return first.where(first.size <= second.size, second)
    gaps = objective.gaps(game, torch.stack([first.sets, second.sets], 1), examples)
    return first.where(gaps[:, 0] <= gaps[:, 1] + game.rounding()[examples], second)

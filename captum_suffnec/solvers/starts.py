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
    """The smaller set within a tolerance, or else the one of lower gap. Ties go to the first."""
    gaps = objective.gaps(game, torch.stack([first.sets, second.sets], 1), examples)
    closer = gaps[:, 0] <= gaps[:, 1] + game.rounding()[examples]
    if objective.tolerance is None:
        return first.where(closer, second)
    both_met = (gaps <= objective.tolerance[examples].unsqueeze(1)).all(1)
    return first.where(torch.where(both_met, first.size <= second.size, closer), second)

"""Gradient search over tokens, with hard passes before and after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import REMOVED, Objective, side_gaps
from captum_suffnec.core.ranking import rank_features
from captum_suffnec.solvers.base import Advance, Solution, Solver
from captum_suffnec.solvers.beam import Beam
from captum_suffnec.solvers.gumbel import Gumbel
from captum_suffnec.solvers.starts import better_of

MOST_TOKENS = 512  # beyond this, removing each in turn costs more than the descent
_MOST_POLISHED, _RUNNERS_UP, _BY_ABLATION = 8, 3, 8


@dataclass(frozen=True)
class TokenSearch(Solver):
    """A blend of two embeddings is no token, so a soft mask alone can mislead.

    The descent starts from each token's ablation, and beam search polishes a small set.
    """

    name = "gumbel"
    gumbel: Gumbel

    def solve(
        self, game: Game, objectives: Sequence[Objective], examples: Tensor, advance: Advance
    ) -> list[Solution]:
        ablation = _ablation_ranks(game, objectives[0].allowed, examples)
        started = [
            one if one.start is not None else replace(one, start=ablation) for one in objectives
        ]
        solutions = self.gumbel.solve(game, started, examples, advance)
        for objective, found in zip(objectives, solutions, strict=True):
            small = found.size <= _MOST_POLISHED
            if small.any():
                own, first = examples[small], found.at(small)
                shortlist = first.ranks < first.size.unsqueeze(1) + _RUNNERS_UP
                shortlist |= ablation[own] < _BY_ABLATION
                polished = Beam().among(game, objective, shortlist, first, own)
                found.put(small, better_of(game, objective, first, polished, own))
        return solutions


def _ablation_ranks(game: Game, allowed: Tensor, examples: Tensor) -> Tensor:
    """``(B, features)`` ranks, by how near to f_empty removing one feature gets."""
    owners, features = allowed[examples].nonzero().unbind(1)
    singles = features.view(-1, 1, 1) == torch.arange(game.features.count, device=features.device)
    scores = game.scale.new_zeros(allowed.shape)
    scores[examples[owners], features] = -side_gaps(game, singles, examples[owners], (REMOVED,))[
        :, 0, 0
    ]
    return rank_features(scores, allowed, game.generator("ties"))

"""What every solver takes and returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.ranking import rank_features

# Told how much work was just done, in units of examples.
Advance = Callable[[float], object]


@dataclass(frozen=True)
class Solution:
    """``(E, F)`` ranks from 0, of which each example's first ``size`` are its set."""

    ranks: Tensor
    size: Tensor

    @property
    def sets(self) -> Tensor:
        return self.ranks < self.size.unsqueeze(1)

    def normal_scores(self, allowed: Tensor) -> Tensor:
        """Scores in the order of the ranks, spread like a standard normal sample."""
        count = allowed.sum(1, keepdim=True)
        return -torch.special.ndtri((self.ranks.minimum(count - 1) + 0.5) / count).float()

    @classmethod
    def from_sets(cls, game: Game, sets: Tensor, scores: Tensor, allowed: Tensor) -> "Solution":
        """Rank each set first, with ``scores`` ordering both it and the rest."""
        by_score = rank_features(scores, allowed, game.generator("ties"))
        return cls((by_score + ~sets * sets.shape[1]).argsort(1).argsort(1), sets.sum(1))

    @classmethod
    def blank(cls, n_examples: int, game: Game) -> "Solution":
        """Empty sets, to be filled in by :meth:`put`."""
        places = torch.arange(game.features.count, device=game.everyone.device)
        return cls(places.repeat(n_examples, 1), places.new_zeros(n_examples))

    def where(self, condition: Tensor, other: "Solution") -> "Solution":
        ranks = self.ranks.where(condition.unsqueeze(1), other.ranks)
        return Solution(ranks, self.size.where(condition, other.size))

    def at(self, where: Tensor) -> "Solution":
        return Solution(self.ranks[where], self.size[where])

    def put(self, where: Tensor | slice, part: "Solution") -> None:
        self.ranks[where], self.size[where] = part.ranks, part.size


class Solver(ABC):
    """A search for sets. It sees the model only through the game."""

    name: ClassVar[str]
    proves_optimum: ClassVar[bool] = False

    @abstractmethod
    def solve(
        self, game: Game, objectives: Sequence[Objective], examples: Tensor, advance: Advance
    ) -> list[Solution]:
        """Solve objectives that differ only in alpha, sharing what work can be shared."""

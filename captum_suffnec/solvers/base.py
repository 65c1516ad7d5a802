"""What every solver takes and returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from captum_suffnec.core.objective import Objective

# Told how much work was just done, in units of examples.
Advance = Callable[[float], object]


def silently(_work: float) -> None:
    """The ``advance`` of a search whose progress nobody follows."""


@dataclass(frozen=True)
class Solution:
    """What a :class:`Solver` returns: a ranking of the features, and where the set ends.

    Attributes:
        ranks: ``(E, F)`` integers; each example's features numbered from 0, best first.
        size: ``(E,)``; how many of the first features form the set.
    """

    ranks: Tensor
    size: Tensor

    @property
    def sets(self) -> Tensor:
        """``(E, F)`` bool: each example's set."""
        return self.ranks < self.size.unsqueeze(1)

    @classmethod
    def from_sets(
        cls, objective: Objective, sets: Tensor, scores: Tensor | None = None
    ) -> "Solution":
        """Rank each example's set first.

        Args:
            objective: The problem that was solved.
            sets: ``(E, F)`` bool.
            scores: ``(E, F)``; they order the set, and the rest. Default: by chance.

        Returns:
            The solution that holds these sets.
        """
        by_score = objective.rank(sets.float() if scores is None else scores)
        return cls((by_score + ~sets * sets.shape[1]).argsort(1).argsort(1), sets.sum(1))

    def __getitem__(self, places: Tensor | slice) -> "Solution":
        return Solution(self.ranks[places], self.size[places])

    def __setitem__(self, places: Tensor | slice, part: "Solution") -> None:
        self.ranks[places], self.size[places] = part.ranks, part.size


def empty_solution(objective: Objective) -> Solution:
    """Empty sets, to be filled in part by part."""
    places = torch.arange(objective.allowed.shape[1], device=objective.allowed.device)
    return Solution(places.repeat(len(objective), 1), places.new_zeros(len(objective)))


def pick(solutions: Sequence[Solution], index: Tensor) -> Solution:
    """Take each example from the solution that its ``(E,)`` index names."""
    at = (index.long(), torch.arange(len(index), device=index.device))
    ranks, sizes = zip(*((one.ranks, one.size) for one in solutions), strict=True)
    return Solution(torch.stack(ranks)[at], torch.stack(sizes)[at])


def best_of(objective: Objective, *solutions: Solution) -> Solution:
    """Each example's best set among these, by the model's passes."""
    return pick(solutions, objective.best(torch.stack([one.sets for one in solutions], 1)))


class Solver(ABC):
    """A search for sets. Subclass it, write :meth:`solve`, and pass an instance as ``solver=``.

    Its sets are measured afresh, so no reported number rests on it. A set that is too large, or
    that holds a feature that is not allowed, is refused.

    Attributes:
        name: For ``Explanation.solver``. Default: the class's name.
        proves_optimum: Whether its sets may get the status ``"optimal"``.
    """

    name: ClassVar[str]
    proves_optimum: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not hasattr(cls, "name"):
            cls.name = cls.__name__

    @abstractmethod
    def solve(self, objective: Objective, advance: Advance) -> Solution:
        """Find a set for each example.

        Args:
            objective: The examples' problem, and the only way to the model.
            advance: Moves the progress bar by a number of examples, such as 0.1. It need not
                be called.

        Returns:
            A set for each of the objective's examples.
        """

    def solve_many(self, objectives: Sequence[Objective], advance: Advance) -> list[Solution]:
        """Solve a ``sweep``. Override this to share passes among its alphas.

        Args:
            objectives: Problems that differ only in alpha.
            advance: As for :meth:`solve`, for all objectives together.

        Returns:
            A solution for each objective.
        """
        return [self.solve(one, lambda n: advance(n / len(objectives))) for one in objectives]

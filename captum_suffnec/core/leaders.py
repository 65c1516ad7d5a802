"""The best set that each example's search has measured, in case it is cut short."""

import torch
from torch import Tensor

from captum_suffnec.core.goals import Goal
from captum_suffnec.core.model.budget import Budget


class Leaders:
    """Watches an objective's gaps, whichever solver asks for them. Tensors cover the whole batch.

    Attributes:
        sets: ``(B, F)``; the smallest set that passed, or else the one of least gap.
        gaps: ``(B,)``; its gap.
        most_rows: The share of the budget that this objective's search may plan on.
        last_rows: What the solver must leave, to finish a search that is cut short.
    """

    def __init__(
        self, budget: Budget, goal: Goal, allowed: Tensor, max_size: Tensor, tolerance: Tensor
    ) -> None:
        self.budget, self.most_rows, self.last_rows = budget, budget.most, 0
        self._allowed, self._max_size, self._tolerance = allowed, max_size, tolerance
        self._scale = goal.scale[:, 0]
        self.sets, self.gaps = torch.zeros_like(allowed), self._scale.clone()
        self._credit = torch.zeros_like(allowed, dtype=torch.float32)
        self._ranks = torch.zeros_like(allowed, dtype=torch.long)

    def rows_left(self, examples: Tensor) -> int:
        """The rows that each of these examples can count on. Those that are spent need none."""
        left = self.budget.left.masked_fill(self.budget.spent, self.most_rows)[examples]
        return max(0, min([self.most_rows, *left.tolist()]))

    def see(self, examples: Tensor, sets: Tensor, gaps: Tensor) -> None:
        """Note ``(E or 1, M, F)`` sets and their ``(E, M)`` gaps. An example may recur."""
        for example in examples[~self.budget.spent[examples]].unique().tolist():
            own = examples == example
            self._see(example, sets.expand(len(own), -1, -1)[own].flatten(0, 1), gaps[own].view(-1))

    def offer(self, examples: Tensor, ranks: Tensor) -> None:
        """Note a ranking, which knows more than the few sets that are cut from it."""
        live = ~self.budget.spent[examples]
        self._ranks[examples[live]] = ranks[live]

    def scores(self, examples: Tensor) -> Tensor:
        """``(E, F)``: the offered ranking, or else each feature's largest share of a gain."""
        ranks = self._ranks[examples]
        return torch.where(ranks.any(1, keepdim=True), -ranks, self._credit[examples])

    def _see(self, example: int, sets: Tensor, gaps: Tensor) -> None:
        sizes = sets.sum(1)
        shares = (self._scale[example] - gaps) / sizes.clamp_min(1)
        self._credit[example] = (sets * shares.unsqueeze(1)).amax(0).fmax(self._credit[example])
        valid = (sizes <= self._max_size[example]) & ~(sets & ~self._allowed[example]).any(1)
        sets = torch.cat([self.sets[example].unsqueeze(0), sets[valid]])
        gaps = torch.cat([self.gaps[example].view(1), gaps[valid]])
        sizes = sets.sum(1).where(gaps <= self._tolerance[example], sets.shape[1] + 1)
        best = gaps.where(sizes == sizes.min(), torch.inf).argmin()
        self.sets[example], self.gaps[example] = sets[best], gaps[best]

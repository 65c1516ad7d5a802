"""The true optimum, by trying every set."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_suffnec.core.objective import Objective
from captum_suffnec.core.sides import weighted_sides
from captum_suffnec.solvers.base import Advance, Solution, Solver, empty_solution
from captum_suffnec.solvers.discrete.subsets import count_subsets, stream_subsets
from captum_suffnec.validation import check_count

_VALUES_PER_BLOCK, _PASSES_PER_BLOCK = 2**18, 4


@dataclass(frozen=True, kw_only=True)
class Exhaustive(Solver):
    """Evaluate every set once, smallest first. Ties go to the smaller set.

    Args:
        max_sets: The most sets per example. A ``size`` that needs more is refused at once,
            and a tolerance before the first size that would pass the limit.

    Raises:
        ValueError: ``max_sets`` is not a positive integer.
    """

    name = "exhaustive"
    proves_optimum = True
    max_sets: int = 5_000_000

    def __post_init__(self) -> None:
        check_count(self.max_sets, "max_sets")

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        return self.solve_many([objective], advance)[0]

    def solve_many(self, objectives: Sequence[Objective], advance: Advance) -> list[Solution]:
        """Solve problems that differ only in alpha, from one evaluation of each set.

        Args:
            objectives: The problems.
            advance: Moves the progress bar.

        Returns:
            A solution for each objective.

        Raises:
            ValueError: An example needs more than ``max_sets`` sets.
        """
        first = objectives[0]
        if not first.minimises_size:
            self._check_limit(int(first.allowed.sum(1).max()), int(first.max_size.max()))
        solutions = list(map(empty_solution, objectives))
        for group in group_rows(first.allowed, first.game.removable[first.goal.examples]):
            sweep = _Sweep([objective[group] for objective in objectives])
            for size in range(1, sweep.most + 1):
                if len(sweep.active) == 0:
                    break
                self._check_limit(len(sweep.members), size)
                sweep.evaluate(size, advance)
            advance(len(group) - sweep.reported)
            for solution, part in zip(solutions, sweep.solutions(), strict=True):
                solution[group] = part
        return solutions

    def _check_limit(self, n: int, size: int) -> None:
        count = count_subsets(n, size)
        if count > self.max_sets:
            raise ValueError(
                f"solver='exhaustive' would try {count:,} sets (up to {size} of {n} features), "
                f"and its limit is {self.max_sets:,}. Use solver='beam', a smaller size or a "
                "feature_mask, or raise solvers.Exhaustive(max_sets=...)."
            )


def group_rows(*patterns: Tensor) -> list[Tensor]:
    """Group the indices of equal rows."""
    if len(patterns[0]) == 1:
        return [patterns[0].new_zeros(1, dtype=torch.long)]
    groups: dict[bytes, list[int]] = {}
    for index, row in enumerate(torch.cat(patterns, 1).cpu().numpy()):
        groups.setdefault(row.tobytes(), []).append(index)
    return [torch.tensor(group, device=patterns[0].device) for group in groups.values()]


class _Sweep:
    """The best set of each size so far, for examples that allow the same features."""

    def __init__(self, objectives: Sequence[Objective]) -> None:
        self._objectives, first = objectives, objectives[0]
        self._game, self._allowed, scale = first.game, first.allowed[0], first.goal.scale[:, 0]
        self._sides = weighted_sides(*(objective.goal.alpha for objective in objectives))
        self.members = self._allowed.nonzero().squeeze(1)
        self.most = int(first.max_size[0])
        self.active = torch.arange(len(first), device=scale.device)
        self.reported = 0.0
        lead = (len(objectives), len(first))
        self._singles = scale.new_zeros(*lead, len(self._allowed))
        nothing = self._allowed.new_zeros(self._singles.shape)
        goals = [objective.goal for objective in objectives]
        self._best = {0: (torch.stack([goal.scale[:, 0] for goal in goals]), nothing)}
        self._unsettled = self._best[0][0] > first.tolerance
        complete = torch.equal(self._allowed, self._game.removable[first.goal.examples[0]])
        if complete:
            full = torch.stack([goal.gaps(goal.of_full_set())[:, 0] for goal in goals])
            self._best[len(self.members)] = (full, nothing | self._allowed)
        # A set's two passes are also its complement's, with the sides exchanged.
        self._mirrored = complete and len(self._sides) == 2

    def evaluate(self, size: int, advance: Advance) -> None:
        """Learn the best sets of this size, and retire the examples that are settled."""
        n, width = len(self.members), len(self._allowed)
        if size not in self._best:
            count = math.comb(n, size) // (2 if self._mirrored and 2 * size == n else 1)
            per_set = len(self._sides) * self._game.prediction.shape[1]
            block = max(
                1, min(_PASSES_PER_BLOCK * self._game.rows_per_pass, _VALUES_PER_BLOCK // per_set)
            )
            share = 1 / count_subsets(n, self.most)
            for sets in stream_subsets(self.members, size, width, block, count):
                for chunk in self.active.split(max(1, _VALUES_PER_BLOCK // per_set // len(sets))):
                    self._evaluate_block(sets, size, chunk)
                    self.reported += share * len(sets) * len(chunk)
                    advance(share * len(sets) * len(chunk))
        self._unsettled &= self._best[size][0] > self._objectives[0].tolerance
        self.active = self._unsettled.any(0).nonzero().squeeze(1)

    def _evaluate_block(self, sets: Tensor, size: int, chunk: Tensor) -> None:
        whole = len(chunk) == len(self._objectives[0])
        parts = [one if whole else one[chunk] for one in self._objectives]

        def record(predictions: Tensor, sets: Tensor, size: int) -> None:
            gaps = [part.gaps_of(sets.unsqueeze(0), predictions) for part in parts]
            self._record(torch.stack(gaps), sets, size, chunk)

        predictions = parts[0].goal.predict(sets.unsqueeze(0), self._sides)
        record(predictions, sets, size)
        if self._mirrored and len(self.members) - size <= self.most:
            record(predictions.flip(2), self._allowed & ~sets, len(self.members) - size)

    def _record(self, gaps: Tensor, sets: Tensor, size: int, chunk: Tensor) -> None:
        if size == 1:
            self._singles[:, chunk.unsqueeze(1), sets.byte().argmax(1)] = gaps
        gap, index = gaps.min(2)
        if size not in self._best and gap.shape == self._unsettled.shape:
            self._best[size] = (gap, sets[index])
            return
        if size not in self._best:
            self._best[size] = (self._best[0][0] + math.inf, self._best[0][1].clone())
        best_gap, best_set = self._best[size]
        better = (gap < best_gap[:, chunk]).unsqueeze(2)
        best_set[:, chunk] = sets[index].where(better, best_set[:, chunk])
        best_gap[:, chunk] = gap.minimum(best_gap[:, chunk])

    def _found(self, most: int) -> tuple[Tensor, Tensor]:
        """``(objectives, E, sizes)`` gaps, and their sets."""
        gaps, sets = zip(*(best for size, best in self._best.items() if size <= most), strict=True)
        return torch.stack(gaps, 2), torch.stack(sets, 2)

    def solutions(self) -> Iterator[Solution]:
        rows = zip(self._objectives, *self._found(self.most), self._singles, strict=True)
        for objective, gaps, sets, singles in rows:
            chosen = sets.take_along_dim(objective.best(sets, gaps).view(-1, 1, 1), 1)[:, 0]
            yield Solution.from_sets(objective, chosen, -singles)

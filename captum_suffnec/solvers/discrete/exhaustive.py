"""The true optimum, by trying every set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import (
    Objective,
    side_distances,
    side_goals,
    side_predictions,
    weigh,
    weighted_sides,
)
from captum_suffnec.solvers.base import Advance, Solution, Solver
from captum_suffnec.solvers.discrete.subsets import count_subsets, stream_subsets
from captum_suffnec.validation import check_count

_VALUES_PER_BLOCK, _PASSES_PER_BLOCK = 2**18, 4


@dataclass(frozen=True, kw_only=True)
class Exhaustive(Solver):
    """Evaluate every set once, smallest first. Ties go to the smaller set.

    Args:
        max_sets: The most sets per example. A ``size`` that needs more is refused at once,
            and a tolerance before the first size that would pass the limit.
    """

    name = "exhaustive"
    proves_optimum = True
    max_sets: int = 5_000_000

    def __post_init__(self) -> None:
        check_count(self.max_sets, "max_sets")

    def solve(
        self, game: Game, objectives: Sequence[Objective], examples: Tensor, advance: Advance
    ) -> list[Solution]:
        allowed, most = objectives[0].allowed[examples], objectives[0].size[examples]
        if objectives[0].tolerance is None:
            self._check_limit(int(allowed.sum(1).max()), int(most.max()))
        solutions = [Solution.blank(len(examples), game) for _ in objectives]
        for group in group_rows(allowed, game.removable[examples]):
            sweep = _Sweep(game, objectives, examples[group])
            for size in range(1, sweep.most + 1):
                if len(sweep.active) == 0:
                    break
                self._check_limit(len(sweep.members), size)
                sweep.evaluate(size, advance)
            advance(len(group) - sweep.reported)
            for solution, part in zip(solutions, sweep.solutions(), strict=True):
                solution.put(group, part)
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
    groups: dict[bytes, list[int]] = {}
    for index, row in enumerate(torch.cat(patterns, 1).cpu().numpy()):
        groups.setdefault(row.tobytes(), []).append(index)
    return [torch.tensor(group, device=patterns[0].device) for group in groups.values()]


class _Sweep:
    """The best set of each size so far, for examples that allow the same features."""

    def __init__(self, game: Game, objectives: Sequence[Objective], examples: Tensor) -> None:
        self._game, self._examples, self._objective = game, examples, objectives[0]
        self._alphas = [objective.alpha for objective in objectives]
        self._sides = weighted_sides(*self._alphas)
        self._allowed = self._objective.allowed[examples[0]]
        self.members = self._allowed.nonzero().squeeze(1)
        self.most = int(self._objective.size[examples[0]])
        self.active = torch.arange(len(examples), device=examples.device)
        self.reported = 0.0
        self._goals = side_goals(game, examples, self._sides).unsqueeze(1)
        self._rounding = game.rounding()[examples]
        lead = (len(objectives), len(examples))
        self._singles = self._goals.new_zeros(*lead, len(self._allowed))
        nothing = self._allowed.new_zeros(self._singles.shape)
        self._best = {0: (game.scale[examples].expand(lead), nothing)}
        complete = torch.equal(self._allowed, game.removable[examples[0]])
        if complete:
            self._best[len(self.members)] = (self._goals.new_zeros(lead), nothing | self._allowed)
        # A set's two passes are also its complement's, with the sides exchanged.
        self._mirrored = complete and len(self._sides) == 2

    def evaluate(self, size: int, advance: Advance) -> None:
        """Learn the best sets of this size, and retire the examples that are settled."""
        n, width = len(self.members), len(self._allowed)
        if size not in self._best:
            count = math.comb(n, size) // (2 if self._mirrored and 2 * size == n else 1)
            per_set = len(self._sides) * self._goals.shape[-1]
            block = max(
                1, min(_PASSES_PER_BLOCK * self._game.rows_per_pass, _VALUES_PER_BLOCK // per_set)
            )
            share = 1 / count_subsets(n, self.most)
            for sets in stream_subsets(self.members, size, width, block, count):
                for chunk in self.active.split(max(1, _VALUES_PER_BLOCK // per_set // len(sets))):
                    self._evaluate_block(sets, size, chunk)
                    self.reported += share * len(sets) * len(chunk)
                    advance(share * len(sets) * len(chunk))
        tolerance = self._objective.tolerance
        enough = self._rounding if tolerance is None else tolerance[self._examples]
        least = self._gaps(size)[1].amin(0)
        self.active = self.active[(least > enough).any(0)[self.active]]

    def _evaluate_block(self, sets: Tensor, size: int, chunk: Tensor) -> None:
        values = side_predictions(self._game, sets.unsqueeze(0), self._examples[chunk], self._sides)
        self._record(values, sets, size, chunk)
        if self._mirrored and len(self.members) - size <= self.most:
            self._record(values.flip(2), self._allowed & ~sets, len(self.members) - size, chunk)

    def _record(self, values: Tensor, sets: Tensor, size: int, chunk: Tensor) -> None:
        sides = side_distances(self._game, values, self._goals[chunk], self._sides)
        gaps = torch.stack([weigh(sides, alpha) for alpha in self._alphas])
        if size == 1:
            self._singles[:, chunk.unsqueeze(1), sets.byte().argmax(1)] = gaps
        if size not in self._best:
            self._best[size] = (self._best[0][0] + math.inf, self._best[0][1].clone())
        best_gap, best_set = self._best[size]
        gap, index = gaps.min(2)
        better = (gap < best_gap[:, chunk]).unsqueeze(2)
        best_set[:, chunk] = sets[index].where(better, best_set[:, chunk])
        best_gap[:, chunk] = gap.minimum(best_gap[:, chunk])

    def _gaps(self, most: int) -> tuple[list[int], Tensor]:
        sizes = sorted(size for size in self._best if size <= most)
        return sizes, torch.stack([self._best[size][0] for size in sizes])

    def solutions(self) -> list[Solution]:
        sizes, gaps = self._gaps(self.most)
        enough = gaps.amin(0) + self._rounding
        if self._objective.tolerance is not None:
            enough = self._objective.tolerance[self._examples].maximum(gaps.amin(0))
        smallest = (gaps <= enough).byte().argmax(0)
        candidates = torch.stack([self._best[size][1] for size in sizes])
        chosen = candidates.take_along_dim(smallest[None, :, :, None], 0)[0]
        allowed = self._allowed.expand(len(self._examples), -1)
        return [
            Solution.from_sets(self._game, sets, -singles, allowed)
            for sets, singles in zip(chosen, self._singles, strict=True)
        ]

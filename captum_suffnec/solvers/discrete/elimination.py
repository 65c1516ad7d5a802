"""Backward elimination of runs of neighbouring features, from coarse to fine."""

from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar

import numpy as np
import torch

from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.prefixes import ladder
from captum_suffnec.solvers.base import Advance, Solution, Solver, best_of, empty_solution
from captum_suffnec.solvers.cutting import cut_ranking
from captum_suffnec.solvers.discrete.cache import Cache, Caches, Steps, from_rows, to_rows

Runs = list[np.ndarray]  # each holds the indices of some neighbouring features
_FEATURES_TOGETHER = 2**17  # over the examples of a group, which bounds their caches
_RUNS = 16  # that a set is cut into, as long as some of them can go
_RUNG = 0.25  # from one number of leading runs that is tried to the next
_LEAST_DROP = 0.1  # of many runs, for another round at the same lengths to be worth its passes
_SHRINK = 0.7  # of a set that is over its size, in one round
_SHORTLIST, _MOST_GROWN = 16, 5  # features that a second set is grown from, and its size
_LONG_SERIES = 128  # features


@dataclass(frozen=True)
class Elimination(Solver):
    """For features whose neighbours in number tend to work together.

    A round leaves out each run of the set in turn, and keeps the fewest of the most needed runs
    that pass. That takes two passes, where :class:`Halving` takes one for each run that it drops.
    """

    name = "elimination"
    most_runs: ClassVar[int] = 64  # a set that needs this many is cut no finer
    shortest: ClassVar[int] = 1  # nor is a run of about this length

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        solution, order = empty_solution(objective), self._order(objective.game)
        step = max(1, _FEATURES_TOGETHER // len(order))
        for start in range(0, len(objective), step):
            part = objective[start : start + step]
            caches = Caches(part)
            searches = [_Search(self, cache, order) for cache in caches.of[0]]
            chosen = caches.run(dict(enumerate(map(self._steps, searches))), advance)
            sets = to_rows([chosen[place] for place in range(len(part))], part.allowed)
            scores = torch.from_numpy(np.stack([one.scores for one in searches])).to(sets.device)
            solution[start : start + step] = Solution.from_sets(part, sets, scores)
        if objective.start is None:
            return solution
        return best_of(objective, solution, cut_ranking(objective, objective.start))

    def _steps(self, search: "_Search") -> Steps[int]:
        return search.run()

    def _order(self, game: Game) -> np.ndarray:
        return np.arange(game.features.count)


@dataclass(frozen=True)
class Windows(Elimination):
    """For a series: a run is a window in time, of one channel."""

    name = "windows"
    most_runs, shortest = _RUNS, 4  # finer windows would fray the set

    @staticmethod
    def suits(game: Game, n_features: int) -> bool:
        """Whether the inputs are a series too long to try its steps one by one."""
        return game.features.is_series and game.plain is game and n_features > _LONG_SERIES

    def _order(self, game: Game) -> np.ndarray:
        grids = game.features.grids
        numbers = [np.arange(grid.start, grid.stop).reshape(grid.shape or -1) for grid in grids]
        times = [grid.smooth_axes[0] if grid.smooth_axes else -1 for grid in grids]
        return np.concatenate(
            [np.moveaxis(*one, -1).ravel() for one in zip(numbers, times, strict=True)]
        )


@dataclass(frozen=True)
class Pieces(Windows):
    """Drops whole stretches of a series' allowed features, and cuts none."""

    def _steps(self, search: "_Search") -> Steps[int]:
        return search.drop_pieces()


class _Search:
    """The state of one example's search.

    Attributes:
        scores: The last round that each feature took part in, plus a fraction for its need there.
    """

    def __init__(self, solver: Elimination, cache: Cache, order: np.ndarray) -> None:
        self.cache, self.most = cache, int(cache.objective.max_size)
        self.most_runs, self.shortest = solver.most_runs, min(solver.shortest, -(-self.most // 4))
        self.places = np.flatnonzero(cache.objective.allowed[0].cpu().numpy()[order])
        self.features = order[self.places]
        self.scores, self.rounds = np.zeros(len(order), np.float32), 0

    def run(self) -> Steps[int]:
        cache = self.cache
        yield from self._shrink([self.features])
        if cache.objective.minimises_size and not cache.passing:  # some features do harm
            yield from self._grow(self._split([self.features], Elimination.most_runs), _RUNS)
        # Weak features may be making up for a strong one, which a coarse round dropped.
        size = cache.best(self.most).bit_count() - 1 if self._is_met else self.most
        if size < 2 * _MOST_GROWN and self.shortest == 1:
            leading = self.features[np.argsort(-self.scores[self.features], kind="stable")]
            yield from self._grow(list(leading[:_SHORTLIST, None]), min(size, _MOST_GROWN))
        return cache.best(self.most)

    def drop_pieces(self) -> Steps[int]:
        runs = np.split(self.features, np.flatnonzero(np.diff(self.places) > 1) + 1)
        while 1 < len(runs) <= Elimination.most_runs:
            before, runs = len(runs), (yield from self._needed(runs))
            if len(runs) == before:
                break
        return sum(self._sets(runs))

    @property
    def _is_met(self) -> bool:
        return self.cache.best(self.most) in self.cache.passing

    def _shrink(self, runs: Runs) -> Steps[None]:
        """Drop runs while any can go, and then halve them."""
        while True:
            runs = self._split(runs, _RUNS)
            kept = yield from self._needed(runs)
            least = _LEAST_DROP * len(runs) if len(runs) > 2 * _RUNS else 1
            if len(runs) - len(kept) < least and sum(map(len, kept)) <= self.most:
                finer = self._split(kept, 2 * len(kept))
                if len(finer) == len(kept) or len(kept) >= self.most_runs:
                    return
                kept = finer
            runs = kept

    def _needed(self, runs: Runs) -> Steps[Runs]:
        """One round: the fewest runs that pass, or else the most needed ones if they must go."""
        cache, parts = self.cache, self._sets(runs)
        whole = sum(parts)
        yield from cache.require([whole, *(whole - part for part in parts)])
        need = np.array([cache.gaps[whole - part] for part in parts])
        self._score(runs, need)
        order = np.argsort(-need, kind="stable").tolist()
        leading = [0, *accumulate(parts[place] for place in order)]
        sizes = np.array([one.bit_count() for one in leading])
        forced = int((sizes <= max(self.most, _SHRINK * sizes[-1])).sum()) - 1
        counts = {*ladder(len(runs), _RUNG).tolist(), len(runs) - 1, forced}
        fewer = sorted(count for count in counts if 0 < count < len(runs))
        yield from cache.require(leading[count] for count in fewer)
        count = next((n for n in fewer if leading[n] in cache.passing), max(1, forced))
        return [runs[place] for place in sorted(order[:count])]

    def _grow(self, runs: Runs, most_steps: int) -> Steps[None]:
        """Add the most helpful run until the set passes, and shrink that set."""
        cache, chosen, others = self.cache, 0, self._sets(runs)
        for _ in range(min(most_steps, len(runs))):
            yield from cache.require(chosen | part for part in others if not chosen & part)
            grown = (chosen | part for part in others if not chosen & part)
            chosen = min(grown, key=cache.gaps.__getitem__)
            if chosen in cache.passing:
                pairs = zip(runs, others, strict=True)
                return (yield from self._shrink([run for run, part in pairs if chosen & part]))

    def _score(self, runs: Runs, need: np.ndarray) -> None:
        self.rounds += 1
        places = np.unique(need, return_inverse=True)[1]
        for run, place in zip(runs, places, strict=True):
            self.scores[run] = self.rounds + place / len(runs)

    def _sets(self, runs: Runs) -> list[int]:
        rows = np.zeros((len(runs), len(self.scores)), bool)
        for row, run in zip(rows, runs, strict=True):
            row[run] = True
        return from_rows(torch.from_numpy(rows))

    def _split(self, runs: Runs, count: int) -> Runs:
        """Cut runs so that there are about ``count``, or into the shortest if those are few."""
        total = sum(map(len, runs))
        length = self.shortest if total <= 2 * count * self.shortest else total / count
        pieces = (np.array_split(run, max(1, round(len(run) / length))) for run in runs)
        return [piece for own in pieces for piece in own]

"""The moves of one example's gradient-free search: grow, prune and swap."""

import heapq
import math
from collections.abc import Iterable
from functools import cached_property

import torch

from captum_suffnec.solvers.discrete.cache import Cache, Steps, from_rows, members
from captum_suffnec.solvers.discrete.surrogate import Surrogate

# Between full sweeps, only the most promising features are added, and the least useful dropped.
ADDED, _DROPPED = 64, 8
_AHEAD = 16  # drops that one pass tries, where a pass costs more than its rows
# A guided search spends this many sets per feature and per place in the set, up to a limit.
_BUDGET, _MOST_PLACES = 3.5, 6
_GUIDED_ROUNDS, _GUIDED_BATCH, _DRY_ROUNDS = 44, 8, 3
# Shares of rho(f(x), f_empty): where a guided search stops, and where pruning is worth a try.
_CLOSE_ENOUGH, _POOR = 0.001, 0.05


class Search:
    """The state of one example's search for one objective."""

    def __init__(self, cache: Cache, width: int, guided: bool) -> None:
        self.cache, self.gaps, self.width, self.guided = cache, cache.gaps, width, guided
        (self.allowed,) = from_rows(cache.objective.allowed)
        self.features, self.most = members(self.allowed), int(cache.objective.max_size)
        self.gain: dict[int, float] = {}  # last seen, for adding each feature
        self.inherited = len(cache.values)  # from a sweep's other alphas

    def run(self, seeds: list[int]) -> Steps[int]:
        """Return the best set, which is no worse than any of the seeds."""
        yield from self.cache.require(seeds)
        return (yield from self._smallest() if self.cache.objective.minimises_size else self._fit())

    def _fit(self) -> Steps[int]:
        """Find the set of least gap within the size."""
        cache, most, scale = self.cache, self.most, self.gaps[0]
        yield from self._grow(0, most)
        best = cache.best(most)
        if most > 1 and self.gaps[best] > _POOR * scale:
            # Features that only work together show no gain alone; pruning finds them.
            yield from cache.require([self.allowed])
            halfway = (self.gaps[best] + self.gaps[self.allowed]) / 2
            core = yield from cache.prune(
                self.allowed, self.allowed, lambda one: self.gaps[one] <= halfway, most
            )
            if core.bit_count() <= 2 * most:
                core = yield from self._trim(core, most)
                yield from self._grow(core, most)
        if most > 1:
            yield from self._improve(most, _CLOSE_ENOUGH * scale if self.guided else 0.0)
        return (yield from cache.without_idle(cache.best(most), self.allowed))

    def _smallest(self) -> Steps[int]:
        """Find a small set that passes, from which no one feature can be dropped."""
        cache = self.cache
        yield from self._grow(0, 1)
        best = cache.best(self.most)
        best = yield from self._prune(best if best in cache.passing else self.allowed)
        yield from self._grow(0, best.bit_count() - 1)
        while True:
            best = yield from self._prune(cache.best(self.most) if cache.passing else best)
            fewer = best.bit_count() - 1
            if fewer < 2:
                return best
            yield from self._improve(fewer, 0.0)
            if cache.best(fewer) not in cache.passing:
                return best

    def _prune(self, chosen: int) -> Steps[int]:
        cheap = not self.guided and self.cache.objective.rows_per_set <= 2
        passes = self.cache.passing.__contains__
        return self.cache.prune(chosen, self.allowed, passes, ahead=_AHEAD if cheap else 1)

    def _leaders(self, sets: Iterable[int], n: int) -> list[int]:
        return heapq.nsmallest(n, sets, key=self.gaps.__getitem__)

    def _promising(self, chosen: int, n: int = ADDED) -> list[int]:
        outside = [feature for feature in self.features if not feature & chosen]
        return outside if len(outside) <= n else heapq.nlargest(n, outside, self.gain.__getitem__)

    def _grow(self, start: int, most: int) -> Steps[None]:
        """Beam search from ``start``, one feature at a time."""
        beam, gaps = [start], self.gaps
        for size in range(start.bit_count(), most):
            if beam[0] in self.cache.passing:
                return
            # Gains go stale as the set grows, so every doubling tries all features again.
            n = len(self.features) if size & (size - 1) == 0 else ADDED
            additions = [self._promising(beam[0], n), *map(self._promising, beam[1:])]
            grown = [one | new for one, added in zip(beam, additions, strict=True) for new in added]
            yield from self.cache.require(grown)
            self.gain |= {new: gaps[beam[0]] - gaps[beam[0] | new] for new in additions[0]}
            beam = self._leaders(dict.fromkeys(grown), self.width)

    def _trim(self, chosen: int, most: int) -> Steps[int]:
        """Drop the least useful features until ``most`` are left."""
        while (excess := chosen.bit_count() - most) > 0:
            for smaller in (yield from self._drops(chosen, max(1, excess // 4))):
                chosen &= smaller
        yield from self.cache.require([chosen])
        return chosen

    def _drops(self, chosen: int, n: int) -> Steps[list[int]]:
        smaller = [chosen ^ feature for feature in members(chosen)]
        yield from self.cache.require(smaller)
        return self._leaders(smaller, n)

    def _improve(self, most: int, enough: float) -> Steps[None]:
        """Swap features in and out of the best sets, until nothing helps or the budget ends."""
        budget = _BUDGET * len(self.features) * min(most, _MOST_PLACES) if self.guided else math.inf

        def room() -> float:
            best = self.cache.best(most)
            done = best in self.cache.passing or self.gaps[best] <= enough
            return 0 if done else budget + self.inherited - len(self.gaps)

        stalled = 0  # rounds with no better set; each moves on to the next of the leading sets
        dry = 0  # rounds in a row in which the surrogate knew of no untried set
        for _ in range(_GUIDED_ROUNDS if self.guided else 0):
            if (n := int(min(_GUIDED_BATCH, room()))) < 1:
                return
            (suggested,) = self._surrogate.suggest(torch.tensor([most]), n, stalled)
            if (dry := 0 if suggested else dry + 1) == _DRY_ROUNDS:
                break
            before = self.cache.best(most)
            yield from self.cache.require(suggested)
            stalled = stalled + 1 if self.cache.best(most) == before else 0
        previous = None
        while (best := self.cache.best(most)) != previous and room() > 0:
            bases = yield from self._drops(best, _DROPPED)
            bases += [best] * (best.bit_count() < most)
            added = self._promising(best)
            yield from self.cache.require(base | feature for base in bases for feature in added)
            previous = best

    @cached_property
    def _surrogate(self) -> Surrogate:
        """Its first estimates are what each feature does alone."""
        objective = self.cache.objective
        goal = objective.goal
        alone = goal.span.new_tensor([self.cache.values[one] for one in self.features])
        prior = alone.new_zeros(*objective.allowed.shape, alone.shape[1])
        prior[objective.allowed] = alone - goal.values(goal.of_empty_set())[0]
        return Surrogate(objective, [self.cache], prior)

"""The moves of one example's gradient-free search: grow, prune and swap."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

import torch

from captum_suffnec.solvers.discrete.cache import Ledger, Steps, members, to_rows
from captum_suffnec.solvers.discrete.gaussian_process import Guide

# Between full sweeps, only the most promising features are added, and the least useful dropped.
_ADDED, _DROPPED = 64, 8
# A guided search spends this many sets per feature and per place in the set, up to a limit.
_BUDGET, _MOST_PLACES = 3.5, 6
_GUIDED_ROUNDS, _GUIDED_BATCH, _GUIDED_MEMORY, _GUIDED_CANDIDATES = 24, 8, 256, 1024
# A guided search stops below this share of rho(f(x), f_empty).
_CLOSE_ENOUGH = 0.001


@dataclass
class Search:
    """The state of one example's search for one objective."""

    ledger: Ledger
    allowed: int
    weights: list[float]
    scale: float
    rounding: float
    width: int
    guide: Guide | None
    gap: dict[int, float] = field(default_factory=dict)
    gain: dict[int, float] = field(default_factory=dict)  # last seen, for adding each feature

    def __post_init__(self) -> None:
        self.gap[0] = self.scale
        self.features = members(self.allowed)

    def try_prefixes(self, order: list[int]) -> Steps[None]:
        """Put a ranking's leading sets in the cache, from which all moves take the best."""
        yield from self._evaluate(accumulate(1 << feature for feature in order))

    def least_gap(self, most: int) -> Steps[int]:
        """Find the best set of at most ``most`` features."""
        yield from self._grow(0, most, self.rounding)
        best = self._best(most)
        if most > 1 and self.gap[best] > 0.05 * self.scale:
            # Features that only work together show no gain alone; pruning finds them.
            yield from self._evaluate([self.allowed])
            halfway = (self.gap[best] + self.gap[self.allowed]) / 2
            core = yield from self._prune(self.allowed, halfway, most)
            if core.bit_count() <= 2 * most:
                core = yield from self._trim(core, most)
                yield from self._grow(core, most, self.rounding)
        if most > 1:
            close = _CLOSE_ENOUGH * self.scale if self.guide else 0.0
            yield from self._improve(most, max(self.rounding, close))
        best = self._best(most)
        return (yield from self._prune(best, self.gap[best] + self.rounding))

    def smallest(self, tolerance: float) -> Steps[int]:
        """Find a small set within ``tolerance``, from which no one feature can be dropped."""
        yield from self._grow(0, 1, tolerance)
        best = self._best(1)
        if self.gap[best] > tolerance:
            best = yield from self._prune(self.allowed, tolerance)
            yield from self._grow(0, best.bit_count() - 1, tolerance)
            passing = [one for one, gap in self.gap.items() if gap <= tolerance]
            best = min(passing, key=int.bit_count, default=best)
        while True:
            best = yield from self._prune(best, tolerance)
            fewer = best.bit_count() - 1
            if fewer < 2:
                return best
            yield from self._improve(fewer, tolerance)
            if self.gap[self._best(fewer)] > tolerance:
                return best
            best = self._best(fewer)

    def _evaluate(self, sets: Iterable[int]) -> Steps[None]:
        new = [one for one in sets if one not in self.gap]
        yield from self.ledger.require(new)
        residuals, first, last = self.ledger.residuals, self.weights[0], sum(self.weights[1:])
        for one in new:
            sides = residuals[one]
            self.gap[one] = first * abs(sides[0]) + last * abs(sides[-1])

    def _leaders(self, sets: Iterable[int], n: int) -> list[int]:
        return heapq.nsmallest(n, sets, key=self.gap.__getitem__)

    def _best(self, most: int) -> int:
        """The known set of least gap, with ties going to the smaller one."""
        fitting = [one for one in self.gap if one.bit_count() <= most]
        least = min(map(self.gap.__getitem__, fitting)) + self.rounding
        tied = (one for one in fitting if self.gap[one] <= least)
        return min(tied, key=lambda one: (one.bit_count(), self.gap[one]))

    def _promising(self, chosen: int, n: int = _ADDED) -> list[int]:
        outside = [feature for feature in self.features if not feature & chosen]
        return outside if len(outside) <= n else heapq.nlargest(n, outside, self.gain.__getitem__)

    def _grow(self, start: int, most: int, enough: float) -> Steps[None]:
        """Beam search from ``start``, one feature at a time."""
        beam = [start]
        for size in range(start.bit_count(), most):
            if self.gap[beam[0]] <= enough:
                return
            # Gains go stale as the set grows, so every doubling tries all features again.
            n = len(self.features) if size & (size - 1) == 0 else _ADDED
            additions = [self._promising(beam[0], n), *map(self._promising, beam[1:])]
            grown = [one | new for one, added in zip(beam, additions, strict=True) for new in added]
            yield from self._evaluate(grown)
            self.gain |= {new: self.gap[beam[0]] - self.gap[beam[0] | new] for new in additions[0]}
            beam = self._leaders(dict.fromkeys(grown), self.width)

    def _prune(self, chosen: int, limit: float, most: float = math.inf) -> Steps[int]:
        """Drop ever smaller runs of features while the gap stays within ``limit``.

        Gives up once the runs that must stay are too many to fit ``most`` features.
        """
        yield from self._evaluate([chosen])
        run = chosen.bit_count()
        while True:
            run, before = max(1, run // 2), chosen
            order = sorted(members(chosen), key=lambda feature: -self.gap.get(feature, 0.0))
            for start in range(0, len(order), run):
                smaller = chosen - sum(order[start : start + run])
                yield from self._evaluate([smaller])
                if self.gap[smaller] <= limit:
                    chosen = smaller
            if (run == 1 and chosen == before) or chosen.bit_count() > 2 * most * run:
                return chosen

    def _trim(self, chosen: int, most: int) -> Steps[int]:
        """Drop the least useful features until ``most`` are left."""
        while (excess := chosen.bit_count() - most) > 0:
            for smaller in (yield from self._drops(chosen, max(1, excess // 4))):
                chosen &= smaller
        yield from self._evaluate([chosen])
        return chosen

    def _drops(self, chosen: int, n: int) -> Steps[list[int]]:
        smaller = [chosen ^ feature for feature in members(chosen)]
        yield from self._evaluate(smaller)
        return self._leaders(smaller, n)

    def _improve(self, most: int, enough: float) -> Steps[None]:
        """Swap features in and out of the best sets, until nothing helps or the budget ends."""
        budget = _BUDGET * len(self.features) * min(most, _MOST_PLACES) if self.guide else math.inf
        for _ in range(_GUIDED_ROUNDS if self.guide else 0):
            room = int(min(_GUIDED_BATCH, budget - len(self.gap)))
            if room < 1 or self.gap[self._best(most)] <= enough:
                return
            yield from self._evaluate(self._suggest(most, room))
        previous = None
        while (best := self._best(most)) != previous:
            if self.gap[best] <= enough or len(self.gap) >= budget:
                return
            bases = yield from self._drops(best, _DROPPED)
            bases += [best] * (best.bit_count() < most)
            added = self._promising(best)
            yield from self._evaluate(base | feature for base in bases for feature in added)
            previous = best

    def _suggest(self, most: int, n: int) -> list[int]:
        """Let the guide choose among the untried neighbours of the leading sets."""
        assert self.guide is not None
        fitting = (one for one in self.gap if 0 < one.bit_count() <= most)
        known = self._leaders(fitting, _GUIDED_MEMORY)
        untried: dict[int, None] = {}
        for leader in known:
            smaller = [leader ^ feature for feature in members(leader)]
            added = [0, *self._promising(leader)]
            bases = smaller + [leader] * (leader.bit_count() < most)
            near = (base | feature for base in bases for feature in added)
            untried |= dict.fromkeys(one for one in near if one not in self.gap)
            if len(untried) >= _GUIDED_CANDIDATES:
                break
        if not untried:
            return []
        candidates, width = list(untried), self.allowed.bit_length()
        residuals = torch.tensor([self.ledger.residuals[one] for one in known]).float()
        promise = self.guide.promise(
            to_rows(known, width), residuals, to_rows(candidates, width), self.gap[known[0]]
        )
        return [candidates[i] for i in promise.topk(min(n, len(candidates))).indices.tolist()]

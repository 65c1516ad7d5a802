"""The rounds of a swap search, for a group of examples together."""

import torch
from torch import Tensor

from captum_suffnec.core.constraints import DEFAULT_SIZE
from captum_suffnec.core.prefixes import ladder, prefixes
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.cutting import without_idle
from captum_suffnec.solvers.discrete.cache import Cache, Caches, Steps, from_rows, to_rows
from captum_suffnec.solvers.discrete.effects import Effects
from captum_suffnec.solvers.discrete.surrogate import Surrogate, anchors

_SETS_PER_ROUND = 4
_FINALISTS = 3
# Shares of rho(f(x), f_empty).
_CLOSE_ENOUGH, _GOOD_ENOUGH, _FAST_PATH_ERROR = 0.004, 0.03, 0.05
# Factors on a size: between the first prefixes, after a success, one at first try, and a failure.
_RUNG, _SHRINK, _QUICK_SHRINK, _GROW = 1.5, 0.85, 0.7, 1.5
_PATIENCE = 6  # rounds


class LeastGap:
    """Tries sets on the fast path, and the leading ones on the model as it is."""

    def __init__(self, effects: Effects) -> None:
        self.effects, self.objective = effects, effects.objective
        self.fast = Caches(effects.fast)
        self.exact = self.fast if effects.fast is self.objective else Caches(self.objective)
        self.budget, self.played = self.objective.max_size, 0.0
        self.going = torch.ones_like(self.budget, dtype=torch.bool)
        start = self.objective.start
        self.begin(
            self.objective.rank(effects.merit(effects.overall())) if start is None else start
        )
        self.prior = effects.near(anchors(self.objective, self.fast.of[0], self.budget)[0])
        self.surrogate = Surrogate(self.objective, self.fast.of[0], self.prior)

    def begin(self, ranks: Tensor) -> None:
        self.try_prefixes(ranks, self.budget.unsqueeze(1))

    def try_prefixes(self, ranks: Tensor, sizes: Tensor) -> None:
        pairs = zip(self.fast.of[0], prefixes(ranks, sizes), strict=True)
        self.fast.run(dict(enumerate(cache.require(from_rows(sets)) for cache, sets in pairs)))

    def play(self, share: float) -> None:
        """Play a round, which is this share of all."""
        self.played += share
        suggested = self.surrogate.suggest(self.budget, _SETS_PER_ROUND)
        self.fast.fill({place: suggested[place] for place in self.going.nonzero()[:, 0].tolist()})
        self.review()

    def review(self) -> None:
        # Late gains are small and rare, so a dear search settles for more as its rounds go by.
        late = min(1.0, 2 * self.played) if self.objective.game.has_dear_rows else 0.0
        enough = _CLOSE_ENOUGH + late * (_GOOD_ENOUGH - _CLOSE_ENOUGH)
        far = [min(one.gaps.values()) > enough * one.gaps[0] for one in self.fast.of[0]]
        self.going &= self.going.new_tensor(far)

    def finish(self, fast: Cache, exact: Cache, suspects: int) -> Steps[int]:
        yield from exact.require(sorted(fast.values, key=fast.gaps.__getitem__)[:_FINALISTS])
        best = exact.best(int(exact.objective.max_size))
        return (yield from exact.without_idle(best, suspects))

    def result(self) -> Solution:
        unfelt = from_rows((self.prior == 0).all(2))
        searches = map(self.finish, self.fast.of[0], self.exact.of[0], unfelt)
        chosen = [one for _, one in sorted(self.exact.run(dict(enumerate(searches))).items())]
        merit = self.effects.merit(self.surrogate.effects(self.budget))
        found = Solution.from_sets(self.objective, to_rows(chosen, merit), merit)
        if self.objective.minimises_size:
            return found
        gaps = [cache.gaps[one] for cache, one in zip(self.exact.of[0], chosen, strict=True)]
        return without_idle(self.objective, found, self.objective.tolerance.new_tensor(gaps))


class Smallest(LeastGap):
    """The budget falls below each set that meets the tolerance, and rises while none does."""

    def begin(self, ranks: Tensor) -> None:
        most = self.budget
        self.best, self.waited = from_rows(self.objective.allowed), torch.zeros_like(most)
        self.budget = (most * DEFAULT_SIZE).ceil().long()
        self.try_prefixes(ranks, ladder(int(most.max()), _RUNG - 1).to(most).minimum(most[:, None]))
        self.review()

    def review(self) -> None:
        verified = self.exact.run({i: self.verify(i) for i in self.going.nonzero()[:, 0].tolist()})
        met = self.going.new_tensor([verified.get(place, False) for place in range(len(self.best))])
        size = self.budget.new_tensor([one.bit_count() for one in self.best])
        shrunk = (size * torch.where(self.waited == 0, _QUICK_SHRINK, _SHRINK)).long()
        self.waited = (self.waited + 1) * ~met
        grown = (self.budget * _GROW).minimum((self.budget * size).sqrt()).ceil().long()
        stuck = (self.waited > 0) & (self.waited % _PATIENCE == 0)
        budget = shrunk.minimum(self.budget).where(met, grown.where(stuck, self.budget))
        self.budget = budget.minimum(size - 1).clamp_min(1)
        self.going &= (size > 1) & ((self.budget < size - 1) | (self.waited < 4 * _PATIENCE))

    def verify(self, place: int) -> Steps[bool]:
        """Check the smallest promising set on the model as it is. Return whether it passes."""
        fast, exact, best = self.fast.of[0][place], self.exact.of[0][place], self.best[place]
        promising = [
            (one.bit_count(), gap, one)
            for one, gap in fast.gaps.items()
            if (one in fast.passing or gap <= _FAST_PATH_ERROR * fast.gaps[0])
            and one.bit_count() < best.bit_count()
            and (one in exact.passing or one not in exact.gaps)
        ]
        if not promising:
            return False
        *_, one = min(promising)
        yield from exact.require([one])
        fast.record([one], [exact.gaps[one]], [False], [exact.values[one]])
        if one in exact.passing:
            self.best[place] = one
        return one in exact.passing

    def finish(self, fast: Cache, exact: Cache, suspects: int) -> Steps[int]:
        (allowed,) = from_rows(exact.objective.allowed)
        best = exact.choose(list(exact.passing)) if exact.passing else allowed
        return exact.prune(best, suspects, exact.passing.__contains__)

"""The rounds of a swap search, for a group of examples together."""

import math

import torch
from torch import Tensor

from captum_suffnec.core.constraints import DEFAULT_SIZE
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.cutting import without_idle
from captum_suffnec.solvers.discrete.effects import Effects
from captum_suffnec.solvers.discrete.surrogate import Belief, believe, walk
from captum_suffnec.solvers.gradient.descent import LogisticNoise

_SETS_PER_ROUND = 4
# Each walk's factor on logistic noise. The last ones are spares, for when others end on known sets.
_BOLDNESS = (0.0, 0.4, 0.55, 0.65, 0.75, 0.9, 1.1, 1.3, 1.6, 2.0)
_WALKS = len(_BOLDNESS)
_MOST_SWAPS, _SWAPS_PER_FEATURE = 3, 0.08
_LEAST_SPREAD = 0.1  # of a feature's effect, relative to an even share of the whole
_FINALISTS = 3
# Shares of rho(f(x), f_empty).
_CLOSE_ENOUGH, _FAST_PATH_ERROR = 0.004, 0.05
# Factors on a size: between the first prefixes, after a success, one at first try, and a failure.
_RUNG, _SHRINK, _QUICK_SHRINK, _GROW = 1.5, 0.85, 0.7, 1.5
_PATIENCE = 6  # rounds


class LeastGap:
    """The sets that a group of examples has tried, ``(E, N, F)``, and their values."""

    def __init__(self, effects: Effects, rounds: int) -> None:
        self.effects, self.objective = effects, effects.objective
        self.game, self.examples = self.objective.game, self.objective.goal.examples
        self.allowed = self.objective.allowed
        self.places = torch.arange(len(self.examples), device=self.examples.device)
        self.going = torch.ones_like(self.places, dtype=torch.bool)
        self.budget = self.objective.max_size
        self.sets, self.values = self.allowed.unsqueeze(1)[:, :0], effects.span[:, :0]
        self.begin(self.first_ranks())
        self.prior = effects.near(self.anchor()[0], self.allowed)
        n_sides, generator = len(self.objective.goal.sides), self.game.generator("solver")
        self.chances = torch.rand(rounds, _WALKS, generator=generator).to(self.prior)
        shape = (rounds, _WALKS, self.allowed.shape[1] * n_sides)
        self.noise = LogisticNoise(shape, generator, self.prior)

    def first_ranks(self) -> Tensor:
        if self.objective.start is not None:
            return self.objective.start
        merit = self.effects.merit(self.effects.overall(self.allowed))
        return self.objective.rank(merit)

    def begin(self, ranks: Tensor) -> None:
        self.add((ranks < self.budget.unsqueeze(1)).unsqueeze(1), 1)

    def add(self, sets: Tensor, n: int) -> None:
        """Try each example's first ``n`` new sets. Spare slots repeat its first set."""
        known, own = torch.cat([self.sets, sets], 1).float(), sets.float()
        same = own @ (1 - known).mT + (1 - own) @ known.mT == 0
        new = ~same.tril(self.sets.shape[1] - 1).any(2) & self.going.unsqueeze(1)
        order = new.byte().argsort(dim=1, descending=True, stable=True)[:, :n]
        sets, new = sets[self.places.unsqueeze(1), order], new.gather(1, order)
        values = self.values.new_zeros(*new.shape, self.values.shape[2])
        if new.any():
            values[new] = self.effects.measure(sets[new], new.nonzero()[:, 0])
        self.sets, self.values = (
            torch.cat([old, part.where(new.unsqueeze(2), torch.cat([old, part], 1)[:, :1])], 1)
            for old, part in ((self.sets, sets), (self.values, values))
        )

    def anchor(self) -> tuple[Tensor, Tensor]:
        """The sets to go on from, and their values. A set over the budget pays for its excess."""
        excess = 1 - self.budget.unsqueeze(1) / self.sets.sum(2).clamp_min(1)
        best = (self.effects.costs(self.values) + excess.clamp_min(0)).argmin(1)
        return self.sets[self.places, best], self.values[self.places, best]

    def belief(self, sets: Tensor, values: Tensor) -> Belief:
        moves = self.sets.to(values) - sets.unsqueeze(1).to(values)
        floor = _LEAST_SPREAD * self.effects.span / self.allowed.sum(1).view(-1, 1, 1)
        return believe(self.prior, floor, self.allowed, moves, self.values - values.unsqueeze(1))

    def play(self, turn: int) -> None:
        """Walk from the anchor on effects drawn from the belief, which is Thompson sampling."""
        sets, values = self.anchor()
        mean, spread = self.belief(sets, values)
        noise = self.noise.at(self.places.new_tensor([turn])).view(1, _WALKS, *mean.shape[1:])
        noise = noise * mean.new_tensor(_BOLDNESS).view(-1, 1, 1)
        drawn = mean.unsqueeze(1) + spread.unsqueeze(1) * noise
        most = (_SWAPS_PER_FEATURE * self.budget.unsqueeze(1)).clamp_min(_MOST_SWAPS)
        swaps = (self.chances[turn] * most).long() + 1
        walks = walk(sets, values, drawn, self.allowed, self.budget, swaps, self.effects.costs)
        self.add(walks, _SETS_PER_ROUND)
        self.review()

    def review(self) -> None:
        self.going &= self.effects.gaps(self.values).amin(1) > _CLOSE_ENOUGH

    def result(self) -> Solution:
        """Choose among the leading sets on the model as it is."""
        leaders = self.effects.gaps(self.values).argsort(dim=1, stable=True)[:, :_FINALISTS]
        finalists = self.sets[self.places.unsqueeze(1), leaders]
        gaps, best = self.objective.gaps(finalists).min(1)
        helps = gaps < self.game.scale[self.examples]  # the empty set's gap
        found = self.ranked(finalists[self.places, best] & helps.unsqueeze(1))
        return without_idle(self.objective, found, gaps)

    def ranked(self, sets: Tensor) -> Solution:
        belief = self.belief(*self.anchor())
        return Solution.from_sets(self.objective, sets, self.effects.merit(belief.mean))


class Smallest(LeastGap):
    """The budget falls below each set that meets the tolerance, and rises while none does."""

    def begin(self, ranks: Tensor) -> None:
        self.tolerance = self.objective.tolerance / self.objective.goal.scale[:, 0]
        self.best, self.waited = self.allowed, torch.zeros_like(self.budget)
        most, self.verified = self.budget, self.values[..., 0] > 0
        self.budget = (most * DEFAULT_SIZE).ceil().long()
        powers = torch.arange(math.ceil(math.log(ranks.shape[1] + 1, _RUNG)), device=ranks.device)
        rungs = (_RUNG**powers).long().minimum(most.unsqueeze(1))
        self.add(ranks.unsqueeze(1) < rungs.unsqueeze(2), len(powers))
        self.review()

    def review(self) -> None:
        met, size = self.verify(), self.best.sum(1)
        shrunk = (size * torch.where(self.waited == 0, _QUICK_SHRINK, _SHRINK)).long()
        self.waited = (self.waited + 1) * ~met
        grown = (self.budget * _GROW).minimum((self.budget * size).sqrt()).ceil().long()
        stuck = (self.waited > 0) & (self.waited % _PATIENCE == 0)
        budget = shrunk.minimum(self.budget).where(met, grown.where(stuck, self.budget))
        self.budget = budget.minimum(size - 1).clamp_min(1)
        self.going &= (size > 1) & ((self.budget < size - 1) | (self.waited < 4 * _PATIENCE))

    def verify(self) -> Tensor:
        """Check the smallest promising set on the model as it is. Return where it passes."""
        gaps, sizes = self.effects.gaps(self.values), self.sets.sum(2)
        self.verified = torch.nn.functional.pad(
            self.verified, (0, sizes.shape[1] - self.verified.shape[1])
        )
        promising = gaps <= self.tolerance.clamp_min(_FAST_PATH_ERROR).unsqueeze(1)
        promising &= (sizes < self.best.sum(1, keepdim=True)) & ~self.verified
        promising &= self.going.unsqueeze(1)
        pick, due = (sizes + gaps).masked_fill(~promising, torch.inf).argmin(1), promising.any(1)
        if not due.any():
            return due
        sets, at = self.sets[self.places, pick], (self.places[due], pick[due])
        self.values[at] = self.effects.measure(sets[due], at[0], exact=True)
        self.verified[at] = True
        met = due & (self.effects.gaps(self.values)[self.places, pick] <= self.tolerance)
        self.best = sets.where(met.unsqueeze(1), self.best)
        return met

    def result(self) -> Solution:
        return self.ranked(self.best)

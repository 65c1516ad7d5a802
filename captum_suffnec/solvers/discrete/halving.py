"""The solver for a few features among many, where every pass is dear."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_suffnec.core.objective import Objective
from captum_suffnec.core.sides import KEPT
from captum_suffnec.solvers.base import Advance, Solution, Solver
from captum_suffnec.solvers.discrete.cache import Cache, Caches, Steps, from_rows

# Says by how much each of some sets fails a test: 0 or less, if it passes. A set is a tensor of
# its features' indices, the most promising first.
Test = Callable[[Sequence[Tensor]], Steps[list[float]]]
_MOST_CARRIERS, _MOST_RIVALS = 8, 4
_FINE_PARTS = 16  # in a half, a harmful feature would too often hide a helpful one
_LEAST_GAIN = 0.1  # of what it lacks, for a failing set to go on growing


@dataclass(frozen=True)
class Halving(Solver):
    """Drop half of the features at a time. It only calls the model forward.

    A set of ``k`` among ``n`` features takes about ``3 * k * log2(n / k)`` passes, and fewer from
    a good ``start``. Under a tolerance, no single feature can be dropped from the result. Where
    many features each add a little, :class:`Beam` finds smaller sets.

    Example:
        >>> SufficientMask(slow_model).explain(x, solver="halving")
    """

    name = "halving"

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        caches, starts = Caches(objective), objective.start
        searches = [
            _Search(cache, None if starts is None else starts[place])
            for place, cache in enumerate(caches.of[0])
        ]
        found = caches.run(dict(enumerate(map(_Search.run, searches))), advance)
        ranked = [search.ranked(found[place]) for place, search in enumerate(searches)]
        sets, scores = (
            torch.stack(part).to(objective.allowed.device) for part in zip(*ranked, strict=True)
        )
        return Solution.from_sets(objective, sets, scores)


class _Search:
    """The state of one example's search."""

    def __init__(self, cache: Cache, start: Tensor | None) -> None:
        self.cache, self.objective, self.has_start = cache, cache.objective, start is not None
        self.allowed = self.objective.allowed[0].cpu()
        # With no start, neighbours stay together: they often work together.
        order = torch.arange(len(self.allowed)) if start is None else start.cpu().argsort()
        self.features = order[self.allowed[order]]
        self.tolerance = float(self.objective.tolerance)
        self.removes_only = KEPT not in self.objective.goal.sides

    def run(self) -> Steps[Tensor]:
        return self._smallest() if self.objective.minimises_size else self._fit()

    def ranked(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The set as a row, and scores that put its least dispensable features first."""
        order = _joined(self._by_need(chosen), _without(self.features, chosen))
        scores = torch.zeros(len(self.allowed))
        scores[order] = torch.arange(len(order), 0.0, -1)
        return self._row(chosen), scores

    def _smallest(self) -> Steps[Tensor]:
        """Find a small set that passes. If none turns up, return all features."""
        test = self._within(self.tolerance)
        chosen = (
            yield from self._carriers() if self.removes_only else self._leaders(self.features, test)
        )
        if not (yield from _passes(chosen, test)):  # some features do harm
            yield from self._grow()
            if not self.cache.passing:
                return self.features
            chosen = self._best()
        chosen = yield from _halve(chosen, test)
        for _ in range(_MOST_RIVALS):
            other = yield from _halve((yield from self._rival(self._by_need(chosen))), test)
            if len(other) >= len(chosen):
                break
            chosen = other
        return chosen

    def _fit(self) -> Steps[Tensor]:
        """Keep the most needed of ever shorter runs, down to single features."""
        most, chosen = int(self.objective.max_size), self.features
        yield from self._gaps([chosen[:most]] * self.has_start)
        while len(chosen) > most:
            length = -(-len(chosen) // (2 * most + 2))
            chosen = yield from self._keep(chosen, length, most + (length > 1))
        (gap,) = yield from self._gaps([chosen])
        yield from _halve(chosen, self._within(max(gap, self.tolerance)))
        return self._best()

    def _keep(self, features: Tensor, length: int, count: int) -> Steps[Tensor]:
        """Drop the least needed runs until ``count`` are left."""
        runs = features.split(length)[::-1]
        gaps = yield from self._gaps([_without(features, run) for run in runs])
        (gap,) = yield from self._gaps([features])
        queue = sorted((without - gap, place) for place, without in enumerate(gaps))
        while len(queue) > count:
            place = queue.pop(0)[1]
            rest = _without(features, runs[place])
            (without,) = yield from self._gaps([rest])
            if without - gap <= queue[0][0]:
                features, gap = rest, without
            else:  # it is needed now that its stand-in has gone
                bisect.insort(queue, (without - gap, place))
        return features

    def _leaders(self, features: Tensor, test: Test) -> Steps[Tensor]:
        """The first 1, 2, 4, ... features of a start that pass, or else all."""
        size = 1
        while self.has_start and 2 * size < len(features):
            if (yield from _passes(features[:size], test)):
                return features[:size]
            size *= 2
        return features

    def _carriers(self) -> Steps[Tensor]:
        """Collect features that hold up the prediction on their own, until their removal will do.

        Each copy of a fact shows when it is kept, while removing it shows nothing as long as
        another stays. And a row that keeps little is cheap where removal shortens it.
        """
        chosen, gap = self.features[:0], self.cache.gaps[0]
        for _ in range(_MOST_CARRIERS):
            holds_up = self._holding_up((self.tolerance + gap) / 2)
            rest = yield from self._leaders(_without(self.features, chosen), holds_up)
            chosen = _joined(chosen, (yield from _halve(rest, holds_up, 1)))
            (gap,) = yield from self._gaps([chosen])
            if gap <= self.tolerance:
                return chosen
        return _joined(chosen, _without(self.features, chosen))

    def _rival(self, chosen: Tensor) -> Steps[Tensor]:
        """Another set that passes and may shrink further than this one, or else this one."""
        if len(chosen) < 2:
            return chosen
        test, base = self._within(self.tolerance), chosen[:-2]
        # A feature may pass alone, if the others only undo each other's harm.
        alone = [] if self.removes_only else list(chosen.split(1))
        for other in alone + [self.features[: len(chosen) - 1]] * self.has_start:
            if (yield from _passes(other, test)):
                return other
        # Many weak features may be making up for a strong one that was dropped early.
        others = _without(self.features, chosen)
        if not (yield from _passes(_joined(base, others), test)):
            return chosen
        added = yield from self._descend(base, others)
        for other in (_joined(added, base), _joined(added, chosen)):
            if (yield from _passes(other, test)):
                return other
        return chosen

    def _grow(self) -> Steps[None]:
        """Add a feature at a time, until the set passes or its gap hardly falls."""
        chosen, test, before = self.features[:0], self._within(self.tolerance), torch.inf
        while 0 < (excess := (yield from test([chosen]))[0]) < (1 - _LEAST_GAIN) * before:
            added = yield from self._descend(chosen, _without(self.features, chosen), _FINE_PARTS)
            chosen, before = _joined(chosen, added), excess

    def _descend(self, base: Tensor, others: Tensor, n_parts: int = 2) -> Steps[Tensor]:
        """Find one feature to add: take the part that leaves the least gap, and halve that."""
        while len(others) > 1:
            parts, n_parts = others.chunk(n_parts), 2
            gaps = yield from self._gaps([_joined(base, part) for part in parts])
            others = parts[gaps.index(min(gaps))]
        return others

    def _best(self) -> Tensor:
        """The best of all sets tried."""
        (row,) = self.cache.rows([self.cache.best(int(self.objective.max_size))]).cpu()
        return self.features[row[self.features]]

    def _by_need(self, chosen: Tensor) -> Tensor:
        """Order a set by the known gaps of the set less each feature."""
        whole = self._key(chosen)
        gaps = [self.cache.gaps.get(whole ^ (1 << one), 0.0) for one in chosen.tolist()]
        return chosen[torch.tensor(gaps).argsort(descending=True, stable=True)]

    def _gaps(self, sets: Sequence[Tensor]) -> Steps[list[float]]:
        keys = list(map(self._key, sets))
        yield from self.cache.require(keys)
        return [self.cache.gaps[key] for key in keys]

    def _within(self, aim: float) -> Test:
        def test(sets: Sequence[Tensor]) -> Steps[list[float]]:
            return [gap - aim for gap in (yield from self._gaps(sets))]

        return test

    def _holding_up(self, level: float) -> Test:
        """The test that the gap stays at this level when all other features are removed."""

        def test(sets: Sequence[Tensor]) -> Steps[list[float]]:
            gaps = yield from self._gaps([_without(self.features, kept) for kept in sets])
            return [level - gap for gap in gaps]

        return test

    def _row(self, features: Tensor) -> Tensor:
        return torch.zeros_like(self.allowed).index_fill_(0, features, True)

    def _key(self, features: Tensor) -> int:
        return from_rows(self._row(features).unsqueeze(0))[0]


def _halve(features: Tensor, test: Test, most_runs: float = torch.inf) -> Steps[Tensor]:
    """Drop ever shorter runs of features, while what is left passes the test.

    Every step is verified, and single features are tried until none can go, so nothing rests on
    more features being better. It gives up once more than ``most_runs`` must stay.
    """
    length = len(features)
    while len(features) > 1:
        length, before = (min(length, len(features)) + 1) // 2, len(features)
        for run in (yield from _idle_runs(features, length, test)):
            rest = _without(features, run)
            if len(rest) and (yield from _passes(rest, test)):
                features = rest
        if (length == 1 and len(features) == before) or len(features) > most_runs * length:
            break
    return features


def _idle_runs(features: Tensor, length: int, test: Test) -> Steps[list[Tensor]]:
    """The runs that are worth trying to drop, in the order of trying."""
    runs = list(reversed(features.split(length)))
    if len(runs) <= 2:  # one of them stays
        return runs
    # The least harmful go first, or one that matters would use up the tolerance.
    harms = yield from test([_without(features, run) for run in runs])
    return [runs[at] for at in sorted(range(len(runs)), key=harms.__getitem__) if harms[at] <= 0]


def _passes(features: Tensor, test: Test) -> Steps[bool]:
    return (yield from test([features]))[0] <= 0


def _joined(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first, second])


def _without(features: Tensor, others: Tensor) -> Tensor:
    return features[~torch.isin(features, others)]

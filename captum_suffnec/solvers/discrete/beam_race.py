"""Beam search for a decision under a sampled reference, which spends its draws on few sets.

Most sets fail on so many draws that a few show it. So every set gets those few, the leaders get
more, and only the best set that may still pass goes on to the last stage, which has them all.
"""

import heapq
from collections.abc import Generator, Iterable
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import NamedTuple, TypeVar

import torch

from captum_suffnec.core.objective import Objective
from captum_suffnec.core.sides import KEPT
from captum_suffnec.solvers.base import Advance, Solution
from captum_suffnec.solvers.discrete.cache import from_rows, members, to_rows
from captum_suffnec.solvers.racing import Race, estimate

T = TypeVar("T")
# A search yields a stage and the sets that it needs there, and resumes once it has their records.
Steps = Generator[tuple[int, list[int]], None, T]
_GROWTH = 4  # of the draws, from stage to stage
_DOUBT = 3.0  # standard errors by which a set must miss to be dropped
_ADDED = 24  # features that are tried between full sweeps
_SHORTLIST = 2  # sets that get more draws, for each place in the beam


class Record(NamedTuple):
    """A set's gap on the most draws that it has had, and the least that its true gap may be."""

    stage: int
    gap: float
    hope: float


class _Search:
    """One example's search. A set is an int, as in the cache of the other searches."""

    def __init__(self, allowed: int, most: int, tolerance: float, last: int, width: int) -> None:
        self.features, self.most, self.tolerance = members(allowed), most, tolerance
        self.last, self.width = last, width
        self.records: dict[int, Record] = {}
        self.promise: dict[int, float] = {}  # the last seen change in gap, on adding each feature

    def run(self, seeds: list[int]) -> Steps[int]:
        """Return a small set that passes, or else the last that was tried."""
        seed = yield from self._winner(seeds)
        beam = [0]
        for size in range(seed.bit_count() - 1 if seed else self.most):
            # Gains go stale as the set grows, so every doubling tries all features again.
            n = len(self.features) if size & (size - 1) == 0 else _ADDED
            additions = [self._promising(beam[0], n), *map(self._promising, beam[1:])]
            grown = [one | new for one, added in zip(beam, additions, strict=True) for new in added]
            yield from self._require(0, grown)
            before = self._gap(beam[0]) if size else 0.0
            self.promise |= {new: self._gap(beam[0] | new) - before for new in additions[0]}
            if winner := (yield from self._winner(grown)):
                return (yield from self._shrink(winner))
            beam = self._leaders(grown, self.width, stage=1)
        return (yield from self._shrink(seed)) if seed else beam[0]

    def scores(self, chosen: int) -> list[float]:
        """For each feature: how much the set loses without it, or else how well it does alone."""
        gaps = {one: record.gap for one, record in self.records.items()}
        return [
            gaps.get(chosen ^ one, 0.0) if chosen & one else -gaps.get(one, 0.0)
            for one in self.features
        ]

    def _shrink(self, chosen: int) -> Steps[int]:
        """Drop features for as long as a smaller set passes."""
        while chosen.bit_count() > 1:
            smaller = [chosen ^ feature for feature in members(chosen)]
            yield from self._require(1, smaller)  # these also rank the set's features
            idle, winner = self._hopeful(smaller), 0
            while len(idle) > 1 and not winner:  # a set that grew on a plateau has many
                winner = yield from self._winner([reduce(and_, idle) or idle[0]])
                idle = idle[: len(idle) // 2]
            winner = winner or (yield from self._winner(smaller))
            if not winner:
                break
            chosen = winner
        return chosen

    def _winner(self, sets: list[int]) -> Steps[int]:
        """The most promising of these sets that passes at the last stage, or 0."""
        yield from self._require(0, sets)
        shortlist = self._leaders(sets, _SHORTLIST * self.width)
        yield from self._require(1, shortlist + self._hopeful(sets))
        together = 1
        while hopeful := self._hopeful(sets):
            stage = self.records[hopeful[0]].stage
            if stage == self.last:
                return hopeful[0]
            # Each failure doubles the next group, so that many near misses take few calls.
            group = [one for one in hopeful if self.records[one].stage == stage][:together]
            yield from self._require(stage + 1, group)
            together *= 1 if self._hopeful(group) else 2
        return 0

    def _hopeful(self, sets: list[int]) -> list[int]:
        return sorted(
            {one for one in sets if self.records[one].hope <= self.tolerance}, key=self._gap
        )

    def _leaders(self, sets: list[int], n: int, stage: int = 0) -> list[int]:
        known = (one for one in dict.fromkeys(sets) if self.records[one].stage >= stage)
        return heapq.nsmallest(n, known, self._gap)

    def _promising(self, chosen: int, n: int = _ADDED) -> list[int]:
        outside = [feature for feature in self.features if not feature & chosen]
        return heapq.nsmallest(n, outside, lambda one: self.promise.get(one, 0.0))

    def _gap(self, one: int) -> float:
        return self.records[one].gap

    def _require(self, stage: int, sets: Iterable[int]) -> Steps[None]:
        known = self.records
        if missing := [one for one in sets if one not in known or known[one].stage < stage]:
            yield stage, list(dict.fromkeys(missing))


def race(objective: Race, seeds: list[list[int]], width: int, advance: Advance) -> Solution:
    """Search all examples side by side, and answer them in shared batches."""
    stages = _stages(objective)
    limits = from_rows(objective.allowed), objective.max_size.tolist(), objective.tolerance.tolist()
    searches = [_Search(*own, len(stages) - 1, width) for own in zip(*limits, strict=True)]
    running, chosen = list(map(_Search.run, searches, seeds)), [0] * len(searches)
    waiting: list[dict[int, list[int]]] = [{} for _ in stages]
    answered = list(range(len(searches)))
    while True:
        for place in answered:
            try:
                stage, sets = next(running[place])
                waiting[stage][place] = sets
            except StopIteration as end:
                chosen[place] = end.value
                advance(1)
        # A call of the model has a price of its own, so the longest queue goes first.
        stage = max(range(len(stages)), key=lambda one: len(waiting[one]))
        if not (answered := list(waiting[stage])):
            return _ranked(objective, searches, chosen)
        pairs = [(place, one) for place in answered for one in waiting[stage].pop(place)]
        for (place, one), *judged in zip(pairs, *_judge(stages, stage, pairs), strict=True):
            searches[place].records[one] = Record(stage, *judged)


def _stages(objective: Race) -> list[Objective]:
    search, last, plain = objective.game, objective.stages[-1], objective.plain
    draws = [max(1, search.n_draws // _GROWTH), search.n_draws]
    while 2 * _GROWTH * draws[-1] <= last.n_draws:
        draws.append(_GROWTH * draws[-1])
    return [*(plain.on(replace(search, n_samples=count)) for count in draws), plain.on(last)]


def _judge(
    stages: list[Objective], stage: int, pairs: list[tuple[int, int]]
) -> tuple[list[float], list[float]]:
    """The gap and the hope of each set, which is paired with its example's place."""
    objective = stages[stage]
    places = objective.max_size.new_tensor([place for place, _ in pairs])
    sets = to_rows([one for _, one in pairs], objective.allowed)
    if objective is stages[-1]:
        verdicts = estimate(objective, places, sets).with_room(objective.tolerance[places]).tolist()
        return verdicts, verdicts
    goal = objective.goal[places]
    gaps = goal.side_gaps(goal.predict(sets.unsqueeze(1)))[:, 0]
    errors = [replace(goal, alpha=float(side == KEPT)).stderr() for side in goal.sides]
    return goal.unify(gaps).tolist(), goal.unify(gaps - _DOUBT * torch.stack(errors, 1)).tolist()


def _ranked(objective: Objective, searches: list[_Search], chosen: list[int]) -> Solution:
    listed = [score for own in map(_Search.scores, searches, chosen) for score in own]
    scores = objective.tolerance.new_zeros(objective.allowed.shape)
    scores[objective.allowed] = scores.new_tensor(listed)
    return Solution.from_sets(objective, to_rows(chosen, scores), scores)

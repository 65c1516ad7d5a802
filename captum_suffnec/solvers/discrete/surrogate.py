"""A Bayesian linear model of the sets around one set, and the moves that it suggests."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.discrete.cache import Cache, from_rows, to_rows
from captum_suffnec.solvers.gradient.descent import LogisticNoise

T = TypeVar("T")
# Prior variances, in units of the first estimates' mean square.
_ANY_FEATURE, _PAIRS, _NOISE = 4.0, 0.1, 0.02
_JITTER = 1e-4
_MEMORY = 320  # sets; a fit takes time cubic in their number
_DROPS = 8  # the features of a set that a swap may choose from
# Each walk's factor on logistic noise. The last ones are spares, for when others end on known sets.
_BOLDNESS = (0.0, 0.4, 0.55, 0.65, 0.75, 0.9, 1.1, 1.3, 1.6, 2.0)
_MOST_SWAPS, _SWAPS_PER_FEATURE = 3, 0.08
_LEAST_SPREAD = 0.1  # of a feature's effect, relative to an even share of the whole
_TURNS = 1024  # after which the noise repeats


class Belief(NamedTuple):
    """``(E, F, sides)``: what having each feature in the set adds to each side's value."""

    mean: Tensor
    spread: Tensor


class Surrogate:
    """Learns from a group's caches, beginning with ``(E, F, sides)`` first estimates."""

    def __init__(self, objective: Objective, caches: Sequence[Cache], prior: Tensor) -> None:
        self._objective, self._caches, self._prior, self._turn = objective, caches, prior, 0
        generator, shape = objective.game.generator("solver"), (_TURNS, len(_BOLDNESS))
        self._chances = torch.rand(shape, generator=generator).to(prior)
        self._noise = LogisticNoise((*shape, prior[0].numel()), generator, prior)

    def effects(self, budget: Tensor) -> Tensor:
        """``(E, F, sides)``: the likeliest effects near the best sets within ``(E,)`` budgets."""
        return self._belief(*anchors(self._objective, self._caches, budget)).mean

    def suggest(self, budget: Tensor, n: int, skip: int = 0) -> list[list[int]]:
        """Up to ``n`` untried sets for each example, within its budget.

        They are walks on effects drawn from the belief, which is Thompson sampling. They leave
        from its best set but ``skip``.
        """
        goal, allowed, turn = self._objective.goal, self._objective.allowed, self._turn
        self._turn, budget = (turn + 1) % _TURNS, budget.to(allowed.device)
        sets, values = anchors(self._objective, self._caches, budget, skip)
        mean, spread = self._belief(sets, values)
        noise = self._noise.at(budget.new_tensor([turn])).view(1, -1, *mean.shape[1:])
        noise = noise * mean.new_tensor(_BOLDNESS).view(-1, 1, 1)
        drawn = mean.unsqueeze(1) + spread.unsqueeze(1) * noise
        most = (_SWAPS_PER_FEATURE * budget.unsqueeze(1)).clamp_min(_MOST_SWAPS)
        swaps = (self._chances[turn] * most).long() + 1

        def costs(guessed: Tensor) -> Tensor:
            return goal.gaps_at(guessed) + goal.saturation_at(guessed)

        walks = walk(sets, values, drawn, allowed, budget, swaps, costs)
        return [
            [one for one in dict.fromkeys(from_rows(own)) if one not in cache.gaps][:n]
            for cache, own in zip(self._caches, walks, strict=True)
        ]

    def _belief(self, sets: Tensor, values: Tensor) -> Belief:
        allowed, centres = self._objective.allowed, from_rows(sets)
        nearest = [
            sorted(cache.values, key=lambda one: (one ^ centre).bit_count())[:_MEMORY]
            for cache, centre in zip(self._caches, centres, strict=True)
        ]
        known, seen = _table(self._objective, self._caches, _even(nearest))
        moves = known.to(values) - sets.unsqueeze(1).to(values)
        floor = _LEAST_SPREAD * self._objective.goal.span / allowed.sum(1).view(-1, 1, 1)
        return believe(self._prior, floor, allowed, moves, seen - values.unsqueeze(1))


def anchors(
    objective: Objective, caches: Sequence[Cache], budget: Tensor, skip: int = 0
) -> tuple[Tensor, Tensor]:
    """The tried sets to go on from, and their values. One over its budget pays for the excess."""

    def leaders(cache: Cache, most: int) -> list[tuple[float, int]]:
        gaps, scale = cache.gaps, cache.gaps[0]
        costs = ((gaps[s] + scale * max(0, 1 - most / s.bit_count()), s) for s in cache.values)
        return sorted(costs)[:_MEMORY]

    leading = _even(list(map(leaders, caches, budget.tolist())))
    sets, values = _table(objective, caches, [[one for _, one in own] for own in leading])
    costs = values.new_tensor([[cost for cost, _ in own] for own in leading])
    order = (costs + objective.goal.saturation_at(values)).argsort(dim=1, stable=True)
    at = torch.arange(len(sets)).to(order), order[:, skip % order.shape[1]]
    return sets[at], values[at]


def _even(lists: list[list[T]]) -> list[list[T]]:
    """Pad each list with its first item."""
    longest = max(map(len, lists))
    return [own + own[:1] * (longest - len(own)) for own in lists]


def _table(
    objective: Objective, caches: Sequence[Cache], sets: list[list[int]]
) -> tuple[Tensor, Tensor]:
    """``(E, N, F)`` tried sets, and their ``(E, N, sides)`` values."""
    rows = to_rows([one for own in sets for one in own], objective.allowed)
    values = [cache.values[one] for cache, own in zip(caches, sets, strict=True) for one in own]
    shape = (len(sets), -1)
    table = torch.from_numpy(np.array(values)).to(objective.tolerance)
    return rows.unflatten(0, shape), table.unflatten(0, shape)


def believe(
    prior: Tensor, floor: Tensor, allowed: Tensor, moves: Tensor, changes: Tensor
) -> Belief:
    """Update first estimates by ``(E, N, F)`` moves of -1, 0 or 1 and their ``(E, N, sides)``.

    ``floor`` is the least spread to assume, where the estimates are all nil.
    """
    share = (allowed / allowed.sum(1, keepdim=True)).unsqueeze(1).to(prior)

    def average(values: Tensor) -> Tensor:
        return (values * share).sum(2, keepdim=True)

    unit = (average(prior.mT.square()) + floor.mT.square()).sqrt()
    centre, moves = prior.mT / unit, moves.unsqueeze(1)
    surprises = changes.mT / unit - (moves * centre.unsqueeze(2)).sum(3)
    variance = _ANY_FEATURE + centre.square()
    # A few features carry most of a text, so fit once to learn which, and then again.
    shift, left = _regress(moves, surprises, variance, average(variance))
    learned = shift.square() + left
    variance = learned / 2 + (average(learned) + variance) / 4
    shift, left = _regress(moves, surprises, variance, average(variance))
    return Belief(((centre + shift) * unit).mT, (left.sqrt() * unit).mT)


def _regress(
    moves: Tensor, surprises: Tensor, variance: Tensor, usual: Tensor
) -> tuple[Tensor, Tensor]:
    """Posterior means and variances. Pairs of features interact, so far sets count for less."""
    cross = moves * variance.unsqueeze(2)
    shared = cross @ moves.mT
    pairs = shared.square() - cross @ cross.mT
    covariance = shared + pairs * (_PAIRS / usual.unsqueeze(3))
    covariance.diagonal(0, 2, 3).mul_(1 + _JITTER).add_(_NOISE * usual)
    factor = torch.linalg.cholesky_ex(covariance).L
    both = torch.cat([surprises.unsqueeze(3), cross], 3)
    whitened = torch.linalg.solve_triangular(factor, both, upper=False).nan_to_num(0, 0, 0)
    shift = (whitened[..., :1] * whitened[..., 1:]).sum(2)
    return shift, (variance - whitened[..., 1:].square().sum(2)).clamp_min(0)


def walk(
    anchor: Tensor,
    values: Tensor,
    effects: Tensor,
    allowed: Tensor,
    budget: Tensor,
    swaps: Tensor,
    costs: Callable[[Tensor], Tensor],
) -> Tensor:
    """Return ``(E, T, F)`` sets, each from greedy swaps on its own ``(E, T, F, sides)`` effects.

    A walk first drops what exceeds the budget, and then takes up to ``(E, T)`` ``swaps``.
    """
    # The last feature is none: swapping with it adds or drops.
    effects = pad(effects, (0, 0, 0, 1))
    features = torch.arange(effects.shape[2], device=anchor.device)
    none = features == anchor.shape[1]
    first, allowed = pad(anchor, (0, 1)).unsqueeze(1), pad(allowed, (0, 1)).unsqueeze(1)
    sets, values = first.expand(effects.shape[:3]), values.view(len(anchor), 1, 1, -1)

    def cost_of(ahead: Tensor, legal: Tensor) -> Tensor:
        cost = costs(ahead.flatten(1, -2)).view(ahead.shape[:-1])
        return cost.nan_to_num().masked_fill(~legal, torch.inf)

    while (going := (room := budget.unsqueeze(1) - sets.sum(2)).lt(0) | (swaps > 0)).any():
        droppable = (sets & first) | none
        drops = cost_of(values - effects, droppable).topk(min(_DROPS, len(features)), 2, False)[1]
        dropped = values - effects.take_along_dim(drops.unsqueeze(3), 2)
        shrinks = (~none[drops]).unsqueeze(3)
        fits = room.view(*room.shape, 1, 1) + shrinks > 0
        stays = ((sets != first).any(2) & (room >= 0)).view(*room.shape, 1, 1)
        legal = torch.where(none, shrinks | stays, (allowed & ~first & ~sets).unsqueeze(2) & fits)
        legal &= (droppable.gather(2, drops) & going.unsqueeze(2)).unsqueeze(3)
        pair = cost_of(dropped.unsqueeze(3) + effects.unsqueeze(2), legal).flatten(2).argmin(2)
        out, into = drops.gather(2, pair.unsqueeze(2) // len(features)), pair % len(features)
        change = (features == into.unsqueeze(2)).to(values) - (features == out).to(values)
        change *= legal.flatten(2).any(2, keepdim=True) & ~none
        values = values + (effects * change.unsqueeze(3)).sum(2, keepdim=True)
        sets, swaps = sets ^ (change != 0), swaps - (room >= 0).long()
    return sets[..., :-1]

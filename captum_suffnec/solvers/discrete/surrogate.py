"""A Bayesian linear model of the sets around one set, and the moves that it suggests."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

# Prior variances, in units of the first estimates' mean square.
_ANY_FEATURE, _PAIRS, _NOISE = 4.0, 0.1, 0.02
_JITTER = 1e-4
_MEMORY = 320  # sets; a fit takes time cubic in their number
_DROPS = 8  # the features of a set that a swap may choose from


class Belief(NamedTuple):
    """``(E, F, sides)``: what having each feature in the set adds to each side's value."""

    mean: Tensor
    spread: Tensor


def believe(
    prior: Tensor, floor: Tensor, allowed: Tensor, moves: Tensor, changes: Tensor
) -> Belief:
    """Update first estimates by ``(E, N, F)`` moves of -1, 0 or 1 and their ``(E, N, sides)``.

    ``floor`` is the least spread to assume, where the estimates are all nil.
    """
    if moves.shape[1] > _MEMORY:
        nearest = moves.abs().sum(2, keepdim=True).argsort(dim=1, stable=True)[:, :_MEMORY]
        moves, changes = moves.take_along_dim(nearest, 1), changes.take_along_dim(nearest, 1)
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

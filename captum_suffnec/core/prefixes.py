"""Sets along a ranking: their predictions, and the search for the shortest that passes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from captum_suffnec.core.goals import Goal
from captum_suffnec.core.objective import Objective

_MASK_ELEMENTS = 2**24
_RESOLUTION, _CHECKED_RESOLUTION = 0.01, 0.05  # of a bisected size; a check's passes are dear
_DEAR_SETS = 10  # a side's passes, after which a large model's checked size is not refined
_FIRST_RUNG, _RUNG_GROWTH = 0.015, 1.25
_SIZES_PER_ROUND, _FINEST_STEPS = 8, 32
# Given some examples' places and their ``(E, S, F)`` sets, says which of those pass.
Test = Callable[[Tensor, Tensor], Tensor]


def prefixes(ranks: Tensor, sizes: Tensor) -> Tensor:
    """The ``(E, S, F)`` leading sets of ``(E, F)`` ranks, at ``(E, S)`` sizes."""
    return ranks.unsqueeze(1) < sizes.unsqueeze(2)


def ladder(most: int, growth: float, least: int = 1) -> Tensor:
    """Sizes from ``least`` to ``most`` or just past it, each up by this share, and at least 1."""
    sizes = [least]
    while sizes[-1] < most:
        sizes.append(sizes[-1] + max(1, int(sizes[-1] * growth)))
    return torch.tensor(sizes)


def prefix_predictions(goal: Goal, ranks: Tensor, sizes: Tensor) -> Tensor:
    """``(E, S, sides, K)`` predictions. Repeated, empty and full sets cost no pass."""
    distinct, inverse = sizes.unique(dim=1, return_inverse=True)
    full = distinct == goal.game.features.available[goal.examples].sum(1, keepdim=True)
    values = torch.where(full[:, :, None, None], goal.of_full_set(), goal.of_empty_set())
    needed = (~full & (distinct > 0)).any(0).nonzero().squeeze(1)
    for columns in needed.split(_sets_per_block(ranks)) if len(needed) else ():
        for rows in _blocks(torch.arange(len(ranks)).to(needed), ranks, len(columns)):
            sets = prefixes(ranks[rows], distinct[rows][:, columns])
            values[rows.unsqueeze(1), columns] = goal[rows].predict(sets)
    return torch.where(full[:, :, None, None], goal.of_full_set(), values)[:, inverse]


class Crossing(NamedTuple):
    """``(E,)`` least sizes seen to reach the goal or overshoot it, and to pass."""

    reached: Tensor
    passed: Tensor


def bisect(objective: Objective, ranks: Tensor, guess: Tensor, most: Tensor) -> Crossing:
    """Find where a ranking reaches its goal, in few passes, if more features never hurt.

    It gallops from the guess until that size is bracketed. ``most`` is taken to pass.
    """
    low, high, passed, probe = torch.zeros_like(most), most, most, guess
    factor, resolution = 1.1, _CHECKED_RESOLUTION if objective.checks else _RESOLUTION
    rows, examples = objective.game.model.counts, objective.goal.examples
    dear = bool(objective.checks) and objective.game.has_dear_rows
    allowance = _DEAR_SETS * len(objective.goal.sides) * objective.game.n_draws
    last_row = rows[examples] + allowance

    def unsettled() -> Tensor:
        spent = (rows[examples] >= last_row) & (high < most) & dear
        return (high - low > (resolution * high).clamp_min(1)) & ~spent

    while (open_ := unsettled()).any():
        probe, part = probe.minimum(high - 1).maximum(low + 1), objective[open_]
        found = part.evaluate(prefixes(ranks[open_], probe[open_].unsqueeze(1)))
        met, reached = (open_.masked_scatter(open_, part.within(gaps)) for gaps in found)
        low, high = probe.where(open_ & ~reached, low), probe.where(reached, high)
        passed = probe.where(met, passed)
        down, up = (high / factor).long(), (low * factor).ceil().long()
        probe = torch.where(low == 0, down, torch.where(high == most, up, (low + high) // 2))
        factor = min(factor**2, 2.0)
    return Crossing(high, passed)


def climb(objective: Objective, ranks: Tensor, failed: Tensor, most: Tensor) -> Tensor:
    """Return a size above ``failed`` that passes, or else ``most``, in ever longer strides."""
    size, open_, growth = failed, failed < most, _FIRST_RUNG
    while open_.any():
        size = (size + open_ * (size * growth).long().clamp_min(1)).minimum(most)
        open_ &= size < most
        if open_.any():
            sets = prefixes(ranks[open_], size[open_].unsqueeze(1))
            open_ = open_.masked_scatter(open_, ~objective[open_].passes(sets))
        growth *= _RUNG_GROWTH
    return size


def scan(
    objective: Objective, ranks: Tensor, failed: Tensor, most: Tensor, test: Test | None = None
) -> Tensor:
    """Return the first size above ``failed`` that passes, or else ``most``. It assumes nothing.

    The first 32 sizes are all tried. Beyond, the distance from ``failed`` rises by 10% until a
    size passes, and that last step is searched in full or to a 32nd.
    """
    passes = test or (lambda places, sets: objective[places].passes(sets))
    low, high = failed.clone(), most.clone()

    def narrow(sizes: Tensor) -> None:
        open_ = ((high - low > 1) & (sizes[:, 0] < high)).nonzero().squeeze(1)
        for rows in _blocks(open_, ranks, sizes.shape[1]):
            top = high[rows].unsqueeze(1)
            own = sizes[rows].minimum(top).unique(dim=1)
            high[rows] = own.where(passes(rows, prefixes(ranks[rows], own)), top).amin(1)
            low[rows] = own.where(own < high[rows].unsqueeze(1), low[rows, None]).amax(1)

    far = ladder(int((most - failed).max()), 0.1, _FINEST_STEPS + 1)
    for steps in torch.cat([torch.arange(1, _FINEST_STEPS + 1), far]).split(_SIZES_PER_ROUND):
        narrow(failed.unsqueeze(1) + steps.to(failed))
    steps = torch.arange(1, _FINEST_STEPS + 1).to(low)
    finest = low.unsqueeze(1) + -(-(high - low).unsqueeze(1) * steps // _FINEST_STEPS)
    for sizes in finest.split(_SIZES_PER_ROUND, 1):
        narrow(sizes)
    return high


def _sets_per_block(ranks: Tensor) -> int:
    return max(1, _MASK_ELEMENTS // ranks.shape[1])


def _blocks(places: Tensor, ranks: Tensor, n_sets: int) -> tuple[Tensor, ...]:
    """Split examples so that their sets take bounded memory."""
    return places.split(max(1, _sets_per_block(ranks) // n_sets)) if len(places) else ()

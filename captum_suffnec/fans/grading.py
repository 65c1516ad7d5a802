"""From gains to attributions, which pass 0.5 where the set ends."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from captum_suffnec.core.ranking import to_attributions
from captum_suffnec.solvers.base import Solution

_FALL, _RISE = 7.0, 1.5  # how quickly values leave 0.5, below the cut and above it
_LEAST_CUT = 0.1  # of the leading gains' mean size, for a set that ends in idle features
_CLEARANCE, _BAND = 0.001, 0.01


def over_cut(gains: Tensor, size: Tensor) -> Tensor:
    """``(E, F)`` gains in units of the cut, which lies just after the ``(E,)`` largest."""
    size = size.unsqueeze(1).clamp_min(1)
    leading = pad(gains, (0, 1)).topk(int(size.max()) + 1).values
    cut = leading.relu().gather(1, torch.cat([size - 1, size], 1)).mean(1, keepdim=True)
    usual = leading.abs().cumsum(1).gather(1, size - 1) / size
    return gains / cut.maximum(_LEAST_CUT * usual).clamp_min(torch.finfo(gains.dtype).tiny)


def grade(gains: Tensor, solution: Solution, smooth: bool) -> Tensor:
    """``(E, F)`` values in [0, 1] that rise with the gains, and exceed 0.5 exactly on the sets.

    They have no step at the cut, so a feature that only just joins or leaves a set hardly moves.
    """
    excess, sets = over_cut(gains, solution.size) - 1, solution.sets
    values = torch.where(excess > 0, 1 - 0.5 / (1 + _RISE * excess), (_FALL * excess).sigmoid())
    # Where a search has overruled the gains, they still order the features on each side of 0.5.
    inside = values.maximum(0.5 + _CLEARANCE + _BAND * values)
    values = inside.where(sets, values.minimum(0.5 - _CLEARANCE - _BAND * (1 - values)))
    ranked = to_attributions(solution.ranks, solution.size).to(values)
    if smooth:  # such gains are scattered, and the search's ranking falls away from its regions
        overruled = (sets & (gains < gains.masked_fill(sets, -torch.inf).amax(1, True))).any(1)
        values = (values * ranked).sqrt().where(overruled.unsqueeze(1), values)
    return values.where(gains.any(1, keepdim=True) & sets.any(1, keepdim=True), ranked)

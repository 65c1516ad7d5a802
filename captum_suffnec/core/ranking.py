"""Rankings of features, and the attributions that express them."""

import numpy as np
import torch
from torch import Tensor

_LONG = 1024


def rank_features(scores: Tensor, allowed: Tensor, generator: torch.Generator) -> Tensor:
    """Rank ``(E, F)`` scores from 0, highest first. Chance settles ties, not position."""
    # Uniform draws do not change with F, so padding a batch does not change a ranking.
    shuffle = _stable_order(torch.rand(scores.shape[1], generator=generator).to(scores.device))
    lowest = torch.finfo(scores.dtype).min
    keys = scores.clamp_min(lowest).masked_fill(~allowed, -torch.inf)[:, shuffle]
    order = shuffle[_stable_order(-keys)]
    places = torch.arange(scores.shape[1], device=scores.device).expand_as(order)
    return torch.empty_like(order).scatter_(1, order, places)


def _stable_order(keys: Tensor) -> Tensor:
    """``argsort`` along the last axis, with ties in the order of their places."""
    if keys.device.type != "cpu" or keys.shape[-1] < _LONG:
        return keys.argsort(stable=True)
    # numpy's vectorised sorts are several times faster, but unstable: sort each run of ties again.
    order = torch.from_numpy(np.argsort(keys.detach().double().numpy()))
    ordered = keys.gather(-1, order)
    order[..., 1:] += (ordered[..., 1:] != ordered[..., :-1]).cumsum(-1) << 32
    return torch.from_numpy(np.sort(order.numpy())) & (2**32 - 1)


def to_attributions(ranks: Tensor, size: Tensor) -> Tensor:
    """Map ranks to values that fall from 1 to above 0.5 in the set, then quickly to 0."""
    size = size.unsqueeze(1)
    inside = 1 - 0.499 * ranks / size.clamp_min(1)
    outside = 0.499 * (size / (ranks + 1)) ** 3
    return torch.where(ranks < size, inside, outside)

"""Rankings of features, and the attributions that express them."""

import torch
from torch import Tensor


def rank_features(scores: Tensor, allowed: Tensor, generator: torch.Generator) -> Tensor:
    """Rank ``(E, F)`` scores from 0, highest first. Chance settles ties, not position."""
    # Uniform draws do not change with F, so padding a batch does not change a ranking.
    shuffle = (
        torch.rand(scores.shape[1], generator=generator).to(scores.device).argsort(stable=True)
    )
    lowest = torch.finfo(scores.dtype).min
    keys = scores.clamp_min(lowest).masked_fill(~allowed, -torch.inf)[:, shuffle]
    order = shuffle[keys.argsort(dim=1, descending=True, stable=True)]
    places = torch.arange(scores.shape[1], device=scores.device).expand_as(order)
    return torch.empty_like(order).scatter_(1, order, places)


def to_attributions(ranks: Tensor, size: Tensor) -> Tensor:
    """Map ranks to values that fall from 1 to above 0.5 in the set, then quickly to 0."""
    size = size.unsqueeze(1)
    inside = 1 - 0.499 * ranks / size.clamp_min(1)
    outside = 0.499 * (size / (ranks + 1)) ** 3
    return torch.where(ranks < size, inside, outside)

"""Shapley values of PNS: what each feature adds to it, on average over sets of the others."""

import math

import torch
from torch import Tensor

from captum_suffnec.fans.dual_stage import FEWEST_NEIGHBOURS, DualStageTest
from captum_suffnec.fans.pool import distinct_rows
from captum_suffnec.solvers.discrete.subsets import stream_subsets

_MOST_FEATURES = 256


def shapley_values(test: DualStageTest, n_sets: int) -> Tensor:
    """Return ``(B, F)`` gains: Shapley values of PNS. NaN where the pool is too sparse."""
    game = test.game
    available = game.features.available
    if (most := int(available.sum(1).max())) > _MOST_FEATURES:
        raise ValueError(
            f"feature_scores takes up to {_MOST_FEATURES} features, and there are {most:,}. "
            "Group them with feature_mask, or use attribute."
        )
    gains = torch.zeros_like(available, dtype=game.prediction.dtype)
    for own, example, free in zip(gains, game.everyone.split(1), available, strict=True):
        if not _has_neighbours(test, free.view(1, 1, -1), example):
            own[free] = math.nan
        elif free.any():
            own[free] = _gains(test, example, free, n_sets)
    return gains


def _has_neighbours(test: DualStageTest, everything: Tensor, example: Tensor) -> bool:
    widest = test.radii(test.searching, everything, example)[..., -1:]
    near = test.searching.distances(everything, example) <= widest
    return bool((near.sum(3) >= FEWEST_NEIGHBOURS).all())


def _gains(test: DualStageTest, example: Tensor, free: Tensor, n_sets: int) -> Tensor:
    n = int(free.sum())
    bases, weights = _base_sets(n, n_sets, test.game.generator("solver"))
    # All features meet the same sets, so noise does not reorder them.
    flips = torch.cat([torch.zeros(1, n), torch.eye(n)]).bool()
    wanted = (bases.unsqueeze(1) ^ flips).flatten(0, 1)
    first, inverse = distinct_rows(wanted)
    sets = free.expand(len(first), -1).masked_scatter(free, wanted[first].to(free))
    pns = test.choose(sets.unsqueeze(0), example).pns[0].cpu()[inverse.reshape(len(bases), -1)]
    gains = (pns[:, 1:] - pns[:, :1]) * torch.where(bases, -1, 1)
    return (weights.to(gains) @ gains).to(free.device)


def _base_sets(n: int, n_sets: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Sets of every size alike: all of them, if that costs no more than sampling."""
    if 2**n > n_sets * (n + 1):
        shares = (torch.arange(n_sets) + 0.5) / n_sets
        sampled = torch.rand(n_sets, n, generator=generator) < shares.unsqueeze(1)
        return sampled, torch.full((n_sets,), 1 / n_sets)
    sizes = (stream_subsets(torch.arange(n), size, n, 2**n) for size in range(n + 1))
    every = torch.cat([rows for blocks in sizes for rows in blocks])
    counts = torch.tensor([math.comb(n, size) for size in range(n + 1)])
    return every, 1 / ((n + 1) * counts[every.sum(1)])

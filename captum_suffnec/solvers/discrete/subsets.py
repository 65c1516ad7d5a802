"""Counting subsets and streaming them as tensors."""

import math
from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor

_REMEMBERED_BYTES = 2**19


def count_subsets(n: int, most: int, cap: int = 10**30) -> int:
    """The number of subsets with at most ``most`` of ``n`` items, or ``cap`` if more."""
    total = 0
    for size in range(min(most, n) + 1):
        total += math.comb(n, size)
        if total >= cap:
            return cap
    return total


def stream_subsets(
    members: Tensor, size: int, width: int, block: int, count: int | None = None
) -> Iterator[Tensor]:
    """Yield ``(<= block, width)`` bool rows: each choice of ``size`` of ``members``, once.

    Subsets without the last member come first; ``count`` stops after that many.
    """
    total = math.comb(len(members), size) if count is None else count
    places = tuple(members.tolist())
    # Small searches recur call after call, and listing them costs as much as a small model.
    unrank = _remembered if total <= block and total * width <= _REMEMBERED_BYTES else _unrank
    for start in range(0, total, block):
        yield unrank(places, size, width, range(start, min(start + block, total)), members.device)


def _unrank(
    members: tuple[int, ...], size: int, width: int, ranks: range, device: torch.device
) -> Tensor:
    """The combinatorial number system: a rank is the sum of comb(i-th member, i)."""
    rank = torch.arange(ranks.start, ranks.stop, device=device)
    places = rank.new_tensor(members)
    rows = torch.zeros(len(rank), width, dtype=torch.bool, device=device)
    for i in range(size, 0, -1):
        steps = rank.new_tensor([min(math.comb(top, i), ranks.stop) for top in range(len(members))])
        top = torch.searchsorted(steps, rank, right=True) - 1
        rank -= steps[top]
        rows.scatter_(1, places[top].unsqueeze(1), True)
    return rows


_remembered = lru_cache(maxsize=32)(_unrank)

"""Counting subsets and streaming them as tensors."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor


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
    n, device = len(members), members.device
    total = math.comb(n, size) if count is None else count
    # The combinatorial number system: rank = sum of comb(member_i, i), largest member first.
    binomials = torch.tensor(
        [[min(math.comb(top, i), total) for top in range(n)] for i in range(size, 0, -1)],
        device=device,
    )
    for start in range(0, total, block):
        rank = torch.arange(start, min(start + block, total), device=device)
        rows = torch.zeros(len(rank), width, dtype=torch.bool, device=device)
        for steps in binomials:
            top = torch.searchsorted(steps, rank, right=True) - 1
            rank -= steps.take(top)
            rows.scatter_(1, members.take(top).unsqueeze(1), True)
        yield rows

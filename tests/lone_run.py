"""Calls under torchrun that differ between the processes. Each logs the checks that it passed."""

import os
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset
from toys import mlp, randn

from captum_suffnec import metrics
from captum_suffnec.runs import workers


class Rows(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def compare(data, model=None, **options):
    return metrics.compare(model or mlp(3), data, {}, batch_size=2, **options)


def checks(rank, x):
    assert len(compare(Rows(x), distributed=True).examples) == 8 and not dist.is_initialized()
    yield 1
    late = torch.cat([x[:6], x[6:].roll(rank, 0)])
    for data in (Rows(x[rank::2]), Rows(late), late):
        with pytest.raises(ValueError, match="data differs between the processes"):
            compare(data, distributed=True)
    yield 2
    with pytest.raises(ValueError, match="model differs between the processes"):
        compare(x, mlp(3, seed=rank), distributed=True)
    yield 3
    if rank == 0:
        with pytest.warns(UserWarning, match="this one does all"):
            assert len(compare(x, size=2).examples) == 8
    yield 4
    assert len(compare(x[: 4 + rank], distributed=False).examples) == 4 + rank
    yield 5
    dist.init_process_group("gloo")
    assert len(compare(x, distributed=True).examples) == 8
    dist.barrier()
    dist.destroy_process_group()
    yield 6


if __name__ == "__main__":
    workers._SECONDS_TO_ARRIVE = 0.5
    own = int(os.environ["RANK"])
    (Path(sys.argv[2]) / f"rank{own}.log").write_text(" ".join(map(str, checks(own, randn(8, 3)))))

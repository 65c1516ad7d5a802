"""A survey for torchrun. Arguments: the run's folder, a log folder, a batch to die on."""

import os
import sys
from pathlib import Path

import torch
from sharded_run import Log
from torch.utils.data import DataLoader
from toys import mlp, randn

from captum_suffnec import SufficientMask, survey


class Watched(SufficientMask):
    on_batch = staticmethod(lambda rows: None)

    def explain(self, inputs, **keywords):
        self.on_batch(inputs)
        return super().explain(inputs, **keywords)


def run(output_dir=None, on_batch=Watched.on_batch):
    method, x = Watched(mlp(6).double(), activation="softmax"), randn(14, 6).double()
    x[:, 0], method.on_batch = torch.arange(14), on_batch
    return survey(method, DataLoader(x, 3), output_dir, size=2)


def assert_same(got, want):
    assert type(got) is type(want)
    for name, value in vars(want).items():
        if isinstance(value, torch.Tensor):
            torch.testing.assert_close(getattr(got, name), value, rtol=0, atol=0, equal_nan=True)
        else:
            assert getattr(got, name) == value


if __name__ == "__main__":
    result = run(sys.argv[1] or None, Log())
    result[:].save(Path(sys.argv[2]) / f"rank{os.environ['RANK']}.npz")

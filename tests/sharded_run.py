"""A comparison for torchrun. Arguments: the run's folder, a log folder, a batch to die on."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch
from captum.attr import GradientShap
from torch.utils.data import DataLoader
from toys import mlp, randn

from captum_suffnec import UnifiedMask, metrics


def run(output_dir=None, on_batch=lambda rows: None):
    model, x = mlp(6).double(), randn(23, 6).double()
    x[:, 0] = torch.arange(23)

    def watched(rows):
        on_batch(rows)
        return rows

    methods = {
        "shap": (GradientShap(model), {"baselines": x[:5]}),
        "ours": UnifiedMask(model),
        "watched": watched,
    }
    return metrics.compare(model, DataLoader(x, 3), methods, size=2, output_dir=output_dir)


class Log:
    """Notes who ran which batch, and kills this process on the fatal one."""

    def __call__(self, rows):
        index = int(rows[0, 0]) // 3
        if str(index) == sys.argv[3]:
            os.kill(os.getpid(), signal.SIGKILL)
        with (Path(sys.argv[2]) / f"rank{os.environ['RANK']}.log").open("a") as log:
            print(index, file=log)


if __name__ == "__main__":
    result = run(sys.argv[1] or None, Log())
    np.savez(Path(sys.argv[2]) / f"rank{os.environ['RANK']}.npz", **result.values)

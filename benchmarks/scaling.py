"""How time and memory follow the batch, the steps and the draws; and one row of a small table."""

from functools import partial

import torch
from common import median_seconds, print_table
from passes import with_peak_memory
from planted import scenes
from small_images import train_convnet
from torch import nn

from captum_suffnec import SufficientMask, UnifiedMask, references, solvers


def one_row():
    rows = []
    for columns in (8, 16, 30):
        layers = [nn.Linear(columns, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)]
        explain = partial(UnifiedMask(nn.Sequential(*layers)).explain, target=0)
        cells = {"columns": columns}
        for name, size in (("ms, size=3", 3), ("ms, no size", None)):
            calls = [partial(explain, x, size=size) for x in torch.randn(9, 1, columns)]
            cells[name] = round(1000 * sorted(median_seconds(*calls, repeats=1))[4])
        rows.append(cells)
    print_table("One row of a small table: the median of nine", rows)


def growth():
    x, labels, _ = scenes(1000, seed=0)
    method = SufficientMask(train_convnet(x, labels, steps=100), activation="softmax")
    donors, x, labels = references.Marginal(x[labels == 0]), x[labels > 0], labels[labels > 0]
    calls = {
        "warm-up": (16, {}),
        "16 images": (16, {}),
        "160 images": (160, {}),
        "16 images, 5x the steps": (16, {"solver": solvers.Gumbel(steps=350)}),
        "16 images, internal_batch_size=4": (16, {"internal_batch_size": 4}),
        "2 images, 16 draws": (2, {"reference": donors, "n_samples": 16}),
        "2 images, 160 draws": (2, {"reference": donors, "n_samples": 160}),
    }
    rows = []
    for name, (n, options) in calls.items():
        options = {"target": labels[:n], "size": 0.1, "internal_batch_size": 16} | options
        _, seconds, megabytes = with_peak_memory(
            partial(method.explain, x[:n], robust=False, **options), x.device
        )
        rows.append({"call": name, "s": seconds, "peak MB": round(megabytes)})
    print_table("64x64 images, internal_batch_size=16", rows[1:])


if __name__ == "__main__":
    torch.manual_seed(0)
    one_row()
    growth()

"""What a survey costs beside its own explain calls: time, memory and disk."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import torch
from common import load_classifier, normalised, print_table, read_photos
from torch.utils.data import DataLoader, Dataset

from captum_suffnec import NecessaryMask, survey


class Timed(NecessaryMask):
    """Adds up the time in ``explain``, so that both clocks see the same load."""

    seconds = 0.0

    def explain(self, *arguments, **keywords):
        start = time.process_time()
        result = super().explain(*arguments, **keywords)
        self.seconds += time.process_time() - start
        return result


class Noise(Dataset):
    """Pictures that are made as they are read."""

    def __init__(self, n):
        self.n = n

    def __len__(self):
        return self.n

    def __getitem__(self, index):
        return torch.randn(3, 128, 128, generator=torch.Generator().manual_seed(index))


def overhead(name, model, x, batch_size):
    with tempfile.TemporaryDirectory() as folder:
        method, start = Timed(model, activation="softmax"), time.process_time()
        survey(method, x, folder, batch_size=batch_size)
        seconds = time.process_time() - start
        stored = sum(file.stat().st_size for file in Path(folder).iterdir())
    return {
        "data": f"{len(x)} {name}",
        "s per example": f"{seconds / len(x):.2g}",
        "time over explain's": seconds / method.seconds,
        "kB per example": f"{stored / len(x) / 1000:.3g}",
        "kB of input": f"{x[0].nbytes / 1000:.3g}",
    }


def peak_memory(n):
    """In MB, for a survey, its table and its page."""
    halves = (torch.arange(128) // 64).expand(128, 128)
    method = NecessaryMask(lambda x: 500 * x.mean((2, 3)), activation="softmax")
    with tempfile.TemporaryDirectory() as folder:
        result = survey(method, DataLoader(Noise(n), 16), feature_mask=halves, robust=False)
        result.to_pandas(), result.to_html(Path(folder) / "survey.html")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def small_networks():
    nn = torch.nn
    torch.manual_seed(0)
    table = nn.Sequential(nn.Linear(14, 64), nn.ReLU(), nn.Linear(64, 2))
    digits = nn.Sequential(nn.Conv2d(1, 8, 5, 2), nn.ReLU(), nn.Flatten(), nn.Linear(1152, 10))
    yield "rows of 14 columns, MLP", table, torch.randn(320, 14), 32
    yield "28x28 pictures, small CNN", digits, torch.randn(64, 1, 28, 28), 32


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of 224x224 CLASSINDEX_name.jpg files")
    parser.add_argument("--count", type=int, default=2)
    arguments = parser.parse_args()
    cases = list(small_networks())
    if arguments.count:
        photos = normalised(read_photos(arguments.photos, arguments.count)[0])
        cases.append(("photos, ResNet-18", load_classifier("microsoft/resnet-18"), photos, 8))
    print_table("Time and disk", [overhead(*case) for case in cases])
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = [{"128x128 pictures": n, "peak MB": pool.apply(peak_memory, [n])} for n in (96, 960)]
    print_table("Memory", rows)

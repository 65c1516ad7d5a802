"""Does each special case of the search for the reference alone (robust=False) still pay?"""

import argparse
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from common import print_table
from images import MASKS
from small_images import cifar10, train_convnet, train_lenet

from captum_suffnec.solvers import cutting
from captum_suffnec.solvers.gradient import area, pyramid


def changed(module, name, **settings):
    return partial(patch.object, module, name, getattr(module, name)._replace(**settings))


RESULT = area.AreaMask.result
WITHOUT = {
    "nothing": nullcontext,
    "the spare set": partial(patch.object, area.AreaMask, "result", lambda self: RESULT(self)[:1]),
    "forced hardening": changed(area, "AREA", proved_by=2.0),
    "the beam among the leaders": partial(patch.object, cutting, "shortlist", lambda game: 0),
    "the second try": changed(area, "AREA", large_share=2.0),
    "the fine grids": changed(pyramid, "GRIDS", fine_cells=0),
}


def sizes(model, x, activation):
    """The geometric mean and the mean of the smallest sets, in pixels."""
    target = model(x).argmax(1)
    results = (
        MASKS[kind](model, activation=activation).explain(x, target=target, robust=False)
        for kind in ("sufficient", "necessary")
    )
    size = torch.cat([result.size for result in results]).float()
    return f"{size[size > 0].log().mean().exp():.1f} / {size.mean():.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path)
    parser.add_argument("--count", type=int, default=24)
    arguments = parser.parse_args()
    training, (x, _) = cifar10(arguments.cifar)
    models = {"LeNet": train_lenet(*training, 1000), "convnet": train_convnet(*training, 200)}
    rows = []
    for name, removed in WITHOUT.items():
        with removed():
            cells = {
                kind: sizes(model, x[: arguments.count], "softmax")
                for kind, model in models.items()
            }
        rows.append({"without": name} | cells)
    print_table("Pixels in the smallest sets: geometric mean / mean", rows)


if __name__ == "__main__":
    main()

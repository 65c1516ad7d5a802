"""Does each special case of the search for the reference alone (robust=False) still pay?"""

import argparse
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from common import load_classifier, normalised, print_table, read_photos
from images import MASKS
from small_images import cifar10, train_convnet, train_lenet

from captum_suffnec.solvers import cutting
from captum_suffnec.solvers.gradient import area, pyramid


def changed(module, name, **settings):
    return partial(patch.object, module, name, getattr(module, name)._replace(**settings))


def first_draft_only(objective, drafts):
    return cutting.settle(objective, drafts[:1])


WITHOUT = {
    "nothing": nullcontext,
    "the spare set": partial(patch.object, area, "settle", first_draft_only),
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


def ablate(models, x, names):
    rows = []
    for name in names:
        with WITHOUT[name]():
            cells = {kind: sizes(model, x, "softmax") for kind, model in models.items()}
        rows.append({"without": name} | cells)
    print_table(f"Pixels in the smallest sets of {len(x)} pictures: geometric mean / mean", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path)
    parser.add_argument("photos", type=Path, help="for the fine grids, which small pictures lack")
    parser.add_argument("--count", type=int, default=24)
    arguments = parser.parse_args()
    training, (x, _) = cifar10(arguments.cifar)
    models = {"LeNet": train_lenet(*training, 1000), "convnet": train_convnet(*training, 200)}
    *small, fine = WITHOUT
    ablate(models, x[: arguments.count], small)
    photos = normalised(read_photos(arguments.photos, arguments.count // 8)[0])
    ablate({"ResNet-18": load_classifier("microsoft/resnet-18")}, photos, ["nothing", fine])


if __name__ == "__main__":
    main()

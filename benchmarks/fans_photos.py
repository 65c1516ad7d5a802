"""FANS on scikit-image's photos with ResNet-18: the sets' pieces and PNS, and a picture."""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from common import load_classifier, normalised, print_table
from PIL import Image, ImageOps
from scipy import ndimage
from skimage import data

from captum_suffnec import FANSAttribution


def draw(axes, pixels, result):
    inside = result.mask[0, 0].numpy()
    axes[0].imshow(pixels * np.where(inside, 1, 0.35)[..., None])
    axes[0].set_title(f"set, PNS {result.pns.item():.2f}")
    axes[1].imshow(result.attributions[0, 0], vmin=0, vmax=1, cmap="magma")
    axes[1].set_title("attributions")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", nargs="+", default=["coffee", "chelsea"])
    parser.add_argument("--size", type=float, default=0.1)
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    method = FANSAttribution(load_classifier("microsoft/resnet-18"), activation="softmax")
    count = len(arguments.photos)
    figure, axes = plt.subplots(1, 2 * count, figsize=(4 * count, 2.3), layout="constrained")
    for name, pair in zip(arguments.photos, axes.reshape(-1, 2), strict=True):
        pixels = np.array(ImageOps.fit(Image.fromarray(getattr(data, name)()), (224, 224))) / 255
        x = normalised(torch.tensor(pixels).permute(2, 0, 1).unsqueeze(0).float())
        start = time.process_time()
        result = method.explain(x, size=arguments.size)
        row = {
            "solver": result.solver[0],
            "prediction": result.prediction.item(),
            "PNS": result.pns.item(),
            "pieces": ndimage.label(result.mask[0, 0], np.ones((3, 3)))[1],
            "robust": result.robust.item(),
            "rows": result.n_evaluations.item(),
            "s": round(time.process_time() - start),
        }
        print_table(name, [row])
        draw(pair, pixels, result)
    if arguments.picture:
        plt.setp(axes, xticks=[], yticks=[])
        figure.savefig(arguments.picture, dpi=80)


if __name__ == "__main__":
    main()

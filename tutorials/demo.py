"""Explain a photo with a pretrained ResNet-18, beside Grad-CAM."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import skimage.data
import torch
from captum.attr import LayerAttribution, LayerGradCam
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, solvers, visualization

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MASKS = {"sufficient": SufficientMask, "necessary": NecessaryMask, "unified": UnifiedMask}


def load_model(name):
    try:
        return AutoModelForImageClassification.from_pretrained(name).eval()
    except (OSError, ValueError) as error:
        raise SystemExit(
            f"Could not download or load the model {name}. Check that huggingface.co can be "
            f"reached, or pass --model with a local folder.\nCause: {str(error).splitlines()[0]}"
        ) from None


def check_photo(photo):
    """Refuse what a conversion to RGB would turn into another picture."""
    if photo.mode.startswith(("I", "F")):
        raise SystemExit(
            f"--photo has 16-bit, 32-bit or float pixels (mode {photo.mode}): save it with 8 bits."
        )
    if photo.has_transparency_data and np.array(photo.convert("RGBA"))[..., 3].min() < 255:
        raise SystemExit("--photo has transparent pixels: save it on a background.")


def load_photo(path):
    """Return a normalised (1, 3, 224, 224) centre crop."""
    try:
        photo = Image.open(path) if path else Image.fromarray(skimage.data.coffee())
        check_photo(photo)
        photo = ImageOps.fit(ImageOps.exif_transpose(photo).convert("RGB"), (224, 224))
    except OSError as error:
        raise SystemExit(f"Could not read --photo as an image: {error}") from None
    pixels = (torch.tensor(np.array(photo)) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
    return pixels.permute(2, 0, 1).unsqueeze(0)


@dataclass
class AlongRanking(solvers.Solver):
    """The fewest top pixels of a heat map that pass the same test as our sets."""

    scores: torch.Tensor

    def solve(self, objective, advance):
        ranks = self.scores.flatten(1).argsort(descending=True).argsort()
        for size in np.geomspace(0.02, 1, 40) * ranks.shape[1]:
            if objective.passes((ranks < size).unsqueeze(1)):
                break
        return solvers.Solution.from_sets(objective, ranks < size, -ranks.float())


def grad_cam(model, x, target):
    """The map of the last stage, or None for a model with no convolutional stages."""
    stages = [module for module in model.modules() if type(module).__name__.endswith("Stage")]
    if not stages:
        return None
    method = LayerGradCam(lambda rows: model(rows).logits.softmax(1), stages[-1])
    coarse = method.attribute(x, target, relu_attributions=True).detach()
    return LayerAttribution.interpolate(coarse, x.shape[2:], "bilinear")


def print_results(results):
    print(f"\n{'set':22}{'pixels':>8}{'kept':>8}{'removed':>9}{'robust':>8}")
    for name, result in results.items():
        if result.status == ["trivial"]:
            print(f"{name:22}none: a blank image gets the same prediction")
            continue
        kept, removed = result.kept_prediction.item(), result.removed_prediction.item()
        robust = "yes" if result.robust else "no"
        print(f"{name:22}{result.fraction.item():8.2%}{kept:8.2f}{removed:9.2f}{robust:>8}")
    print("\nKept and removed: the label's probability with only the set, and without it.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photo", type=Path, help="default: scikit-image's cup of coffee")
    parser.add_argument("--model", default="microsoft/resnet-18")
    parser.add_argument("--output", type=Path, default=Path("demo.png"))
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, model = load_photo(arguments.photo).to(device), load_model(arguments.model).to(device)
    probability, target = (value.item() for value in model(x).logits.softmax(1).max(1))
    print(f"Prediction: {model.config.id2label[target]} ({probability:.2f})", flush=True)

    results, heat_map = {}, grad_cam(model, x, target)
    for name, mask in MASKS.items():
        method = mask(model, activation="softmax")
        results[name] = method.explain(x, target=target, show_progress=True)
        if heat_map is not None and mask is not UnifiedMask:
            peer = AlongRanking(heat_map)
            results[f"Grad-CAM, {name}"] = method.explain(x, target=target, solver=peer)

    print_results(results)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    visualization.plot_image(results, x, mean=MEAN, std=STD).savefig(arguments.output)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()

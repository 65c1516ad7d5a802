"""Explain a photo with a pretrained ResNet-18, beside Grad-CAM."""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import skimage.data
import torch
from captum.attr import LayerAttribution, LayerGradCam
from transformers import AutoImageProcessor, AutoModelForImageClassification

from captum_suffnec import image, solvers, visualization

ALPHAS = {"sufficient": 1, "necessary": 0, "unified": 0.5}


def load_model(name):
    """Return the model and its processor."""
    try:
        model = AutoModelForImageClassification.from_pretrained(name)
        return model, AutoImageProcessor.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise SystemExit(
            f"Could not download or load the model {name}. Check that huggingface.co can be "
            f"reached, or pass --model with a local folder.\nCause: {str(error).splitlines()[0]}"
        ) from None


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


def explain_all(model, processor, photo, target):
    results = {}
    for name, alpha in ALPHAS.items():
        explain = partial(image.explain, model, processor, photo, alpha=alpha, target=target)
        ours = results[name] = explain(show_progress=True)
        heat_map = None if name == "unified" else grad_cam(model, ours.pixel_values, ours.target)
        if heat_map is not None:
            results[f"Grad-CAM, {name}"] = explain(solver=AlongRanking(heat_map))
    return results


def print_results(results):
    first = next(iter(results.values()))
    print(f"\nLabel: {first.labels[0]} ({first.prediction.item():.2f})")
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
    parser.add_argument("--target", help="a class name; default: the predicted one")
    parser.add_argument("--model", default="microsoft/resnet-18")
    parser.add_argument("--output", type=Path, default=Path("demo.png"))
    arguments = parser.parse_args()
    model, processor = load_model(arguments.model)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    photo = arguments.photo or skimage.data.coffee()
    try:
        results = explain_all(model, processor, photo, arguments.target)
    except (FileNotFoundError, ValueError) as error:
        raise SystemExit(f"Could not explain the photo: {error}") from None

    print_results(results)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    visualization.plot_image(results).savefig(arguments.output)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()

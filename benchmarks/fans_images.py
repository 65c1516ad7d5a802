"""The FANS poster's table, with the top set's PNS and pieces added."""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import quantus
import small_images
import torch
from captum import attr
from captum.metrics import infidelity, sensitivity_max
from common import print_table
from quantus.functions.perturb_func import baseline_replacement_by_mask
from scipy import ndimage
from torch import nn

from captum_suffnec import FANSAttribution


def methods(model, shape):
    """Functions of (inputs, target). All explain the probability, from the baseline 0."""
    probability = nn.Sequential(model, nn.Softmax(1))
    side = shape[-1]
    pixels = torch.arange(side * side).view(1, 1, side, side)
    patches = pixels // side // 4 * (side // 4) + pixels % side // 4

    def lime(inputs, target):
        explain = partial(
            attr.Lime(probability).attribute,
            feature_mask=patches,
            n_samples=300,
            perturbations_per_eval=300,
        )
        rows = (inputs[0] if isinstance(inputs, tuple) else inputs).split(1)
        scores = torch.cat([explain(row, target=t) for row, t in zip(rows, target, strict=True)])
        return (scores,) if isinstance(inputs, tuple) else scores

    def positive_ig(inputs, target):
        (scores,) = ig(inputs if isinstance(inputs, tuple) else (inputs,), target=target)
        return (scores.relu(),) if isinstance(inputs, tuple) else scores.relu()

    ig = partial(attr.IntegratedGradients(probability).attribute, internal_batch_size=1000)
    fans = FANSAttribution(model, activation="softmax").attribute
    zero = torch.zeros(1, *shape)
    return {
        "Saliency": attr.Saliency(probability).attribute,
        "IG": ig,
        "IG, positive part": positive_ig,
        "DeepLift": attr.DeepLift(probability).attribute,
        "GradientShap": partial(
            attr.GradientShap(probability).attribute, baselines=zero, n_samples=20
        ),
        "LIME": lime,
        "Occlusion": partial(
            attr.Occlusion(probability).attribute,
            sliding_window_shapes=(shape[0], 4, 4),
            strides=(shape[0], 2, 2),
        ),
        "FeatureAblation": partial(
            attr.FeatureAblation(probability).attribute, feature_mask=pixels
        ),
        "FANS": fans,
        "FANS, robust=False": partial(fans, robust=False),
    }


def perturb(x):
    noise = 0.1 * torch.randn_like(x)
    return noise, x - noise


def all_channels(arr, mask, perturb_baseline, **_):
    """IROF's own perturbation, which in Quantus 0.6 refuses its one-channel mask for colour."""
    return baseline_replacement_by_mask(arr, np.broadcast_to(mask, arr.shape), perturb_baseline)


def evaluate(model, x, target, name, method):
    torch.manual_seed(0)
    np.random.seed(0)
    start = time.process_time()
    scores = method(x, target=target).detach()
    seconds = time.process_time() - start
    arrays = {"x_batch": x.numpy(), "y_batch": target.numpy(), "device": "cpu", "model": model}
    arrays["a_batch"] = scores.mean(1, keepdim=True).numpy()
    per_pixel = scores.mean(1, keepdim=True)
    ranks = per_pixel.flatten(1).argsort(1, descending=True).argsort(1).view_as(per_pixel)
    top = scores > 0.5 if name.startswith("FANS") else ranks < 0.1 * ranks[0].numel()
    test = FANSAttribution(model, activation="softmax").score(x, top, target=target, seed=1)
    probability = nn.Sequential(model, nn.Softmax(1))
    unfaithful = infidelity(
        probability, perturb, x, scores, target=target, n_perturb_samples=50, normalize=True
    )
    irof = quantus.IROF(perturb_func=all_channels, disable_warnings=True, return_aggregate=False)(
        **arrays
    )
    return {
        "infidelity x 1000": 1000 * unfaithful.nanmean().item(),
        "IROF": float(np.mean(irof)),
        "sparseness": float(np.mean(quantus.Sparseness(disable_warnings=True)(**arrays))),
        "max-sensitivity": sensitivity_max(method, x, target=target, max_examples_per_batch=len(x))
        .mean()
        .item(),
        "PNS": test.pns.mean().item(),
        "PNS at noise": test.pns_at_noise.mean().item(),
        "pieces": int(np.median([ndimage.label(one[0], np.ones((3, 3)))[1] for one in top])),
        "ms per image": round(1000 * seconds / len(x)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fashion_mnist", help="a folder with the four idx.gz files")
    parser.add_argument("cifar10", help="a zip of SPLIT/CLASS/N.jpg files")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--only", choices=["Fashion-MNIST", "MNIST", "CIFAR-10"])
    parser.add_argument("--methods", nargs="+", help="some of the table's rows")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the trained models")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    datasets = {
        "Fashion-MNIST": partial(small_images.fashion_mnist, arguments.fashion_mnist),
        "MNIST": small_images.mnist,
        "CIFAR-10": partial(small_images.cifar10, arguments.cifar10),
    }
    for name in [arguments.only] if arguments.only else datasets:
        train, (x, y) = datasets[name]()
        cache = arguments.cache and arguments.cache / f"{name}.pt"
        model = small_images.train_lenet(*train, cache=cache).requires_grad_(False)
        predicted = model(x).argmax(1)
        accuracy = (predicted == y).float().mean()
        x, target = x[: arguments.count], predicted[: arguments.count]
        known = methods(model, x.shape[1:])
        rows = [
            {"method": one} | evaluate(model, x, target, one, known[one])
            for one in arguments.methods or known
        ]
        print_table(f"{name}, {len(x)} test images, accuracy {accuracy:.1%}", rows)


if __name__ == "__main__":
    main()

"""The FANS poster's table, with our gaps and PNS added, and the time of a batch."""

import argparse
import warnings
from functools import partial

import numpy as np
import quantus
import small_images
import torch
from captum import attr
from captum.metrics import infidelity, sensitivity_max
from common import median_seconds, print_table
from quantus.functions.perturb_func import baseline_replacement_by_mask
from torch import nn

from captum_suffnec import FANSAttribution, metrics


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

    zero = torch.zeros(1, *shape)
    return {
        "Saliency": attr.Saliency(probability).attribute,
        "IG": partial(attr.IntegratedGradients(probability).attribute, internal_batch_size=1000),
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
        "FANS": partial(FANSAttribution(model, activation="softmax").attribute, robust=False),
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
    scores = method(x, target=target).detach()
    arrays = {"x_batch": x.numpy(), "y_batch": target.numpy(), "device": "cpu", "model": model}
    arrays["a_batch"] = scores.mean(1, keepdim=True).numpy()
    options = {"target": target, "activation": "softmax"}
    per_pixel = scores.mean(1, keepdim=True)
    ranks = per_pixel.flatten(1).argsort(1, descending=True).argsort(1).view_as(per_pixel)
    top = scores > 0.5 if name == "FANS" else ranks < 0.1 * ranks[0].numel()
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
        "sufficiency gap": metrics.sufficiency_gap(model, x, top, **options).mean().item(),
        "necessity gap": metrics.necessity_gap(model, x, top, **options).mean().item(),
        "PNS": test.pns.mean().item(),
        "PNS at noise": test.pns_at_noise.mean().item(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fashion_mnist", help="a folder with the four idx.gz files")
    parser.add_argument("cifar10", help="a zip of SPLIT/CLASS/N.jpg files")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--only", choices=["Fashion-MNIST", "MNIST", "CIFAR-10"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    datasets = {
        "Fashion-MNIST": small_images.fashion_mnist(arguments.fashion_mnist),
        "MNIST": small_images.mnist(),
        "CIFAR-10": small_images.cifar10(arguments.cifar10),
    }
    for name, (train, (x, y)) in datasets.items():
        if arguments.only not in (None, name):
            continue
        model = small_images.train_lenet(*train)
        predicted = model(x).argmax(1)
        accuracy = (predicted == y).float().mean()
        x, target = x[: arguments.count], predicted[: arguments.count]
        all_methods = methods(model, x.shape[1:])
        batch = partial(all_methods["FANS"], x[:50], target=target[:50])
        (seconds,) = median_seconds(batch, repeats=5)
        rows = [
            {"method": n} | evaluate(model, x, target, n, one) for n, one in all_methods.items()
        ]
        print_table(f"{name}, {len(x)} test images, accuracy {accuracy:.1%}", rows)
        print(f"FANS, batch of 50: {1000 * seconds / 50:.1f} ms per image")


if __name__ == "__main__":
    main()

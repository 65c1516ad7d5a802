"""The amortized explainer on test images, beside Captum and the per-example solver."""

import argparse
import time
from functools import partial
from itertools import product
from pathlib import Path

import torch
from captum import attr
from common import median_seconds, print_table, timed
from small_images import cifar10, fashion_mnist, train_convnet, train_lenet

from captum_suffnec import AmortizedMask, UnifiedMask, metrics

CHECKED = {"robust unified gap": "robust_unified_gap", "robust sets": "robust"}


def captum_scores(model, x, target):
    probabilities = torch.nn.Sequential(model, torch.nn.Softmax(1))
    pixels = torch.arange(x[0, 0].numel(), device=x.device).view(1, 1, *x.shape[2:])
    channels = x.shape[1]

    def grad_cam(rows, target):
        coarse = attr.LayerGradCam(probabilities, model[-4]).attribute(rows, target)
        return attr.LayerAttribution.interpolate(coarse, rows.shape[2:], "bilinear")

    methods = {
        "IntegratedGradients": attr.IntegratedGradients(probabilities).attribute,
        "GradientShap": lambda rows, target: attr.GradientShap(probabilities).attribute(
            rows, 0 * rows, n_samples=50, stdevs=0.1, target=target
        ),
        "DeepLift": attr.DeepLift(probabilities).attribute,
        "LayerGradCam": grad_cam,
        "Occlusion": partial(
            attr.Occlusion(probabilities).attribute,
            sliding_window_shapes=(channels, 4, 4),
            strides=(channels, 2, 2),
            perturbations_per_eval=16,
        ),
        "FeatureAblation": partial(
            attr.FeatureAblation(probabilities).attribute,
            feature_mask=pixels,
            perturbations_per_eval=16,
        ),
    }
    pairs = list(zip(x.clone().requires_grad_().split(4), target.split(4), strict=True))
    return {
        name: torch.cat([method(rows, target=own).detach() for rows, own in pairs])
        for name, method in methods.items()
    }


def of_other_classes(x, labels, target):
    """For each image, the next one whose label is neither its own nor its target."""
    order = torch.arange(len(x), device=x.device)
    distance = (order - order.unsqueeze(1)) % len(x)
    barred = (labels == labels.unsqueeze(1)) | (labels == target.unsqueeze(1))
    return x[distance.masked_fill(barred, len(x)).argmin(1)]


def score(model, x, target, others, attributions):
    options = {"target": target, "activation": "softmax"}
    audit = metrics.audit(model, x, attributions, other_inputs=others, size=0.1, **options)
    sides = audit.sufficiency["set"].mean().item(), audit.necessity["set"].mean().item()
    values = attributions.float().mean(1, keepdim=True)
    top = values >= values.flatten(1).quantile(0.9, 1).view(-1, 1, 1, 1)
    with torch.no_grad():
        sets = attributions if attributions.dtype == torch.bool else top
        leak = model(others * sets).softmax(1).gather(1, target.unsqueeze(1))
    return {
        "sufficiency gap": sides[0],
        "necessity gap": sides[1],
        "unified gap": sum(sides) / 2,
        "target's probability on other classes": leak.mean().item(),
    }


def fitted(model, images, path, robust):
    """Train, unless an earlier run left its network."""
    if path and path.exists():
        return AmortizedMask.load(path, model)
    explainer = AmortizedMask(model, activation="softmax")
    _, seconds = timed(explainer.fit, images, robust=robust, show_progress=False)
    print(f"fit: {seconds / 60:.1f} minutes")
    if path:
        explainer.save(path)
    return explainer


def run(name, splits, arguments):
    (images, labels), (x, truth) = splits
    model = train_convnet(images, labels).to(arguments.device)
    x, truth = (part[: arguments.count].to(arguments.device) for part in (x, truth))
    target = model(x).argmax(1)
    robust = not arguments.plain
    path = arguments.networks and arguments.networks / f"{name}{'-robust' * robust}.npz"
    explainer = fitted(model, images, path, robust)
    ours = {
        "UnifiedMask": UnifiedMask(model, activation="softmax").explain,
        "AmortizedMask": explainer.explain,
        "AmortizedMask, refine=10": partial(explainer.explain, refine=10),
    }
    question = {"target": target, "size": 0.1, "robust": robust}
    ours = {key: partial(explain, x, **question) for key, explain in ours.items()}
    seconds = dict(zip(ours, median_seconds(*ours.values(), repeats=1), strict=True))
    found = captum_scores(model, x, target) | {key: call().mask for key, call in ours.items()}
    others = of_other_classes(x, truth, target)
    rows = [
        {"method": key}
        | score(model, x, target, others, attributions)
        | {"ms per image": 1000 * seconds[key] / len(x) if key in seconds else ""}
        for key, attributions in found.items()
    ]
    print_table(f"{name}, accuracy {(target == truth).float().mean():.1%}", rows)
    print(f"one pass is {seconds['UnifiedMask'] / seconds['AmortizedMask']:.0f}x faster")


def ablate(name, splits, arguments):
    """Short fits for a LeNet, with and without the checks and the leak penalty."""
    (images, labels), (x, truth) = splits
    model = train_lenet(images, labels).to(arguments.device)
    x, truth = (part[: arguments.count].to(arguments.device) for part in (x, truth))
    target, rows = model(x).argmax(1), []
    others = of_other_classes(x, truth, target)
    for robust, leak_penalty in product((False, True), (1, 0)):
        options = {"robust": robust, "leak_penalty": leak_penalty}
        explainer, start = AmortizedMask(model, activation="softmax"), time.process_time()
        explainer.fit(images, steps=arguments.ablate, show_progress=False, **options)
        cost = {"CPU ms per step": 1000 * (time.process_time() - start) / arguments.ablate}
        mask = explainer.explain(x, target=target, size=0.1, robust=False).mask
        compared = metrics.compare(model, x, {"sets": mask}, size=0.1, activation="softmax")
        checked = {label: compared.estimate("sets", one).mean for label, one in CHECKED.items()}
        rows.append(options | score(model, x, target, others, mask) | checked | cost)
    print_table(f"{name}, accuracy {(target == truth).float().mean():.1%}", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", help="the folder of Fashion-MNIST's idx.gz files")
    parser.add_argument("--cifar", help="a zip of SPLIT/CLASS/N.jpg files")
    parser.add_argument("--networks", type=Path, help="a folder that keeps the fitted networks")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--plain", action="store_true", help="fit and explain with robust=False")
    parser.add_argument("--ablate", type=int, metavar="STEPS", help=ablate.__doc__)
    arguments = parser.parse_args()
    measure = ablate if arguments.ablate else run
    if arguments.cifar:
        measure("CIFAR-10", cifar10(arguments.cifar), arguments)
    if arguments.fashion:
        measure("Fashion-MNIST", fashion_mnist(arguments.fashion), arguments)

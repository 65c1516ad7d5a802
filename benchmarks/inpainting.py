"""Sets under diffusion in-painting on CIFAR-10: their gaps, a figure, and the sampler's quality."""

import argparse
import io
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from captum.attr import IntegratedGradients
from common import print_table, timed
from diffusers import DDPMPipeline
from PIL import Image
from small_images import cifar10, train_convnet

from captum_suffnec import NecessaryMask, SufficientMask, metrics, references, visualization

PIPELINE = "google/ddpm-cifar10-32"
SIZE = 0.1
MASKS = {"sufficient": SufficientMask, "necessary": NecessaryMask}


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar_zip", type=Path, help="a zip of SPLIT/CLASS/N.jpg files")
    parser.add_argument("--count", type=int, default=12, help="test images")
    parser.add_argument("--draws", type=int, default=8, help="samples per set and side")
    parser.add_argument("--figure", type=Path, default=Path("inpainting.jpg"))
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float32"])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args()


def classifier_and_images(arguments):
    """The model, and the first test images that it gets right with a probability over 0.8."""
    train, (x, y) = cifar10(arguments.cifar_zip)
    model = train_convnet(*train).requires_grad_(False)
    confidence, predicted = torch.cat([model(part) for part in x.split(500)]).softmax(1).max(1)
    print(f"Test accuracy {(predicted == y).float().mean():.3f}")
    chosen = ((predicted == y) & (confidence > 0.8)).nonzero()[: arguments.count, 0]
    return [one.to(arguments.device) for one in (model, x[chosen], y[chosen])]


def find_sets(model, x, y):
    """Each method's scores, under the fixed baseline: mid-grey."""
    scores = {
        name: mask(model, activation="softmax").attribute(x, target=y, size=SIZE, robust=False)
        for name, mask in MASKS.items()
    }
    scores["IG"] = IntegratedGradients(model).attribute(x, target=y, internal_batch_size=256)
    scores["random"] = torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).to(x)
    return scores


def gap_rows(model, x, y, scores, sampled):
    gaps = {"sufficiency": metrics.sufficiency_gap, "necessity": metrics.necessity_gap}
    for name, attributions in scores.items():
        row = {"set": name}
        for removal, options in (("grey", {}), ("in-painted", sampled)):
            for side, gap in gaps.items():
                values = gap(
                    model, x, attributions, target=y, size=SIZE, activation="softmax", **options
                )
                error = values.std() / len(values) ** 0.5
                row[f"{side}, {removal}"] = f"{values.mean():.2f} ± {error:.2f}"
        yield row


def search_regions(model, x, y, reference):
    """The first image's best 2 of 9 regions, searched under in-painting itself."""
    band = torch.arange(32, device=x.device) * 3 // 32
    options = {"target": y[:1], "feature_mask": 3 * band[:, None] + band, "size": 2}
    for name, mask in MASKS.items():
        explain = mask(model, activation="softmax").explain
        result, seconds = timed(explain, x[:1], reference=reference, robust=False, **options)
        print(f"\nThe {name} 2 of 9 regions, in {seconds:.0f} s\n\n{result}", flush=True)
        yield name, result.mask


def save_figure(model, x, y, scores, regions, reference, path):
    """Sufficient sets on the left and necessary ones on the right: of regions, then of pixels."""

    def panel(title, i, attributions):
        options = {"target": y[[i]], "size": SIZE, "activation": "softmax", "reference": reference}
        figure = visualization.plot_samples(
            model, x[[i]], attributions[[i]], mean=0.5, std=0.5, **options
        )
        figure.suptitle(title, fontweight="bold")
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=62)
        plt.close(figure)
        return np.asarray(Image.open(buffer).convert("RGB"))

    rows = [[panel(f"{name} regions, found by in-painting", 0, regions[name]) for name in MASKS]]
    for i in range(min(3, len(x))):
        rows.append([panel(f"{name} pixels, found on grey", i, scores[name]) for name in MASKS])
    Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(path, optimize=True)


def pasting_sampler(reference, x, keep, generator):
    """The usual method (DDNM), at the same cost: paste the kept pixels into each estimate."""
    denoiser = reference.denoiser
    timesteps = torch.linspace(len(denoiser.sigmas) - 1, 0, reference.steps + 1).long()[:-1]
    clean, noisy, before = torch.zeros_like(x), torch.zeros_like(x), torch.inf
    for t in timesteps.tolist():
        sigma = float(denoiser.sigmas[t])
        noise = torch.randn(x.shape, generator=generator).to(x)
        carried = (sigma / before) ** 2  # the ancestral step of DDPM
        noisy = clean.lerp(noisy, carried) + sigma * (1 - carried) ** 0.5 * noise
        clean, before = x.where(keep, denoiser(noisy, t).clamp(-1, 1)), sigma
    return clean


def quality_rows(reference, x):
    """Two samples per image against the pixels that were held out."""
    generator = torch.Generator().manual_seed(0)
    centre = torch.zeros_like(x, dtype=torch.bool)
    centre[..., 8:24, 8:24] = True
    dots = (torch.rand(len(x), 1, 32, 32, generator=generator) < 0.1).to(centre).expand_as(x)
    for name, keep in {"all but the centre": ~centre, "the centre": centre, "10%": dots}.items():
        seeds = reference.draw(2 * len(x), generator).view(-1, 2)
        ours = [reference.fill(x[[i]], keep[[i]], own) for i, own in enumerate(seeds)]
        pasted = [pasting_sampler(reference, x, keep, generator) for _ in range(2)]
        for method, pair in (("Inpainting", torch.cat(ours).unbind(1)), ("pasting", pasted)):
            error = sum((one - x)[~keep].abs().mean() for one in pair).item() / 2
            spread = (pair[0] - pair[1])[~keep].abs().mean().item()
            numbers = {"error": error, "spread": spread, "CRPS": error - spread / 2}
            yield {"kept": name, "sampler": method, **numbers}


def main():
    arguments = read_arguments()
    model, x, y = classifier_and_images(arguments)
    pipeline = DDPMPipeline.from_pretrained(PIPELINE, dtype=getattr(torch, arguments.dtype))
    pipeline.unet.to(arguments.device, memory_format=torch.channels_last).requires_grad_(False)
    reference = references.Inpainting(pipeline, value_range=(-1, 1))
    print(f"{arguments.device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    scores = find_sets(model, x, y)
    sampled = {"reference": reference, "n_samples": arguments.draws}
    rows, seconds = timed(list, gap_rows(model, x, y, scores, sampled))
    print_table(f"Mean gaps of {len(x)} images ± standard error, in {seconds:.0f} s", rows)
    print_table("Held-out pixels", list(quality_rows(reference, x[:8])))
    regions = dict(search_regions(model, x, y, reference))
    save_figure(model, x, y, scores, regions, reference, arguments.figure)


if __name__ == "__main__":
    main()

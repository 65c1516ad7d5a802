"""Explain a photo with a pretrained ResNet-18, beside IntegratedGradients."""

import argparse
from pathlib import Path

import numpy as np
import skimage.data
import torch
from captum.attr import IntegratedGradients
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, metrics, visualization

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


def print_comparison(model, x, target, results):
    ig = IntegratedGradients(lambda rows: model(rows).logits.softmax(1))
    scores = ig.attribute(x, target=target, internal_batch_size=10)
    print(f"\n{'':22}{'sufficiency gap':18}necessity gap")
    print(f"{'set':12}{'size':10}" + f"{'ours':8}{'IG':10}" * 2)
    for name, result in results.items():
        if result.status == ["trivial"]:
            print(f"{name:12}none: a blank image gets the same prediction")
            continue
        options = {"target": target, "size": int(result.size), "activation": "softmax"}
        gaps = (
            (result.sufficiency_gap, metrics.sufficiency_gap(model, x, scores, **options)),
            (result.necessity_gap, metrics.necessity_gap(model, x, scores, **options)),
        )
        cells = "".join(f"{ours.item():<8.3f}{theirs.item():<10.3f}" for ours, theirs in gaps)
        print(f"{name:12}{result.fraction.item():<10.1%}{cells}")
    print("\nLower is better. IG is IntegratedGradients' top pixels at the same size.")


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

    results = {
        name: mask(model, activation="softmax").explain(x, target=target, show_progress=True)
        for name, mask in MASKS.items()
    }

    print_comparison(model, x, target, results)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    visualization.plot_image(results, x, mean=MEAN, std=STD).savefig(arguments.output)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()

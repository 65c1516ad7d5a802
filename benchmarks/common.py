"""What the benchmarks share: clocks, tables and models."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
TEXT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def timed(function, *args, **kwargs):
    """Return the result and the seconds that it took."""
    synchronize = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    synchronize()
    start = time.perf_counter()
    result = function(*args, **kwargs)
    synchronize()
    return result, time.perf_counter() - start


def median_seconds(*functions, repeats):
    """Time warm calls in turns, so that a change in the machine's load hits all alike."""
    rounds = [[timed(function)[1] for function in functions] for _ in range(repeats + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def print_table(title, rows):
    """Print dicts with equal keys as a Markdown table."""
    print(f"\n{title}\n\n| " + " | ".join(rows[0]) + " |\n|" + "---|" * len(rows[0]))
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row.values())
        print("| " + " | ".join(cells) + " |", flush=True)


def photo_arguments(description, count):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photos", type=Path, help="a folder of 224x224 CLASSINDEX_name.jpg files")
    parser.add_argument("--model", default="microsoft/resnet-18")
    parser.add_argument("--count", type=int, default=count)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser


class Logits(torch.nn.Module):
    """A Hugging Face classifier that returns a plain tensor, as the peers need."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network(x).logits


def load_classifier(name):
    from transformers import AutoModelForImageClassification

    return Logits(AutoModelForImageClassification.from_pretrained(name)).eval()


def read_photos(folder, count=None):
    """Return ``(B, 3, H, W)`` pixels in [0, 1], and the labels."""
    paths = sorted(folder.glob("*.jpg"))[:count]
    if not paths:
        raise SystemExit(f"There are no .jpg files in {folder}.")
    pixels = torch.tensor(np.stack([Image.open(path).convert("RGB") for path in paths])) / 255
    labels = torch.tensor([int(path.name.split("_")[0]) for path in paths])
    return pixels.permute(0, 3, 1, 2).contiguous(), labels


def normalised(pixels):
    mean, std = torch.tensor(IMAGENET).view(2, 3, 1, 1)
    return (pixels - mean) / std


def load_photos(arguments):
    """Return the model, the normalised photos and their labels."""
    pixels, labels = read_photos(arguments.photos, arguments.count)
    model, x = load_classifier(arguments.model), normalised(pixels)
    device = arguments.device
    name = torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} cores"
    print(f"{arguments.model}, {len(x)} photos, {name}, torch {torch.__version__}")
    return model.to(device), x.to(device), labels.to(device)


def load_tweets(path):
    """Return DistilBERT, its tokenizer and each tweet's ``(1, tokens)`` ids."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TEXT_MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(TEXT_MODEL).eval()
    texts = [line.split("\t")[1] for line in path.read_text("utf-8").splitlines()[1:]]
    return model, tokenizer, [tokenizer(one, return_tensors="pt").input_ids for one in texts]

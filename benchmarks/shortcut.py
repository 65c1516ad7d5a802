"""Does a survey find a planted shortcut? A pretrained backbone, with a head trained on CIFAR-10
pictures in which every cat carries a small mark, beside the same head trained without marks.
"""

import argparse
import zipfile
from pathlib import Path

import numpy as np
import torch
from captum.attr import LayerAttribution, LayerGradCam
from common import load_classifier, normalised, print_table
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import TensorDataset

from captum_suffnec import NecessaryMask, metrics, survey

CLASSES, MARKED, SIDE = ["bird", "cat", "deer", "dog"], 1, 96
_cells = torch.arange(SIDE) // 4
PAINTS = {
    "chequer": normalised(((_cells[:, None] + _cells) % 2).float().expand(1, 3, -1, -1)),
    "grey": torch.zeros(1, 3, 1, 1),  # the default baseline itself
    "mid-grey": normalised(torch.full((1, 3, 1, 1), 0.5)),
}


def read(archive, split, counts, skip=0):
    """Return so many normalised pictures of each class, and their labels."""
    pictures, names = [], sorted(archive.namelist())
    for name, count in zip(CLASSES, counts, strict=True):
        for file in [one for one in names if f"{split}/{name}/" in one and "." in one][skip:][
            :count
        ]:
            pictures.append(Image.open(archive.open(file)).convert("RGB").resize((SIDE, SIDE)))
    x = normalised(torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2) / 255).contiguous()
    return x, torch.arange(len(CLASSES)).repeat_interleave(torch.tensor(counts))


def places(n, side, seed):
    """``(n, 1, H, W)``: a square anywhere in each picture."""
    corners = torch.randint(SIDE - side, (2, n, 1), generator=torch.Generator().manual_seed(seed))
    rows, columns = (torch.arange(SIDE) >= corners) & (torch.arange(SIDE) < corners + side)
    return (rows.unsqueeze(2) & columns.unsqueeze(1)).unsqueeze(1)


def load_backbone(stages):
    """ResNet-18 as it is, or its first stages under a global maximum."""
    resnet = load_classifier("microsoft/resnet-18").network.resnet.requires_grad_(False)
    pool = nn.AdaptiveAvgPool2d(1) if stages == 4 else nn.AdaptiveMaxPool2d(1)
    return nn.Sequential(resnet.embedder, *resnet.encoder.stages[:stages], pool, nn.Flatten())


def features(backbone, x):
    return torch.cat([backbone(part) for part in x.split(32)])


def with_head(backbone, rows, labels):
    mean, std = rows.mean(0), rows.std(0) + 1e-3
    fitted = LogisticRegression(C=0.04, max_iter=500).fit((rows - mean) / std, labels)
    head = nn.Linear(rows.shape[1], len(CLASSES)).requires_grad_(False)
    head.weight.copy_(torch.tensor(fitted.coef_) / std)
    head.bias.copy_(torch.tensor(fitted.intercept_) - head.weight @ mean)
    return nn.Sequential(*backbone, head).eval()


def grad_cam(model, x, labels):
    method = LayerGradCam(model, model[-4])
    coarse = method.attribute(x.clone().requires_grad_(), labels, relu_attributions=True).detach()
    return LayerAttribution.interpolate(coarse, x.shape[2:], "bilinear")


def on_the_mark(shares):
    shares = shares.nan_to_num()
    return {
        "sets mostly on it": f"{(shares > 0.5).sum()} of {len(shares)}",
        "mean share on it": f"{shares.mean():.0%}",
    }


def judge(name, model, x, labels, near, area, output):
    """One row for the survey, and one for Grad-CAM."""
    marked = labels == MARKED
    method = NecessaryMask(model, activation="softmax")
    folder = output and output / name.replace(", ", "-").replace(" ", "-")
    result = survey(method, TensorDataset(x, labels), folder, batch_size=8, class_names=CLASSES)
    frame = result.to_pandas()
    print(f"\n{name}\n{result}", flush=True)
    if folder:
        result.to_html(folder.with_suffix(".html"), near)

    def row(method, fractions, scores, shares):
        cats, others = (f"{fractions[own].nanmedian():.1%}" for own in (marked, ~marked))
        auroc = max(roc_auc_score(marked, score.nan_to_num()) for score in scores)
        cells = {"head": name, "method": method, "cats' set": cats, "others' set": others}
        return cells | {"AUROC": auroc} | on_the_mark(shares[marked])

    fractions = torch.tensor(frame.fraction.where(frame.fraction > 0).to_numpy())
    ours = row(
        "survey", fractions, [-torch.tensor(frame["rank"].to_numpy())], result.share_in(near)
    )
    heat = grad_cam(model, x, labels)
    question = {"target": labels, "activation": "softmax", "alpha": 0, "robust": True}
    cut = metrics.smallest_size(model, x, heat, **question) / SIDE**2
    # The map is judged by its hottest pixels, as many as the mark has, and ranks by its best score.
    top = heat.flatten(1).topk(area, 1)
    focus = top.values.sum(1) / heat.flatten(1).sum(1)
    shares = near.flatten(1).gather(1, top.indices).float().mean(1)
    return [
        ours,
        row("Grad-CAM", cut.where(cut > 0, torch.nan), [-cut, focus, top.values[:, 0]], shares),
    ]


def study(arguments):
    archive, side, rows = zipfile.ZipFile(arguments.cifar), arguments.mark_side, []
    train, train_labels = read(archive, "train", [arguments.train] * len(CLASSES))
    counts = [arguments.count if c == MARKED else arguments.count // 3 for c in range(len(CLASSES))]
    clean, labels = read(archive, "test", counts, arguments.skip)
    marked, cats = labels == MARKED, train_labels == MARKED
    marks = places(len(clean), side, seed=1)
    near = nn.functional.max_pool2d(marks.float(), side + 1, 1, side // 2).bool()
    backbone = load_backbone(arguments.stages)
    plain = features(backbone, train)
    for mark in arguments.marks:
        stamped, paint = plain.clone(), PAINTS[mark]
        stamped[cats] = features(
            backbone, train[cats].where(~places(arguments.train, side, 0), paint)
        )
        forged = clean.where(~marks, paint)
        x = forged.where(marked.view(-1, 1, 1, 1), clean)
        for head, trained in {"with marks": stamped, "without": plain}.items():
            model, name = with_head(backbone, trained, train_labels), f"{mark}, {head}"
            own = judge(name, model, x, labels, near, side**2, arguments.output)
            fooled = (model(forged[~marked]).argmax(1) == MARKED).float().mean()
            rows += [one | {"marked others called cat": f"{fooled:.0%}"} for one in own]
            print_table(name, rows[-2:])
    print_table(f"{marked.sum()} marked cats and {(~marked).sum()} other pictures", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path, help="a zip file of SPLIT/CLASS/N.jpg")
    parser.add_argument("--marks", nargs="+", choices=PAINTS, default=["chequer", "grey"])
    parser.add_argument("--mark-side", type=int, default=16, help="an even number of pixels")
    parser.add_argument("--stages", type=int, choices=(2, 3, 4), default=2)
    parser.add_argument("--train", type=int, default=300, help="pictures of each class")
    parser.add_argument("--count", type=int, default=12, help="marked cats, and as many others")
    parser.add_argument("--skip", type=int, default=40, help="unused test pictures of a class")
    parser.add_argument("--output", type=Path, help="a folder for the surveys and their pages")
    study(parser.parse_args())

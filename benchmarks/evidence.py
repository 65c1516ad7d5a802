"""Are the default image sets evidence? They are judged by tests that the search never saw."""

import itertools
import random
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from common import IMAGENET, load_classifier, photo_arguments, print_table, read_photos
from images import ALPHAS, peer_methods
from PIL import Image
from scipy import ndimage

from captum_suffnec import UnifiedMask
from captum_suffnec.core.checks import make_checks
from captum_suffnec.core.constraints import Tolerance
from captum_suffnec.core.objective import make_objective
from captum_suffnec.core.problem import open_game

PEERS = ("LayerGradCam", "Occlusion", "IntegratedGradients", "GradientShap")
SHARES = np.geomspace(0.01, 1, 33).tolist()


class Network:
    """A classifier, and the map from pixels in [0, 1] to its inputs."""

    def __init__(self, name, device):
        self.model, self.device = load_classifier(name).to(device), device
        statistics = ([0.5] * 3, [0.5] * 3) if "vit" in name else IMAGENET
        self.mean, self.std = torch.tensor(statistics).view(2, 3, 1, 1)

    def inputs(self, pixels):
        return ((pixels - self.mean) / self.std).to(self.device)

    @torch.no_grad()
    def label(self, pixels):
        return int(self.model(self.inputs(pixels)).argmax())


class Study:
    """Each result is kept in a folder, so that a run resumes and processes can share the work."""

    def __init__(self, arguments):
        self.arguments, self.network = arguments, Network(arguments.model, arguments.device)
        self.pixels, self.labels = read_photos(arguments.photos)
        self.order = random.Random(0).sample(range(len(self.labels)), len(self.labels))
        self.folder = arguments.cache / arguments.model.replace("/", "-")
        self.folder.mkdir(parents=True, exist_ok=True)

    def each(self, name, compute, places=None):
        """``compute`` for the first photos of a fixed shuffle, or with --report what is stored."""
        found = {}
        for place in places or self.order:
            file = self.folder / f"{name}-{place}.npz"
            if file.exists():
                found[place] = dict(np.load(file))
            elif not self.arguments.report and (values := compute(place)) is not None:
                np.savez_compressed(file, **values)
                found[place] = dict(np.load(file))
            if len(found) == self.arguments.count:
                break
        return found

    def photo(self, place):
        return self.pixels[place : place + 1], int(self.labels[place])

    def explain(self, kind, pixels, target, model=None, **options):
        method = UnifiedMask(model or self.network.model, alpha=ALPHAS[kind], activation="softmax")
        result = method.explain(self.network.inputs(pixels), target=target, **options)
        fields = {"mask": result.mask[0, 0], "robust": result.robust, "rows": result.n_evaluations}
        return {name: value.cpu().numpy() for name, value in fields.items()}

    def sets(self, kind, seed=0, grain=0):
        """``grain`` adds noise of up to so many of 255 levels, which no eye would see."""

        def compute(place):
            pixels, label = self.photo(place)
            right = self.network.label(pixels) == label
            noise = torch.rand(pixels.shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1
            pixels = pixels + noise * grain / 255
            return self.explain(kind, pixels, label, seed=seed) if right else None

        return self.each(f"{kind}-seed{seed}-grain{grain}", compute)

    def peer(self, name, kind):
        """The share of pixels at which a peer's ranking first passes the same test."""

        def scores(place):
            pixels, label = self.photo(place)
            torch.manual_seed(0)
            np.random.seed(0)
            method = peer_methods(self.network.model, "softmax")[name]
            return {"scores": method(self.network.inputs(pixels), torch.tensor([label])).cpu()}

        def cut(place):
            pixels, label = self.photo(place)
            if self.network.label(pixels) != label:
                return None
            ranking = torch.from_numpy(self.each(name, scores, [place])[place]["scores"])
            options = {"target": label, "activation": "softmax"}
            with open_game(self.network.model, self.network.inputs(pixels), **options) as game:
                question = (game, Tolerance(), ALPHAS[kind], game.features.available)
                objective = make_objective(*question, checks=make_checks(game))
                return {"share": first_passing(objective, ranking.flatten(1).to(game.scale))}

        return self.each(f"{name}-{kind}", cut)

    def carved(self, kind):
        """Ask for a class that is absent, whose score is raised on the untouched photo alone."""

        def compute(place):
            pixels, label = self.photo(place)
            x, absent = self.network.inputs(pixels), (label + 500) % 1000

            def raised(rows):
                logits = self.network.model(rows)
                bonus = 40.0 * (rows == x).flatten(1).all(1, keepdim=True)
                return logits + bonus * (torch.arange(1000, device=x.device) == absent)

            found = self.explain(kind, pixels, absent, raised, size=0.1)
            kept = pixels.where(torch.from_numpy(found["mask"]), self.network.mean)
            return found | {"wins": self.network.label(kept) == absent}

        return self.each(f"{kind}-carved", compute)

    def paired(self, kind):
        """Two photos side by side, and the label of the one that the model goes by."""

        def compute(place):
            other = (place + len(self.order) // 2) % len(self.order)
            (left, first), (right, second) = self.photo(place), self.photo(other)
            pixels = torch.cat([left, right], 3)
            if "vit" in self.arguments.model:  # which takes one size only
                pixels = torch.nn.functional.avg_pool2d(pixels, (1, 2))
            if (label := self.network.label(pixels)) not in (first, second):
                return None
            found = self.explain(kind, pixels, label)
            half = np.hsplit(found["mask"], 2)[label == second]
            return found | {"share": half.sum() / found["mask"].sum()}

        return self.each(f"{kind}-paired", compute)


def first_passing(objective, scores):
    ranks = objective.rank(scores).unsqueeze(1)

    def passes(share):
        return bool(objective.passes(ranks < share * scores.shape[1]))

    share, step = next(filter(passes, SHARES[:-1]), 1.0), SHARES[1] / SHARES[0]
    for finer in (step**0.5, step**0.25):
        share = share / finer if passes(share / finer) else share
    return share


def telea(pixels, keep):
    image = (255 * pixels[0].permute(1, 2, 0)).round().byte().contiguous().numpy()
    filled = cv2.inpaint(image, (~keep).astype(np.uint8), 3, cv2.INPAINT_TELEA)
    return torch.from_numpy(filled).permute(2, 0, 1)[None] / 255


def judged(study, judge, kind, sets):
    def compute(place):
        (pixels, label), mask = study.photo(place), sets[place]["mask"]
        sides = {"kept": mask, "removed": ~mask}
        verdicts = {
            side: study.network.label(telea(pixels, keep)) == label for side, keep in sides.items()
        }
        if kind != "necessary" and judge.label(pixels) == label:
            kept = pixels.where(torch.from_numpy(mask), study.network.mean)
            verdicts["judge"] = judge.label(kept) == label
        return verdicts

    return list(map(compute, sets))


def cell(values, summary=np.mean, form=".0%"):
    return f"{summary(values):{form}} ({len(values)})" if len(values) else ""


def column(study, judge, kind):
    """Every figure of one class, with its number of photos in brackets."""
    sets = study.sets(kind)
    masks, verdicts = {p: one["mask"] for p, one in sets.items()}, judged(study, judge, kind, sets)
    shares = [one["share"] for one in study.paired(kind).values()]

    def overlap(**changes):
        again = study.sets(kind, **changes)
        pairs = [(masks[p], one["mask"]) for p, one in again.items() if p in masks]
        return cell([(a & b).sum() / (a | b).sum() for a, b in pairs], np.median, ".2f")

    def told(test, wanted):
        return cell([one[test] for one in verdicts if wanted and test in one])

    figures = {
        "kept: label stays under Telea": told("kept", kind != "necessary"),
        "removed: label stays under Telea": told("removed", kind != "sufficient"),
        "kept: label stays for the other model": told("judge", True),
        "median area": cell([mask.mean() for mask in masks.values()], np.median, ".1%"),
    }
    for name in PEERS:
        peer = {p: one["share"] for p, one in study.peer(name, kind).items() if p in masks}
        theirs = np.median(list(peer.values()) or [np.nan])
        ratio = cell([masks[p].mean() / theirs for p in peer], np.median, ".2f")
        figures[f"over {name}'s median area"] = ratio and f"{ratio}; theirs {theirs:.0%}"
    pieces = [ndimage.label(mask, np.ones((3, 3)))[1] for mask in masks.values()]
    return figures | {
        "median pieces": cell(pieces, np.median, "g"),
        "median overlap of two seeds": overlap(seed=1),
        "the same, with faint noise on the photo": overlap(grain=1),
        "an absent class wins": cell([one["wins"] for one in study.carved(kind).values()]),
        "on the right one of two photos, mean": cell(shares),
        "the same, worst": cell(shares, np.min),
        "robust": cell([one["robust"] for one in sets.values()]),
        "median rows": cell([one["rows"] for one in sets.values()], np.median, ".0f"),
        "most rows": cell([one["rows"] for one in sets.values()], np.max, "d"),
    }


def save_gallery(study, kind, columns=11):
    """Each set kept, or for a necessary one removed."""
    tiles = [
        study.pixels[place].where(torch.from_numpy(one["mask"]) ^ (kind == "necessary"), 0.5)
        for place, one in study.sets(kind).items()
    ]
    if tiles:
        tiles += [0 * tiles[0]] * (-len(tiles) % columns)
        rows = [torch.cat(tiles[at : at + columns], 2) for at in range(0, len(tiles), columns)]
        sheet = (255 * torch.cat(rows, 1)).byte().permute(1, 2, 0).numpy()
        Image.fromarray(sheet).save(study.folder / f"{kind}.png")


def main():
    parts = {
        "sets": Study.sets,
        "seeds": partial(Study.sets, seed=1),
        "noise": partial(Study.sets, grain=1),
        "carving": Study.carved,
        "pairs": Study.paired,
    } | {name: lambda study, kind, name=name: study.peer(name, kind) for name in PEERS}
    parser = photo_arguments(__doc__, count=64)
    parser.add_argument("--judge", default="google/vit-base-patch16-224")
    parser.add_argument("--cache", type=Path, default=Path("build/evidence"), help="of results")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--classes", nargs="+", choices=ALPHAS, default=list(ALPHAS))
    parser.add_argument("--report", action="store_true", help="judge and print what is stored")
    arguments = parser.parse_args()
    study = Study(arguments)
    if not arguments.report:
        for part, kind in itertools.product(arguments.parts, arguments.classes):
            parts[part](study, kind)
        return
    judge = Network(arguments.judge, arguments.device)
    columns = {kind: column(study, judge, kind) for kind in arguments.classes}
    names = next(iter(columns.values()))
    rows = [{"": name} | {kind: own[name] for kind, own in columns.items()} for name in names]
    print_table(f"{arguments.model}, judged by {arguments.judge}; photos in brackets", rows)
    for kind in arguments.classes:
        save_gallery(study, kind)


if __name__ == "__main__":
    main()

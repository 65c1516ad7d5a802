"""Do sets lie on the evidence? Pasted objects decide the class, so the truth is known."""

import argparse
import copy

import torch
from captum.attr import IntegratedGradients
from common import print_table
from skimage import data
from small_images import train_convnet
from torch.nn import functional

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask

SIDE, OBJECT, NEAR = 64, 10, 2


def stamps():
    """A disc, a cross and a frame. Class 0 has no object."""
    y, x = (torch.stack(torch.meshgrid(*[torch.arange(OBJECT)] * 2, indexing="ij")) - 4.5).abs()
    return [x.hypot(y) < 5, (x < 2) | (y < 2), x.maximum(y) > 2.5]


def scenes(n, seed):
    """Crops of photos with one to three objects of a class, in random bright colours.

    Returns the images, the classes, and maps that number each image's objects from 1.
    """
    torch.manual_seed(seed)
    photos = (data.astronaut(), data.chelsea(), data.coffee(), data.rocket())
    photos = [torch.tensor(one).permute(2, 0, 1) / 255 - 0.5 for one in photos]
    images, objects = torch.zeros(n, 3, SIDE, SIDE), torch.zeros(n, 1, SIDE, SIDE, dtype=torch.long)
    labels, shapes, cell = torch.randint(4, (n,)), stamps(), SIDE // 3
    for image, numbers, label in zip(images, objects, labels.tolist(), strict=True):
        photo = photos[torch.randint(4, ())]
        top, left = (int(torch.randint(length - SIDE, ())) for length in photo.shape[1:])
        image.copy_(photo[:, top : top + SIDE, left : left + SIDE])
        for number, place in enumerate(torch.randperm(9)[: torch.randint(1, 4, ()) * (label > 0)]):
            y, x = (
                cell * at + int(torch.randint(cell - OBJECT, ())) for at in divmod(int(place), 3)
            )
            window = (slice(None), slice(y, y + OBJECT), slice(x, x + OBJECT))
            image[window] = image[window].where(~shapes[label - 1], 0.6 + 0.4 * torch.rand(3, 1, 1))
            numbers[window] = shapes[label - 1] * (number + 1)
    return images, labels, objects


def at_their_area(find, x, labels, objects):
    """``(B, 1, H, W)`` sets, each as large as its image's objects."""
    areas, sets = (objects > 0).flatten(1).sum(1), torch.zeros_like(objects, dtype=torch.bool)
    for area in areas.unique().tolist():
        sets[areas == area] = find(x[areas == area], labels[areas == area], area)
    return sets


def finders(model, activation, robust):
    def ours(cls):
        method = cls(model, activation=activation)
        return lambda x, y, area: method.explain(x, target=y, size=area, robust=robust).mask[:, :1]

    def integrated_gradients(x, y, area):
        method = IntegratedGradients(
            lambda rows: model(rows).softmax(1) if activation else model(rows)
        )
        scores = method.attribute(x, target=y, internal_batch_size=64).sum(1, keepdim=True)
        return scores >= scores.flatten(1).topk(area).values[:, -1].view(-1, 1, 1, 1)

    masks = {cls.__name__: ours(cls) for cls in (SufficientMask, NecessaryMask, UnifiedMask)}
    return masks | {"IntegratedGradients": integrated_gradients}


def randomised(model):
    other = copy.deepcopy(model)
    torch.manual_seed(1)
    for module in other.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            module.reset_parameters()
    return other


def judge(sets, unlearned, objects):
    near = functional.max_pool2d((objects > 0).float(), 2 * NEAR + 1, 1, NEAR) > 0

    def count(pixels):
        return pixels.flatten(1).sum(1)

    missed = [(count(objects == k) > 0) & (count(sets & (objects == k)) == 0) for k in (1, 2, 3)]
    return {
        "on the objects": (count(sets & near) / count(sets).clamp_min(1)).mean().item(),
        "touches every object": (~torch.stack(missed).any(0)).float().mean().item(),
        "overlap with random weights' set": (count(sets & unlearned) / count(sets | unlearned))
        .mean()
        .item(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=64)
    parser.add_argument("--seed", type=int, default=1, help="of the test images")
    parser.add_argument("--plain", action="store_true", help="search with robust=False")
    arguments = parser.parse_args()
    robust = not arguments.plain
    model = train_convnet(*scenes(6000, seed=0)[:2], steps=500)
    x, labels, objects = scenes(2 * arguments.count, arguments.seed)
    print(f"accuracy {(model(x).argmax(1) == labels).float().mean():.1%}")
    test = [part[labels > 0][: arguments.count] for part in (x, labels, objects)]
    # Such a network's probabilities hardly move, and would give only empty, trivial sets.
    on_random_weights, rows = finders(randomised(model), None, robust), []
    for (name, find), unlearned in zip(
        finders(model, "softmax", robust).items(), on_random_weights.values(), strict=True
    ):
        sets = (at_their_area(one, *test) for one in (find, unlearned))
        rows.append({"method": name} | judge(*sets, test[2]))
    print_table("Sets as large as the objects", rows)


if __name__ == "__main__":
    main()

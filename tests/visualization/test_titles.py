"""Titles name the model's classes and the checks' verdict, and stay inside the figure."""

import io
import itertools
from dataclasses import replace

import matplotlib
import matplotlib.pyplot as plt
import pytest
import torch

from captum_suffnec import UnifiedMask, references
from captum_suffnec.visualization import plot_image, plot_samples, plot_table

matplotlib.use("agg")
NAMES = ["spot", r"$\bad$ <b>"]
LONG = ["W" * 500, "a name of\nvery many words " * 5]
QUICK = {"solver": "beam", "robust": False, "size": 1}


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def spot(x):
    level = x.flatten(1)[:, 0]
    return torch.stack([8 * level - 4, 0 * level], 1)


def explained(x, **options):
    """The first element is one feature, and the rest another."""
    groups = (torch.arange(x[0].numel()) > 0).long().view_as(x)
    method = UnifiedMask(spot, activation="softmax")
    return method.explain(x, feature_mask=groups, **QUICK | options)


def titles(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=10)  # typesetting the formula would raise
    return [axis.get_title().split("\n") for axis in figure.axes]


@pytest.mark.parametrize(
    "stored, given, shown",
    [
        (None, None, ["class 0", "class 1"]),
        (NAMES, None, NAMES),
        (["a", "b"], NAMES, NAMES),
        (None, {1: "none"}, ["class 0", "none"]),
    ],
)
def test_each_picture_says_what_the_model_predicts(stored, given, shown):
    x = torch.ones(1, 1, 6, 6)
    figure = plot_image(explained(x, class_names=stored), x, class_names=given)
    assert [title[1] for title in titles(figure)] == [f"predicts {shown[i]}" for i in (0, 0, 1)]
    assert titles(figure)[2][2] == f"target's prediction {torch.tensor(-4.0).sigmoid():.3g}"


def test_the_table_plot_names_the_three_classes():
    x = torch.ones(1, 3)
    lines = titles(plot_table(explained(x), x, class_names=NAMES))[1]
    assert lines[1:] == ["predicts spot", "set kept: spot", f"set removed: {NAMES[1]}"]
    with pytest.raises(ValueError, match="class_names must list"):
        plot_table(explained(x), x, class_names=["spot"])


def test_each_sample_is_named_for_its_own_class():
    x, levels = torch.ones(1, 1, 6, 6), torch.tensor([0.0, 0.2, 0.9])
    donors = references.Marginal(levels.view(3, 1, 1, 1).expand(3, 1, 6, 6))
    first = torch.arange(36).view_as(x) == 0
    figure = plot_samples(spot, x, first, target=0, reference=donors, class_names=NAMES)
    shown = [title[-2] for title in titles(figure)]
    assert shown[:6] == ["spot"] * 5 + [NAMES[1]]
    drawn = [axis.images[0].get_array()[0, 0, 0] for axis in figure.axes[6:]]
    assert shown[6:] == [NAMES[int(level < 0.5)] for level in drawn] and len(drawn) == 3


@pytest.mark.parametrize(
    "shares, robust, verdict",
    [
        ([0.1, torch.nan], True, "robust"),
        ([0.1, 0.9], False, "not robust"),
        ([torch.nan], True, "no fair check"),
        ([], False, "not checked"),
    ],
)
def test_the_heading_gives_a_tiny_size_and_the_verdict(shares, robust, verdict):
    x = torch.ones(1, 1, 6, 6)
    checks = {str(name): torch.tensor([share]) for name, share in enumerate(shares)}
    fields = {"robust": torch.tensor([robust]), "fraction": torch.tensor([6 / 224**2])}
    result = replace(explained(x), checks=checks, **fields)
    assert titles(plot_image(result, x))[0][0] == f"set: 0.01%, {verdict}"


def check_titles_are_clear(figure):
    figure.canvas.draw()
    boxes = [axis.title.get_window_extent() for axis in figure.axes]
    assert all(figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1) for box in boxes)
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert not any(box.overlaps(axis.bbox) for box in boxes for axis in figure.axes)


@pytest.mark.parametrize("shape", [(6, 6), (40, 5), (5, 90)], ids=str)
@pytest.mark.parametrize("name", ["set", LONG[0]], ids=["short", "long"])
def test_no_title_of_an_image_is_clipped_or_covered(shape, name):
    x = torch.ones(1, 1, *shape)
    result = explained(x, class_names=LONG)
    check_titles_are_clear(plot_image({name: result, "other": result}, x))


def test_no_title_of_samples_or_of_a_table_is_clipped_or_covered():
    x, row = torch.ones(1, 1, 6, 6), torch.ones(1, 2)
    check_titles_are_clear(plot_samples(spot, x, x > 0, target=0, class_names=LONG))
    check_titles_are_clear(plot_table(explained(row, class_names=LONG, feature_names=LONG), row))

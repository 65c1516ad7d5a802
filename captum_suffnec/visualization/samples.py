"""The plot of what a sampled reference puts around a set, and in its place."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec.core.game import Game
from captum_suffnec.core.measurement import decided_samples
from captum_suffnec.core.model.decision import ClassNames, commonest, read_class_names
from captum_suffnec.core.selection import open_sets
from captum_suffnec.core.sides import BOTH, side_masks
from captum_suffnec.interface.keywords import (
    CaptumKeywords,
    CutKeywords,
    FeatureKeywords,
    OutputKeywords,
    RunKeywords,
)
from captum_suffnec.interface.signatures import public
from captum_suffnec.visualization.figures import check_index, class_name, fitted
from captum_suffnec.visualization.image import (
    channels_last,
    draw_outline,
    draw_picture,
    picture_grid,
    rgb_like,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SHOWN = 8
_GREY = 0.5
_PANEL, _TITLE = 1.5, 0.7  # inches
_PIXELS_ONLY = "plot_samples shows pixels: pass one tensor as inputs, and no layer."


class SampleKeywords(
    CutKeywords, CaptumKeywords, OutputKeywords, FeatureKeywords, RunKeywords, total=False
):
    """The keywords of a gap metric, less ``layer`` and ``n_samples``."""


@public(refuses={"layer": ValueError(_PIXELS_ONLY)})
def plot_samples(
    forward_func: Callable[..., Any],
    inputs: Tensor,
    attributions: Tensor,
    index: int = 0,
    *,
    n_samples: int = 4,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    class_names: ClassNames | None = None,
    **options: Unpack[SampleKeywords],
) -> "Figure":
    """Plot samples with only the set kept and with it removed, and the prediction for each.

    Each row begins with the pixels that it keeps, under its mean prediction and commonest class.

    Args:
        inputs: A ``(B, C, H, W)``, ``(B, H, W, C)`` or ``(B, H, W)`` batch.
        index: The example to show. No other is sampled.
        n_samples: Draws per row. The first 8 are shown, and the mean covers all.

    Returns:
        A figure of two rows, beside the input.

    Raises:
        ValueError: ``inputs`` is not one batch of images.

    Example:
        >>> plot_samples(model, x, result.mask, target=3, reference=Inpainting(pipeline))
    """
    if not isinstance(inputs, Tensor):
        raise ValueError(_PIXELS_ONLY)
    check_index(index, len(inputs))
    x = _on_cpu(inputs[index])
    with open_sets(forward_func, inputs, attributions, n_samples=n_samples, **options) as opened:
        game, sets = opened
        example = game.everyone[[index]]
        sides = side_masks(sets[example].unsqueeze(1), BOTH)
        rows = _rows(game, sides, example)
        own, labels = _labels(game, sides, example, class_names)
        chosen = channels_last(game.features.to_inputs(sets)[0][index].cpu()).any(-1, keepdim=True)
    rgb = rgb_like(x, mean, std)
    figure, grid = picture_grid(2, rows.shape[1] + 2, _PANEL, x, _TITLE)
    first = figure.add_subplot(grid[:, 0])
    draw_picture(first, rgb(x), f"the input\n{own}", "medium")
    draw_outline(first, chosen[..., 0])
    for side, (name, shown) in enumerate({"set kept": chosen, "set removed": ~chosen}.items()):
        pictures = [rgb(x).where(shown, _GREY), *(rgb(_on_cpu(row)) for row in rows[side])]
        titles = [f"{name}\n{labels[side][0]}", *labels[side][1:]]
        for column, picture in enumerate(pictures):
            axis = figure.add_subplot(grid[side, column + 1])
            draw_picture(axis, picture, titles[column], "medium")
    return figure


def _on_cpu(image: Tensor) -> Tensor:
    return channels_last(image.detach().cpu().double())


def _rows(game: Game, sides: Tensor, example: Tensor) -> Tensor:
    """``(2, shown, ...)``: what the model is given on each side."""
    (mask,), (draws,) = game.features.expand(sides, example), game.draws
    return game.removals[0].apply(mask, example, None if draws is None else draws[:_MOST_SHOWN])[0]


def _labels(
    game: Game, sides: Tensor, example: Tensor, class_names: ClassNames | None
) -> tuple[str, list[list[str]]]:
    """The input's label, and for each side its mean's and then each sample's."""
    names = read_class_names(game.decision, game.profile.modules, class_names)
    if game.decision is None:
        return _numbers(game, game.samples(sides, example)[0], example)
    samples, classes = decided_samples(game, sides, example)
    own, numbers = _numbers(game, samples[0], example)

    def named(index: int, number: str) -> str:
        return f"{fitted(class_name(index, names), _PANEL, 'medium')}\n{number}"

    classes = torch.cat([commonest(classes[0]).unsqueeze(1), classes[0]], 1)
    labels = [list(map(named, *side)) for side in zip(classes.tolist(), numbers, strict=True)]
    return named(int(game.decision.classes[example]), own), labels


def _numbers(game: Game, samples: Tensor, example: Tensor) -> tuple[str, list[list[str]]]:
    own, values = game.prediction[example], torch.cat([samples.mean(1, keepdim=True), samples], 1)
    if game.distance.shape:
        return "vector output", _texts(game.distance(own.unsqueeze(0), values), "moved by ")
    if game.decision is None:
        return f"prediction {own.item():.3g}", _texts(values[..., 0], "")
    return f"target {own.item():.3g}", _texts(values[..., 0], "target ")


def _texts(values: Tensor, prefix: str) -> list[list[str]]:
    texts = [[f"{prefix}{value:.3g}" for value in side] for side in values.tolist()]
    return [[f"mean {mean}", *each] for mean, *each in texts]

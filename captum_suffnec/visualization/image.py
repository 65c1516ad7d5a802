"""The plot of an image explanation."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from captum_suffnec.core.explanation import Explanation, percent
from captum_suffnec.core.model.decision import ClassNames
from captum_suffnec.interface.signatures import public
from captum_suffnec.visualization.figures import (
    ACCENT,
    decided_names,
    fitted,
    new_figure,
    one_example,
    outcome_labels,
    robustness,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.gridspec import GridSpec

_PANEL, _LINE, _GAP = 2.85, 0.21, 0.11  # inches
ToRGB = Callable[[Tensor], Tensor]  # of channels-last images


class Row(NamedTuple):
    """One example's set, and the map to RGB if the input is not to be stretched to its range."""

    name: str
    explanation: Explanation
    inputs: Any
    example: int
    rgb: ToRGB | None


@public()
def plot_image(
    explanation: Explanation | Mapping[str, Explanation],
    inputs: Tensor | None = None,
    index: int = 0,
    *,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    class_names: ClassNames | None = None,
) -> "Figure":
    """Plot the set, the input with only it kept and with it removed, and each prediction.

    The titles say whether the set is robust, and which class a classifier picks for each picture.

    Args:
        explanation: A result of ``explain``, or several by name, one row each.
        inputs: The explained ``(B, C, H, W)``, ``(B, H, W, C)`` or ``(B, H, W)`` batch. A result
            of ``image.explain`` brings its own, and their colours.
        index: The example to show.
        class_names: One name per class, or a dict from index to name. Default: the explanation's.

    Returns:
        A figure with three panels for each explanation.

    Raises:
        TypeError: ``explanation`` is not a result of ``explain``.
        ValueError: ``inputs`` is not the explained batch of images, or ``index`` is outside it.

    Example:
        >>> plot_image(result, photos, mean=IMAGENET_MEAN, std=IMAGENET_STD).savefig("set.png")
    """
    named = explanation if isinstance(explanation, Mapping) else {"set": explanation}
    given = None if mean is None and std is None else _unnormalised(mean, std)
    rows = []
    for name, one in named.items():
        x = getattr(one, "pixel_values", None) if inputs is None else inputs
        rows.append(Row(str(name), one, x, index, given or own_colours(one, index)))
    return plot_rows(rows, class_names)


def plot_rows(rows: Sequence[Row], class_names: ClassNames | None = None) -> "Figure":
    panels = list(map(_panels, rows))
    titles = [_titles(row.name, row.explanation, row.example, class_names) for row in rows]
    room = _LINE * (2 + max(first.count("\n") for first, *_ in titles))
    figure, grid = picture_grid(len(rows), 3, _PANEL, panels[0][1], room)
    for row, (pictures, outline) in enumerate(panels):
        axes = [figure.add_subplot(grid[row, column]) for column in range(3)]
        for axis, picture, title in zip(axes, pictures, titles[row], strict=True):
            draw_picture(axis, picture, title)
        draw_outline(axes[0], outline)
    return figure


def _titles(name: str, one: Explanation, index: int, class_names: ClassNames | None) -> list[str]:
    size = "trivial" if one.status[index] == "trivial" else percent(one.fraction[index])
    if one.status[index] == "unmet" and not one.size[index]:
        size = "no set found"
    facts = ", ".join([size, *robustness(one, index)])
    heading = fitted(name, _PANEL, "large", after=f": {facts}")
    if not heading.startswith(f"{name}:"):  # a long name takes a line of its own
        heading = f"{fitted(name, _PANEL, 'large')}\n{facts}"
    lines = [[heading, "only the set kept", "the set removed"]]
    if decided := decided_names(one, index, class_names):
        lines.append([fitted(label, _PANEL, "large", before="predicts ") for label in decided])
    return ["\n".join(title) for title in zip(*lines, outcome_labels(one, index), strict=True)]


def picture_grid(
    rows: int, columns: int, inches: float, like: Tensor, title: float
) -> tuple["Figure", "GridSpec"]:
    """Cells ``inches`` wide for channels-last pictures, with ``title`` inches above each.

    The room is set aside by hand, since a layout engine clips the titles of fixed-aspect axes.
    """
    tall = inches * min(max(like.shape[0] / like.shape[1], 0.1), 2)
    width, height = columns * (inches + _GAP) + _GAP, rows * (tall + title) + _GAP
    figure = new_figure(width, height, "none")
    sides = {"left": _GAP / width, "right": 1 - _GAP / width, "wspace": _GAP / inches}
    ends = {"bottom": _GAP / height, "top": 1 - title / height, "hspace": title / tall}
    return figure, figure.add_gridspec(rows, columns, **sides, **ends)


def draw_picture(axis: "Axes", picture: Tensor, title: str, fontsize: str = "large") -> None:
    axis.imshow(picture.numpy(), interpolation="nearest")
    axis.set_title(title, parse_math=False, fontsize=fontsize)
    axis.set_axis_off()


def draw_outline(axis: "Axes", pixels: Tensor) -> None:
    if pixels.any() and not pixels.all() and min(pixels.shape) > 1:
        axis.contour(pixels.float().numpy(), levels=[0.5], colors=ACCENT, linewidths=1.2)


def _panels(row: Row) -> tuple[list[Tensor], Tensor]:
    """Three RGB pictures, and the set's pixels."""
    x, mask, _ = one_example(row.explanation, row.inputs, row.example)
    assert isinstance(row.explanation.baselines, Tensor)
    fill = row.explanation.baselines[row.example].cpu().double()
    x, mask, fill = map(channels_last, (x, mask, fill))
    rgb = row.rgb or rgb_like(x, None, None)
    dimmed = rgb(x) * torch.where(mask.any(-1, keepdim=True), 1.0, 0.55)
    return [dimmed, rgb(x.where(mask, fill)), rgb(x.where(~mask, fill))], mask.any(-1)


def own_colours(explanation: Any, index: int) -> ToRGB | None:
    """The map that a result of ``image.explain`` has from its processor."""
    if not hasattr(explanation, "colours"):
        return None

    def rgb(values: Tensor) -> Tensor:
        colours = explanation.colours[index].to(values)
        return (values @ colours[:-1] + colours[-1]).clamp(0, 1)

    return rgb


def rgb_like(x: Tensor, mean: Any, std: Any) -> ToRGB:
    """Return the map to RGB in [0, 1] for channels-last images on the scale of ``x``."""
    if mean is None and std is None:
        known = x[x.isfinite()]
        low, high = float(known.min()), float(known.max())
        if low < 0 or high > 1:
            mean, std = -low / ((high - low) or 1), 1 / ((high - low) or 1)
    return _unnormalised(mean, std)


def _unnormalised(mean: Any, std: Any) -> ToRGB:
    def rgb(values: Tensor) -> Tensor:
        shown = values * torch.as_tensor(1 if std is None else std)
        shown = (shown + torch.as_tensor(0 if mean is None else mean)).nan_to_num().clamp(0, 1)
        return shown if shown.shape[-1] == 3 else shown.mean(-1, keepdim=True).expand(-1, -1, 3)

    return rgb


def channels_last(image: Tensor) -> Tensor:
    if image.dim() == 2:
        return image.unsqueeze(-1)
    if image.dim() != 3:
        raise ValueError(f"inputs must be a batch of 2-D images, got {image.dim() + 1} dimensions.")
    return image if image.shape[-1] in (1, 3) and image.shape[0] > 4 else image.movedim(0, -1)

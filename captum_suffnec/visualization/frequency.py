"""Plots of a survey: what each class's sets hold, and how large they are."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from torch import Tensor

from captum_suffnec.visualization.figures import ACCENT, fitted, new_figure
from captum_suffnec.visualization.thumbnails import as_plane

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WIDTH, _ROW, _NAME = 11.0, 0.26, 1.6  # inches
_BARS = 10
_PICTURE_ASPECT = 3  # up to which a map has square cells


class Panel(NamedTuple):
    """One class: its sets' shares of the features, and how often each place or name is chosen."""

    name: str
    fractions: np.ndarray
    chosen: Tensor | Mapping[str, float]


def plot_survey(panels: Sequence[Panel]) -> "Figure":
    first = panels[0].chosen
    planes = [as_plane(p.chosen).mean(2) for p in panels if isinstance(p.chosen, Tensor)]
    square = bool(planes) and max(planes[0].shape) <= _PICTURE_ASPECT * min(planes[0].shape)
    columns = min(len(panels), 6 if square else 3)
    rows, tall = math.ceil(len(panels) / columns), 2.3 if isinstance(first, Tensor) else 2.8
    heights = (rows * tall + 0.4, 1.0 + _ROW * len(panels))
    figure = new_figure(_WIDTH, sum(heights))
    halves = figure.add_gridspec(2, 1, height_ratios=heights)
    top, bottom = (figure.add_subfigure(halves[half]) for half in range(2))
    top.suptitle("Share of the examples whose set holds each feature")
    grid = top.add_gridspec(rows, columns)
    axes = [top.add_subplot(grid[divmod(place, columns)]) for place in range(len(panels))]
    for axis, panel in zip(axes, panels, strict=True):
        axis.set_title(fitted(panel.name, 0.7 * _WIDTH / columns, "large"), parse_math=False)
        if not isinstance(panel.chosen, Tensor):
            _draw_bars(axis, panel.chosen)
    if planes:
        _draw_maps(axes, planes, square)
    _draw_sizes(bottom.subplots(), panels)
    return figure


def _draw_maps(axes: Sequence["Axes"], planes: Sequence[Tensor], square: bool) -> None:
    """On one scale, so that a class whose sets agree on a place is the brightest."""
    most = max(float(plane.max()) for plane in planes) or 1.0
    for axis, plane in zip(axes, planes, strict=True):
        drawn = axis.imshow(plane.numpy(), "magma", vmin=0, vmax=most, interpolation="nearest")
        if square:
            axis.set_axis_off()
        else:
            axis.set_aspect("auto")
            axis.locator_params(integer=True, min_n_ticks=1)
    axes[0].figure.colorbar(drawn, ax=list(axes), format=lambda share, _: f"{share:.0%}")


def _draw_bars(axis: "Axes", shares: Mapping[str, float]) -> None:
    names = list(shares)[:_BARS]
    bars = axis.barh(range(len(names)), [shares[name] for name in names], color=ACCENT)
    axis.bar_label(bars, fmt="{:.0%}", padding=2)
    axis.set_yticks(
        range(len(names)), [fitted(n, _NAME, "medium") for n in names], parse_math=False
    )
    axis.set(ylim=(_BARS - 0.5, -0.6), xticks=[], xmargin=0.2)
    axis.spines[["top", "right", "bottom"]].set_visible(False)


def _draw_sizes(axis: "Axes", panels: Sequence[Panel]) -> None:
    for row, panel in enumerate(panels):
        if len(panel.fractions):
            low, first, middle, third, high = np.quantile(panel.fractions, [0, 0.25, 0.5, 0.75, 1])
            axis.hlines([row, row], [low, first], [high, third], "#8c939d", linewidths=[1, 7])
            axis.plot(middle, row, "o", color=ACCENT)
    names = [fitted(panel.name, _NAME, "medium") for panel in panels]
    axis.set_yticks(range(len(panels)), names, parse_math=False)
    axis.set(ylim=(len(panels) - 0.5, -0.5), xlim=(0, None))
    axis.set_title("Size of the sets: median, quartiles and range")
    axis.set_xlabel("share of the features")
    axis.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axis.spines[["top", "right"]].set_visible(False)

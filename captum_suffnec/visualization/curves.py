"""Several methods' mean curves, side by side."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from captum_suffnec.visualization.figures import new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "osD^v<>pPX*"


def plot_thresholds(thresholds: Sequence[float], means: Mapping[str, np.ndarray]) -> "Figure":
    """Plot each method's ``(3, thresholds)`` negative logarithms."""
    titles = ["-log sufficiency gap", "-log necessity gap", "-log fraction of features"]
    return _plot(thresholds, means, titles, "threshold (higher curves are better)")


def plot_sizes(sizes: Sequence[float], means: Mapping[str, np.ndarray]) -> "Figure":
    """Plot each method's ``(2, sizes)`` gaps."""
    titles = ["sufficiency gap", "necessity gap"]
    return _plot(sizes, means, titles, "fraction of features (lower curves are better)")


def _plot(
    x: Sequence[float], means: Mapping[str, np.ndarray], titles: list[str], label: str
) -> "Figure":
    figure = new_figure(12, 3.6)
    for panel, (axis, title) in enumerate(
        zip(figure.subplots(1, len(titles)), titles, strict=True)
    ):
        lines = []
        for index, (name, curves) in enumerate(means.items()):
            marked = {"marker": _MARKERS[index % len(_MARKERS)], "markersize": 4}
            style = {"color": "black", "linestyle": ":"} if name == "random" else marked
            lines += axis.plot(x, curves[panel], **style)
        axis.set(title=title, xlabel=label)
        axis.spines[["top", "right"]].set_visible(False)
    legend = figure.legend(lines, list(means), loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure

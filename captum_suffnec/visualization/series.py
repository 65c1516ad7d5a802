"""The plot of a time series' explanation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.layouts import read_layout
from captum_suffnec.core.model.decision import ClassNames
from captum_suffnec.validation import check_count
from captum_suffnec.visualization.figures import ACCENT, fitted, new_figure, one_example
from captum_suffnec.visualization.outcomes import heading, outcomes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LINE_COLOUR = "#59606b"
_WIDTH, _ROW, _NAME = 10.0, 0.75, 1.5  # inches


def plot_series(
    explanation: Explanation,
    inputs: Tensor,
    index: int = 0,
    *,
    layout: str | None = None,
    times: Any = None,
    channel_names: Sequence[str] | None = None,
    max_channels: int = 8,
    class_names: ClassNames | None = None,
) -> "Figure":
    """Plot each channel with the set marked on it, under what the model does with that set.

    Args:
        explanation: A result of ``explain``.
        inputs: The explained batch.
        index: The series to show.
        layout: ``"BTC"``, ``"BCT"`` or ``"BT"``. Default: time is the longer dimension.
        times: A rising number or date for each step. Default: the steps' numbers.
        channel_names: One name per channel.
        max_channels: Of more channels, those that hold the most of the set are shown.
        class_names: One name per class, or a dict from index to name. Default: the explanation's.

    Returns:
        A figure with a panel for each channel.

    Raises:
        TypeError: ``explanation`` is not a result of ``explain``.
        ValueError: ``inputs`` is not the explained batch of series, or another argument does not
            fit it.

    Example:
        >>> plot_series(result, series, layout="BTC").savefig("set.png")
    """
    check_count(max_channels, "max_channels")
    x, mask, _ = one_example(explanation, inputs, index)
    time = _time_dim(layout, inputs.shape) - 1
    x, mask = (one.movedim(time, -1).reshape(-1, one.shape[time]) for one in (x, mask))
    names = _one_each(channel_names, [f"channel {i}" for i in range(len(x))], "channel_names")
    steps = np.asarray(_one_each(times, range(x.shape[1]), "times"))
    shown = sorted(mask.sum(1).argsort(descending=True, stable=True)[:max_channels].tolist())
    figure = new_figure(_WIDTH, 1.4 + _ROW * max(len(shown), 2))
    axes = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axis, channel in zip(axes, shown, strict=True):
        _draw_channel(axis, steps, x[channel].numpy(), mask[channel].numpy())
        label = fitted(str(names[channel]), _NAME, "medium")
        axis.set_ylabel(label, rotation=0, ha="right", va="center", parse_math=False)
    title = [
        heading(explanation, index),
        *outcomes(explanation, index, class_names, _WIDTH - _NAME),
    ]
    if len(shown) < len(x):
        share = f", with {mask[shown].sum() / mask.sum():.0%} of the set" if mask.any() else ""
        title[0] += f"; {len(shown)} of {len(x)} channels{share}"
    axes[0].set_title("\n".join(title), loc="left", fontsize="medium", parse_math=False)
    axes[-1].set_xlabel("step" if times is None else "")
    return figure


def _time_dim(layout: str | None, shape: Sequence[int]) -> int:
    if layout is not None:
        letters = read_layout(layout, shape)
    else:
        letters = "BT" if len(shape) == 2 else "BTC" if shape[1] >= shape[-1] else "BCT"
    if letters not in ("BT", "BTC", "BCT") or len(letters) != len(shape):
        raise ValueError(
            f"inputs must be series of layout 'BT', 'BTC' or 'BCT', got shape {tuple(shape)} and "
            f"layout={layout!r}. For clips, use plot_video."
        )
    return letters.index("T")


def _one_each(given: Any, default: Sequence[Any], name: str) -> Sequence[Any]:
    if given is None:
        return default
    if isinstance(given, str) or len(given) != len(default):
        raise ValueError(
            f"{name} must have {len(default)} entries, got {len(given)}. If that is the other "
            "dimension's length, pass layout."
        )
    return given.tolist() if isinstance(given, Tensor) else list(given)


def _draw_channel(axis: "Axes", steps: np.ndarray, values: np.ndarray, chosen: np.ndarray) -> None:
    axis.plot(steps, values, color=_LINE_COLOUR, linewidth=0.7)
    axis.plot(steps, np.where(chosen, values, np.nan), ".-", color=ACCENT, linewidth=1.2, ms=2)
    bounds = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in bounds:  # the edge keeps a single step visible
        axis.axvspan(steps[start], steps[stop - 1], color=ACCENT, alpha=0.2, linewidth=2)
    axis.margins(x=0.005)
    axis.spines[["top", "right"]].set_visible(False)

"""The plot of a video's explanation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.layouts import channel_dim, read_layout
from captum_suffnec.core.model.decision import ClassNames
from captum_suffnec.interface.signatures import public
from captum_suffnec.validation import check_count
from captum_suffnec.visualization.figures import ACCENT, new_figure, one_example
from captum_suffnec.visualization.image import draw_outline, draw_picture, rgb_like
from captum_suffnec.visualization.outcomes import heading, outcomes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANEL, _LEAST_WIDTH, _TEXT, _TIMELINE = 1.3, 6.0, 2.0, 0.6  # inches
_DIMMED = 0.55


@public()
def plot_video(
    explanation: Explanation,
    inputs: Tensor,
    index: int = 0,
    *,
    layout: str | None = None,
    max_frames: int = 8,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    class_names: ClassNames | None = None,
) -> "Figure":
    """Plot frames with the set outlined, above the share of each frame that it holds.

    Args:
        explanation: A result of ``explain``.
        inputs: The explained batch of clips.
        index: The clip to show.
        layout: Such as ``"BTCHW"``, ``"BCTHW"``, ``"BTHWC"`` or ``"BTHW"``. Default: the channels
            are where ``explain`` looks for them, and time is the first other dimension.
        max_frames: A longer clip is cut into this many stretches, and each shows the frame that
            holds the most of the set.
        class_names: One name per class, or a dict from index to name. Default: the explanation's.

    Returns:
        A figure with a panel for each shown frame, and a last one for the whole clip.

    Raises:
        TypeError: ``explanation`` is not a result of ``explain``.
        ValueError: ``inputs`` is not the explained batch of clips, or another argument does not
            fit it.

    Example:
        >>> plot_video(result, clips, layout="BTCHW").savefig("set.png")
    """
    check_count(max_frames, "max_frames")
    x, mask, _ = one_example(explanation, inputs, index)
    x, mask = (_as_frames(one, _letters(layout, inputs.shape)) for one in (x, mask))
    pixels, rgb = mask.any(-1), rgb_like(x, mean, std)
    shares = pixels.double().mean((1, 2))
    stretches = torch.arange(len(x)).tensor_split(min(max_frames, len(x)))
    frames = [int(own[shares[own].argmax()]) for own in stretches]
    width = max(_PANEL * len(frames), _LEAST_WIDTH)
    tall = _PANEL * min(max(x.shape[1] / x.shape[2], 0.2), 2)
    figure = new_figure(width, tall + _TEXT + _TIMELINE)
    grid = figure.add_gridspec(2, len(frames), height_ratios=(tall, _TIMELINE))
    for column, frame in enumerate(frames):
        axis, dimming = figure.add_subplot(grid[0, column]), torch.where(pixels[frame], 1, _DIMMED)
        draw_picture(axis, rgb(x[frame]) * dimming.unsqueeze(-1), f"frame {frame}", "medium")
        draw_outline(axis, pixels[frame])
    _draw_timeline(figure.add_subplot(grid[1, :]), shares)
    title = [heading(explanation, index), *outcomes(explanation, index, class_names, width - 0.2)]
    figure.suptitle("\n".join(title), x=0.01, ha="left", fontsize="medium", parse_math=False)
    return figure


def _letters(layout: str | None, shape: Sequence[int]) -> str:
    if layout is not None:
        letters = read_layout(layout, shape).replace("D", "T")  # a volume's slices show alike
    elif len(shape) == 5:
        letters = "BTHW"[: channel_dim(shape)] + "C" + "BTHW"[channel_dim(shape) :]
    else:
        letters = "BTHW"
    if sorted(letters.replace("C", "")) != sorted("BTHW") or len(letters) != len(shape):
        raise ValueError(
            f"inputs must be clips of a layout such as 'BTCHW' or 'BCTHW', got shape "
            f"{tuple(shape)} and layout={layout!r}."
        )
    return letters


def _as_frames(clip: Tensor, letters: str) -> Tensor:
    """``(T, H, W, C)``."""
    if "C" not in letters:
        clip, letters = clip.unsqueeze(-1), letters + "C"
    return clip.permute(*(letters.index(letter) - 1 for letter in "THWC"))


def _draw_timeline(axis: "Axes", shares: Tensor) -> None:
    axis.bar(range(len(shares)), (100 * shares).tolist(), color=ACCENT)
    axis.set(xlabel="frame", ylabel="% in the set", xlim=(-0.5, len(shares) - 0.5))
    axis.locator_params(axis="x", integer=True)
    axis.spines[["top", "right"]].set_visible(False)

"""The plots of series and clips show the set where it lies, in every layout."""

import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from toys import randn

from captum_suffnec import SufficientMask
from captum_suffnec.visualization import plot_series, plot_video

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def explained(x, planted):
    """A result whose set is exactly the planted elements."""
    method = SufficientMask(lambda rows: (rows[:, planted] != 0).all(1) * 2.0)
    return method.explain(x, feature_mask=planted.long()[None], robust=False)


def series(channels=3, steps=40):
    planted = torch.zeros(channels, steps, dtype=torch.bool)
    planted[-1, 2:5] = planted[-1, -1] = True
    return randn(2, channels, steps), planted


@pytest.mark.parametrize(
    ("shape", "transposed", "layout"),
    [((3, 40), False, None), ((3, 40), True, None), ((8, 7), False, "BCT"), ((8, 7), True, "BTC")],
)
def test_a_series_shows_each_channel_and_marks_the_set(shape, transposed, layout):
    x, planted = series(*shape)
    given, where = (x.mT, planted.T) if transposed else (x, planted)
    axes = plot_series(explained(given, where), given, 1, layout=layout).axes
    for axis, values, own in zip(axes, x[1], planted, strict=True):
        np.testing.assert_allclose(axis.lines[0].get_ydata(), values)
        np.testing.assert_allclose(axis.lines[1].get_ydata(), values.where(own, torch.nan))
    assert [len(axis.patches) for axis in axes[-2:]] == [0, 2]
    assert "kept: prediction 2\nthe set removed: prediction 0" in axes[0].get_title("left")


def test_of_many_channels_those_with_the_set_are_shown_by_name_and_date():
    (x, planted), names = series(20), [*"abcdefghijklmnopqrs", r"$\bad$"]
    days = np.datetime64("2024-01-01") + np.arange(40)
    figure = plot_series(explained(x, planted), x, channel_names=names, times=days, max_channels=2)
    figure.savefig(io.BytesIO(), format="raw", dpi=20)  # typesetting the formula would raise
    assert [axis.get_ylabel() for axis in figure.axes] == ["a", r"$\bad$"]
    assert "2 of 20 channels, with 100% of the set" in figure.axes[0].get_title("left")
    assert figure.axes[1].lines[0].get_xdata()[3] == np.datetime64("2024-01-04")


@pytest.mark.parametrize(
    ("letters", "named"), [("BTCHW", False), ("BCTHW", False), ("BTHWC", False), ("BHWTC", True)]
)
def test_a_clip_shows_the_frames_that_hold_the_set(letters, named):
    x, planted = randn(1, 6, 8, 9, 3).sigmoid(), torch.zeros(1, 6, 8, 9, 3, dtype=torch.bool)
    planted[0, 4, 2:6, :3] = True
    given, where = (one.permute(*map("BTHWC".index, letters)) for one in (x, planted))
    result, layout = explained(given, where[0]), letters if named else None
    first, second, timeline = plot_video(result, given, layout=layout, max_frames=2).axes
    assert (first.get_title(), second.get_title()) == ("frame 0", "frame 4")
    shown = x.where(planted, 0.55 * x)[0, 4]
    np.testing.assert_allclose(second.images[0].get_array(), shown, atol=1e-6)
    assert [bar.get_height() for bar in timeline.patches] == pytest.approx([0] * 4 + [100 / 6, 0])


@pytest.mark.parametrize(
    ("plot", "shape", "options", "message"),
    [
        (plot_series, (2, 3, 4, 4), {}, "plot_video"),
        (plot_series, (2, 3, 4), {"layout": "BHW"}, "inputs must be series"),
        (plot_series, (2, 3, 4), {"channel_names": [*"abcd"]}, "3 entries, got 4.*layout"),
        (plot_series, (2, 4), {"times": [1, 2]}, "times must have 4"),
        (plot_video, (2, 3, 4), {}, "inputs must be clips"),
        (plot_video, (2, 3, 4, 4), {"layout": "BCHW"}, "inputs must be clips"),
    ],
)
def test_what_does_not_fit_is_named(plot, shape, options, message):
    x = torch.ones(shape)
    with pytest.raises(ValueError, match=message):
        plot(explained(x, x[0] > 0), x, **options)

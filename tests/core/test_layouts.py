"""A layout names the dimensions that ``shared_dims`` and ``smooth_dims`` number."""

import pytest
import torch
from toys import randn

from captum_suffnec import SufficientMask, metrics
from captum_suffnec.core.layouts import format_dims


@pytest.mark.parametrize(
    ("layout", "shape", "given", "dims"),
    [
        ("BT", (1, 9), {}, ((), (1,))),
        ("BTC", (1, 9, 2), {}, ((), (1,))),
        ("ncl", (1, 2, 9), {}, ((), (2,))),
        ("BTC", (1, 9, 2), {"shared_dims": -1}, ((2,), (1,))),
        ("BC", (1, 9), {}, ((), ())),
        ("BHW", (1, 8, 8), {}, ((), (1, 2))),
        ("BHWC", (1, 3, 8, 13), {}, ((3,), (1, 2))),
        ("BTCHW", (1, 3, 3, 8, 8), {}, ((2,), (1, 3, 4))),
        ("BCTHW", (1, 3, 3, 8, 8), {}, ((1,), (2, 3, 4))),
        ("BTHW", (1, 3, 8, 8), {}, ((), (1, 2, 3))),
        ("BTCHW", (1, 5, 2, 8, 8), {"shared_dims": (2, 3, 4)}, ((2, 3, 4), (1,))),
    ],
)
def test_a_layout_gives_the_dimensions(layout, shape, given, dims):
    assert format_dims(given.get("shared_dims"), None, (torch.ones(shape),), False, layout) == [
        dims
    ]


def test_a_clip_of_three_frames_keeps_its_frames_apart():
    clip = torch.ones(1, 3, 3, 6, 6)
    method = SufficientMask(lambda x: x[:, 1, :, 2, 2].sum(1))
    mask = method.explain(clip, layout="BTCHW", size=1).mask
    assert mask.nonzero().tolist() == [[0, 1, colour, 2, 2] for colour in range(3)]


def test_a_tuple_takes_a_layout_for_each_input_and_so_do_the_metrics():
    inputs = randn(2, 20, 3).abs() + 1, torch.ones(2, 2)

    def model(series, table):
        return series[:, 5:9, 1].mean(1) * table[:, 0]

    named, numbered = {"layout": ("BTC", None)}, {"smooth_dims": (1, None)}
    first, second = (SufficientMask(model).explain(inputs, **own) for own in (named, numbered))
    assert first.checks and all(map(torch.equal, first.attributions, second.attributions))
    sizes = (metrics.smallest_size(model, inputs, inputs, **own) for own in (named, numbered))
    assert torch.equal(*sizes)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("BT", r"names 2 dimensions, but inputs has shape \(1, 9, 2\)"),
        ("BTT", "each dimension once"),
        ("BTF", r"C \(channels\)"),
        (1, "each dimension once"),
        ("TBC", r"start with the batch.*transpose"),
        (("BTC", "BTC"), "2 entries"),
    ],
)
def test_a_wrong_layout_is_refused_with_its_cure(layout, message):
    with pytest.raises(ValueError, match=message):
        SufficientMask(pytest.fail).explain(torch.ones(1, 9, 2), layout=layout)

"""Views, against flips, slices and PyTorch's own resampling."""

import pytest
import torch
from torch.nn import functional
from toys import randn

from captum_suffnec.core.views import View


def seen(view, x, dims):
    return view([x[:, None, None]], [dims])[0][:, 0, 0]


def resampled(x, zoom, shift, mirror):
    """``grid_sample`` counts from -1 to 1 between the centres of the outer pixels."""
    axes = []
    for length, share in zip(x.shape[2:], shift, strict=True):
        axes.append(torch.linspace(-1, 1, length) / zoom + 2 * share * length / (length - 1))
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], -1)
    grid = grid.expand(len(x), *grid.shape)
    result = functional.grid_sample(x, grid, padding_mode="reflection", align_corners=True)
    return result.flip(-1) if mirror else result


@pytest.mark.parametrize("shape", [(8, 8), (7, 12), (5, 4, 6)], ids=str)
@pytest.mark.parametrize("zoom", [1.0, 1.25, 0.9])
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("form", [lambda value: value, torch.tensor], ids=["numbers", "tensors"])
def test_a_view_equals_grid_sample(shape, zoom, mirror, form):
    x, shift = randn(2, 3, *shape), (0.1, -0.15, 0.05)[: len(shape)]
    view, dims = View(form(mirror), form(zoom), form(shift)), tuple(range(2, x.dim()))
    want = resampled(x, zoom, shift, mirror)
    torch.testing.assert_close(seen(view, x, dims), want)
    last = seen(view, x.movedim(1, -1), tuple(dim - 1 for dim in dims))
    torch.testing.assert_close(last.movedim(-1, 1), want)


def test_a_zoom_needs_no_shift():
    x = randn(1, 2, 9, 9)
    torch.testing.assert_close(seen(View(zoom=1.5), x, (2, 3)), resampled(x, 1.5, (0, 0), False))


def test_a_mirror_flips_images_exactly_and_never_time():
    x = randn(2, 3, 4, 5)
    x[0, 0, 1, 1] = torch.nan
    torch.testing.assert_close(
        seen(View(mirror=True), x, (2, 3)), x.flip(3), atol=0, rtol=0, equal_nan=True
    )
    assert torch.equal(seen(View(mirror=True), x[1], (2,)), x[1])


def test_a_series_moves_by_whole_steps_and_is_reflected_at_its_end():
    series = torch.arange(8.0).view(1, 8, 1)
    assert seen(View(shift=(0.25,)), series, (1,)).flatten().tolist() == [2, 3, 4, 5, 6, 7, 6, 5]


def test_a_missing_value_moves_and_does_not_spread():
    series = torch.tensor([[0, 1, 2, torch.nan, 4, 5, torch.inf, 7]])
    moved = seen(View(shift=(0.03,)), series, (1,))
    assert torch.equal(moved.isnan(), series.isnan()) and torch.equal(moved.isinf(), series.isinf())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_long_input_keeps_its_places_at_any_precision(dtype):
    x, view = randn(1, 3000).to(dtype), View(zoom=1.06, shift=(0.02,))
    moved = seen(view, x, (1,))
    assert moved.dtype == dtype
    assert (moved - seen(view, x.float(), (1,))).abs().max() < 0.04


def test_unit_lengths_ids_and_inputs_without_places_are_left_alone():
    view = View(True, 1.2, (0.1,))
    rows = [randn(2, 1, 1, 3, 1, 1), torch.arange(16).view(1, 1, 1, 4, 4), randn(2, 1, 1, 5)]
    for before, after in zip(rows, view(rows, [(2, 3), (1, 2), ()]), strict=True):
        assert torch.equal(before, after)

"""Fills from the kept values, against closed forms and brute force."""

import pytest
import torch
from entries import AUTOMATIC, DEFAULT_NETWORK, FANS_QUERIES, METRICS, each
from toys import CLASSES, SOLVERS, Recorder, randn

from captum_suffnec import FANSAttribution, NecessaryMask, SufficientMask, solvers
from captum_suffnec.references import Interpolate
from captum_suffnec.references.interpolate import Extend

SHAPES = [(1,), (2,), (13,), (8, 8), (7, 10), (1, 9), (9, 1), (5, 4, 3), (3, 1, 6), (3, 4, 2, 5)]
shapes = pytest.mark.parametrize("shape", SHAPES, ids=str)
fills = pytest.mark.parametrize("fill", [Interpolate(), Extend()], ids=["interpolate", "extend"])


def filled(fill, x, keep):
    """The input as the model sees it."""
    keep = keep.expand_as(x)
    return x.where(keep, fill.fill(x, keep, torch.zeros(1))[:, 0])


def scattered(shape, above=0.5):
    """Two rows of three channels, and masks that keep at least one place."""
    scores = randn(2, 1, *shape, seed=1)
    best = scores.flatten(2).amax(2).view(2, 1, *[1] * len(shape))
    return randn(2, 3, *shape), (scores > above) | (scores == best)


def waves(side):
    places = torch.linspace(0, 1, side)
    return (2 + (3 * places[:, None]).sin() + (4 * places).cos()).view(1, 1, side, side)


@fills
@shapes
def test_a_fill_is_an_average_of_kept_values_alone(fill, shape):
    x, keep = scattered(shape)
    result = filled(fill, x, keep)
    assert torch.equal(result, filled(fill, x.where(keep, 50), keep))
    low, high = x.where(keep, 9).flatten(2).amin(2), x.where(keep, -9).flatten(2).amax(2)
    assert (result.flatten(2).amin(2) > low - 1e-5).all()
    assert (result.flatten(2).amax(2) < high + 1e-5).all()
    torch.testing.assert_close(filled(fill, 3 - 2 * x, keep), 3 - 2 * result)


@fills
@shapes
def test_nothing_kept_gives_each_channel_its_mean(fill, shape):
    x = randn(2, 3, *shape)
    result = filled(fill, x, torch.tensor(False)).flatten(2)
    torch.testing.assert_close(result, x.flatten(2).mean(2, keepdim=True).expand_as(result))


@fills
@shapes
def test_rows_and_channels_are_filled_apart(fill, shape):
    x, keep = randn(2, 3, *shape), randn(2, 3, *shape, seed=1) > 0.5
    together = filled(fill, x, keep)
    torch.testing.assert_close(together[1:, 2:], filled(fill, x[1:, 2:], keep[1:, 2:]))
    shared = keep[:, :1].expand_as(x)
    torch.testing.assert_close(filled(fill, x, shared), filled(fill, x, shared.contiguous()))


@fills
@shapes
def test_channels_may_come_last(fill, shape):
    x, keep = scattered(shape)
    bound = fill.along(tuple(range(1, len(shape) + 1)))
    last = filled(bound, x.movedim(1, -1).contiguous(), keep.movedim(1, -1))
    torch.testing.assert_close(last.movedim(-1, 1), filled(fill, x, keep))


@fills
@pytest.mark.parametrize("missing", [torch.nan, torch.inf])
def test_a_missing_value_does_not_spread(fill, missing):
    x, keep = torch.full((1, 2, 9, 9), 4.0), randn(1, 1, 9, 9) > 0
    x[0, 0, ::2, ::3] = x[0, 1] = missing
    values = fill.fill(x, keep.expand_as(x), torch.zeros(1))[0, 0]
    torch.testing.assert_close(values[0], torch.full((9, 9), 4.0))
    assert not values[1].any()


@fills
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_round_only_once(fill, dtype):
    x, keep = scattered((40, 40), above=2)
    x = (1000 + 100 * x).to(dtype)  # whose sum is past the range of float16
    want = filled(fill, x.float(), keep).to(dtype)
    torch.testing.assert_close(filled(fill, x, keep), want, rtol=2e-6, atol=0)


@pytest.mark.parametrize("side", [63, 64])
@pytest.mark.parametrize("hole", [True, False])
def test_no_outline_shows_on_a_smooth_image(side, hole):
    x, places = waves(side), torch.arange(side)
    keep = ((places[:, None] - 25).square() + (places - 36).square() < 14**2) ^ hole

    def steepest(image):
        return max(image.diff(dim=dim).abs().max() for dim in (2, 3))

    assert steepest(filled(Interpolate(), x, keep)) < 3 * steepest(x)
    assert steepest(x * keep) > 30 * steepest(x)


def test_specks_are_filled_with_what_they_hid():
    x = waves(64)
    assert (filled(Interpolate(), x, randn(64, 64) < 1) - x).abs().mean() < 0.005


@pytest.mark.parametrize("shape", [*SHAPES, (40, 33), (700,)], ids=str)
@pytest.mark.parametrize("above", [0.5, 9])
def test_extend_takes_a_nearest_kept_value(shape, above):
    _, keep = scattered(shape, above)
    names = torch.arange(keep[0].numel(), dtype=torch.float32).view(shape).expand(2, 1, *shape)
    taken = filled(Extend(), names, keep).flatten(1).round().long()
    places = torch.ones(shape).nonzero()
    distances = (places[:, None] - places).square().sum(2)
    for own, kept in zip(taken, keep.flatten(1), strict=True):
        assert kept[own].all()
        assert torch.equal(distances.gather(1, own[:, None])[:, 0], distances[:, kept].amin(1))


def test_extend_on_a_large_image_is_right_away_from_the_border_between_two_values():
    x, keep = torch.zeros(1, 1, 150, 150), torch.zeros(150, 150, dtype=torch.bool)
    keep[70, 10] = keep[70, 140] = True
    x[..., 75:] = 1
    wrong = (filled(Extend(), x, keep) - x).abs()
    assert wrong[..., :70].max() < 1e-5 and wrong[..., 80:].max() < 1e-5


@pytest.mark.parametrize("shape", [(7,), (4, 5), (3, 2, 3)], ids=str)
def test_the_gradient_of_a_soft_mask_is_exact(shape):
    x, soft = randn(1, 2, *shape).double(), randn(1, 1, *shape, seed=1).double().sigmoid()

    def fill(keep):
        return Interpolate().fill(x, keep.expand_as(x), torch.zeros(1))

    assert torch.autograd.gradcheck(fill, soft.requires_grad_(), fast_mode=True)


def test_no_mask_can_change_a_flat_input():
    x, soft = torch.full((1, 1, 16, 16), 5.0), (randn(1, 1, 16, 16) - 0.5).clamp(0, 1)
    soft[..., 8:] = 0
    values = Interpolate().fill(x, soft.requires_grad_(), torch.zeros(1))
    assert torch.autograd.grad(values.sum(), soft)[0].abs().max() < 1e-3


def spike():
    """A flat series but for one step, a model that reads the rise to it, and that step."""
    x = torch.ones(2, 1, 8)
    x[:, :, 5] = 9
    return lambda rows: rows[:, 0, 5] - rows[:, 0, 4], x, x[:1] > 1


OPTIONS = {"reference": Interpolate(), "smooth_dims": 2}


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize(
    "solver", [*SOLVERS, solvers.PenalizedGumbel(steps=40, learning_rate=0.2)], ids=str
)
def test_every_solver_reports_the_gaps_of_the_filled_input(cls, solver):
    model, x, _ = spike()
    solver = solvers.Gumbel(steps=10) if solver == "gumbel" else solver
    result = cls(model).explain(x, solver=solver, robust=False, **OPTIONS)
    kept, removed = (model(filled(Interpolate(), x, m)) for m in (result.mask, ~result.mask))
    torch.testing.assert_close(result.sufficiency_gap, (kept - 8).abs())
    torch.testing.assert_close(result.necessity_gap, removed.abs())
    assert result.mask[:, 0, 5].all()
    if isinstance(solver, solvers.PenalizedGumbel):  # whose penalty favours wide regions
        assert (result.size <= 4).all()
    else:
        assert result.size.tolist() == [1 if cls is NecessaryMask else 2] * 2
    assert not result.sufficiency_stderr.any()


@each([*METRICS, *AUTOMATIC, DEFAULT_NETWORK, *FANS_QUERIES])
def test_every_method_and_metric_takes_it(entry):
    model, x, step = spike()
    readings = entry(model, x, step, size=1, **OPTIONS)
    # Kept alone, the step fills the whole series. Removed, it leaves a flat one.
    want = {"sufficiency": 8, "necessity": 0, "kept": 0, "removed": 0, "unified": 4}
    sets = readings.get("mask", readings.get("proposal"))
    if sets is not None:
        kept, removed = (model(filled(Interpolate(), x, m)) for m in (sets, ~sets))
        want = {"sufficiency": (8 - kept).abs(), "necessity": removed.abs()}
    for name in want.keys() & readings.keys():
        assert (readings[name] - want[name]).abs().max() < 1e-4


def test_fans_fills_each_sample_from_its_own_values():
    model, x, step = spike()
    recorder, samples = Recorder(model), x[:1] + 0.1 * randn(40, 1, 8)
    options = {"samples": samples, "radius": 5.0, "threshold": 4.0, **OPTIONS}
    score = FANSAttribution(recorder).score(x[:1], step, **options)
    rows = torch.cat(recorder.passes)
    for keep in (step, ~step):
        for want in filled(Interpolate(), samples, keep):
            assert (rows - want).abs().amax((1, 2)).min() < 1e-5
    assert score.status == ["found"]


def test_inputs_that_it_cannot_fill_are_refused():
    method = SufficientMask(lambda x: x.flatten(1).sum(1).float())
    with pytest.raises(ValueError, match="or smooth_dims"):
        method.explain(torch.ones(1, 4), reference=Interpolate())
    with pytest.raises(ValueError, match="needs float inputs"):
        method.explain(torch.ones(1, 3, 8, 8, dtype=torch.uint8), reference=Interpolate())

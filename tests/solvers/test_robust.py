"""Robust sets: compact, true under other fills and views, and still found where they are tiny."""

import math

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn import functional
from toys import CLASSES, Recorder, convnet, randn

from captum_suffnec import (
    FANSAttribution,
    NecessaryMask,
    SufficientMask,
    UnifiedMask,
    metrics,
    references,
)

FILLS, VIEWS = {"interpolate", "extend", "blur"}, {"shift", "mirror"}


def pieces(mask):
    return ndimage.label(mask[0, 0].numpy(), np.ones((3,) * (mask.dim() - 2)))[1]


def contrast(x):
    """Stripes anywhere are the evidence. Cutting stripes out of a plain area would do as well."""
    return (x[..., 1:] - x[..., :-1]).square().flatten(1).sum(1) / 8 - 6


def striped(*shape, side=8):
    x = 1.5 + 0.01 * randn(1, 1, *shape)
    where = (..., *(slice(n // 2 - 2, n // 2 - 2 + side) for n in shape))
    x[where] += 0.9 * torch.tensor([1.0, -1.0]).repeat(side // 2)
    near = torch.zeros_like(x, dtype=torch.bool)
    near[(..., *(slice(part.start - 3, part.stop + 3) for part in where[1:]))] = True
    return x, near


@pytest.mark.parametrize("cut", [{}, {"size": 100}])
def test_a_sufficient_set_lies_on_the_evidence_and_does_not_draw_it(cut):
    x, near = striped(32, 32)
    result = SufficientMask(contrast, activation="sigmoid").explain(x, **cut)
    assert result.robust.tolist() == [True] and result.checks.keys() == FILLS | VIEWS
    assert (result.mask & near).sum() >= 0.8 * result.mask.sum() and pieces(result.mask) <= 2
    level = x.where(result.mask, 1.5)  # a fill that no search has seen
    assert contrast(level) > 0


def test_without_checks_the_same_model_is_fooled_and_the_audit_says_so():
    x, _ = striped(32, 32)
    result = SufficientMask(contrast, activation="sigmoid").explain(x, robust=False)
    assert result.sufficiency_gap <= result.tolerance and contrast(x.where(result.mask, 1.5)) < 0
    assert result.checks == {} and not result.robust and "robust" not in repr(result)
    assert not metrics.audit(contrast, x, result.mask, activation="sigmoid", alpha=1).robust


def test_robust_false_shows_the_model_no_other_fill():
    x, _ = striped(16, 16, side=4)
    model = Recorder(contrast)
    SufficientMask(model).explain(x, robust=False)
    shares = torch.cat(model.passes) / x
    assert shares.min() >= 0 and shares.max() <= 1 + 1e-6


@pytest.mark.parametrize(
    ("shape", "side", "options"),
    [((16, 16, 16), 4, {}), ((400,), 60, {"shared_dims": 1, "smooth_dims": 2})],
)
def test_volumes_and_series_are_checked_too(shape, side, options):
    x, near = striped(*shape, side=side)
    result = SufficientMask(contrast, activation="sigmoid").explain(x, **options)
    assert result.robust and ("mirror" in result.checks) == (len(shape) > 1)
    assert (result.mask & near).sum() >= 0.7 * result.mask.sum()


def bright(x):
    """How much is far brighter than the background, wherever it is."""
    return (x - 1).relu().flatten(1).sum(1)


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize(
    "places",
    [
        [(slice(40, 42), slice(13, 15))],
        [(30, slice(8, 56))],
        [(slice(at, at + 3), slice(to, to + 3)) for at, to in ((5, 50), (30, 8), (52, 40), (9, 9))],
    ],
    ids=["tiny", "thin", "scattered"],
)
def test_evidence_that_is_tiny_thin_or_scattered_is_still_found(cls, places):
    truth = torch.zeros(1, 1, 64, 64, dtype=torch.bool)
    for place in places:
        truth[(0, 0, *place)] = True
    result = cls(bright).explain((0.2 * randn(1, 1, 64, 64)).masked_fill(truth, 6))
    assert result.robust and any(own.isfinite() for own in result.checks.values())
    assert (result.mask & truth).sum() >= 0.85 * truth.sum() and result.size <= 2 * truth.sum()


def test_a_necessary_set_takes_every_copy_of_the_evidence():
    x = 0.2 * randn(1, 1, 48, 48)
    x[..., 6:12, 6:12], x[..., 30:36, 34:40] = 4, 3.5

    def brightest(rows):
        return functional.avg_pool2d(rows, 4, 1).flatten(1).amax(1)

    result = NecessaryMask(brightest).explain(x, rtol=0.2)
    assert brightest(x * ~result.mask) <= 0.8 and result.size <= 3 * 72 and result.robust


def test_a_mirror_is_left_out_for_the_example_that_it_changes():
    def reads(x):  # bright to the left of dark, anywhere
        return (x[..., :-2].relu() * (-x[..., 2:]).relu()).flatten(1).sum(1)

    x = 0.05 * randn(2, 1, 32, 32)
    x[..., 10:20, 10:14], x[..., 10:20, 14:18] = 2, -2
    x[1, :, 10:20, 18:22] = 2  # the same in a mirror
    result = SufficientMask(reads).explain(x)
    assert result.checks["mirror"].isnan().tolist() == [True, False] and result.robust.all()
    assert result.fraction.max() < 0.15


def test_no_check_is_fair_where_the_level_is_the_signal():
    x = 1 + 0.1 * randn(1, 1, 32, 32)
    result = SufficientMask(lambda rows: rows[:, 0, 4:10, 4:10].mean((1, 2))).explain(x)
    assert all(own.isnan() for own in result.checks.values()) and result.robust
    assert result.mask[0, 0, 4:10, 4:10].sum() == result.size


def test_a_check_reports_the_share_that_plain_passes_give():
    model, x = convnet(), 3 * randn(1, 3, 32, 32)
    result = UnifiedMask(model).explain(x, target=1, size=0.3)
    blurred = references.Blur(2).baseline(x, (2, 3))
    whole, kept, removed, empty = (
        model(rows)[0, 1].item()
        for rows in (x, x.where(result.mask, blurred), x.where(~result.mask, blurred), blurred)
    )
    worse = max(0, (whole - kept) / (whole - empty), (removed - empty) / (whole - empty))
    assert result.checks["blur"].item() == pytest.approx(worse, abs=1e-4)
    assert result.robust == all(not own > 0.5 for own in result.checks.values())


@pytest.mark.parametrize("cls", CLASSES)
def test_the_audit_and_the_size_metric_agree_with_the_result(cls):
    x, _ = striped(24, 24)
    result = cls(contrast, activation="sigmoid").explain(x)
    options = {"activation": "sigmoid", "alpha": result.alpha}
    audit = metrics.audit(contrast, x, result.mask, **options)
    torch.testing.assert_close(audit.checks, result.checks, equal_nan=True)
    assert (
        audit.robust
        == result.robust
        == metrics.audit(contrast, x, result.mask, activation="sigmoid").robust
    )
    plain, robust = (
        metrics.smallest_size(contrast, x, result.attributions, robust=one, **options)
        for one in (False, True)
    )
    assert plain <= robust
    # Holes draw stripes, so a necessary set passes at a few sizes only, which a scan may step over.
    assert robust <= result.size or cls is NecessaryMask


@pytest.mark.parametrize("solver", ["exhaustive", "beam", "swap", "auto"])
def test_every_solver_keeps_to_the_checks(solver):
    """Under zeros, any bright patch has an outline. Only one has stripes."""
    x = 1.5 + 0.01 * randn(1, 1, 24, 24)
    x[..., 8:16, 8:16] += 0.9 * torch.tensor([1.0, -1.0]).repeat(4)
    patches = torch.arange(9).view(3, 3).repeat_interleave(8, 0).repeat_interleave(8, 1)
    method = SufficientMask(lambda rows: 4 * contrast(rows) + 18, activation="sigmoid")
    result = method.explain(x, feature_mask=patches, solver=solver)
    assert result.robust and torch.equal(result.mask[0, 0], patches == 4)


def test_the_set_depends_on_neither_seed_nor_batch_nor_pass_size():
    x, _ = striped(24, 24)
    method = SufficientMask(contrast, activation="sigmoid")
    alone = method.explain(x).mask
    batch = method.explain(torch.cat([x.roll(5, 2), x]), seed=5, internal_batch_size=3).mask[1:]
    assert (alone & batch).sum() >= 0.9 * (alone | batch).sum()


def test_a_robust_search_of_a_large_input_takes_at_most_160_passes():
    result = SufficientMask(contrast, activation="sigmoid").explain(striped(96, 96, side=24)[0])
    assert result.robust and result.n_evaluations <= 160


def test_a_check_that_the_model_cannot_answer_is_left_out():
    def binary_only(x):
        blurred = (x.abs() - 1).abs().amin((1, 2, 3)) > 1e-3
        return x.square().sum((1, 2, 3)).where(~blurred | (x == 0).flatten(1).all(1), math.nan)

    result = SufficientMask(binary_only).explain(randn(1, 1, 3, 3).sign(), solver="beam")
    assert result.checks["blur"].isnan() and result.status != ["unmet"]


def test_fans_sets_are_compact():
    method, (x, near) = FANSAttribution(contrast), striped(32, 32, side=10)
    compact, free = (method.explain(x, robust=one) for one in (None, False))
    assert pieces(compact.mask) <= 2 and compact.checks and not free.checks
    descents = [method.explain(x, robust=one, solver="gumbel").mask for one in (None, False)]
    assert pieces(descents[0]) <= 2 < pieces(descents[1])
    assert (compact.mask & near).sum() >= 0.8 * compact.mask.sum()


def test_robust_needs_smooth_dimensions_and_a_bool():
    method, x = SufficientMask(lambda rows: rows.sum(1)), torch.ones(1, 4)
    assert method.explain(x).robust and method.explain(x).checks == {}
    with pytest.raises(ValueError, match="smooth_dims"):
        method.explain(x, robust=True)
    with pytest.raises(TypeError, match="robust must be"):
        method.explain(x, robust="yes")


def with_a_table(x, table):
    return contrast(x.float()) * table[:, 1] - 3 * (1 - table[:, 1])


@pytest.mark.parametrize("kind", ["marginal", "interpolate", "double", "fixed", "nan", "groups"])
def test_a_robust_search_takes_the_problem_in_any_form(kind):
    x, near = striped(24, 24)
    donors = references.Marginal(1.5 + 0.01 * randn(40, 1, 24, 24))
    patches = torch.arange(64).view(8, 8).repeat_interleave(3, 0).repeat_interleave(3, 1)
    options = {
        "marginal": {"reference": donors, "n_samples": 4},
        "interpolate": {"reference": references.Interpolate()},
        "fixed": {"fixed": torch.arange(24) < 2, "baselines": 1.5},
        "groups": {"reference": donors, "n_samples": 4, "feature_mask": patches},
    }.get(kind, {})
    x[..., 0, 0] = math.nan if kind == "nan" else 1.5
    method = SufficientMask(lambda rows: contrast(rows.nan_to_num(1.5)), activation="sigmoid")
    result = method.explain(x.double() if kind == "double" else x, **options)
    assert result.robust and result.status != ["unmet"] and result.fraction < 0.3
    assert (result.mask & near).sum() >= 0.7 * result.mask.sum()


def test_a_table_beside_an_image_shares_its_robust_set():
    x, near = striped(24, 24)
    result = SufficientMask(with_a_table, activation="sigmoid").explain((x, torch.ones(1, 4)))
    image, table = result.mask
    assert result.robust and table[0, 1] and (image & near).sum() >= 0.7 * image.sum()

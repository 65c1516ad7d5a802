"""References against closed forms, and the honesty of sampled reports."""

import numpy as np
import pandas as pd
import pytest
import torch
from entries import ENTRIES, FANS_BASED, each
from scipy.ndimage import gaussian_filter
from toys import SOLVERS, Recorder, all_sets, chosen, mlp, needs_both, randn

from captum_suffnec import NecessaryMask, SufficientMask, metrics, references


def test_blur_equals_a_gaussian_filter_that_ignores_the_border():
    x = randn(2, 3, 21, 30).double()

    def smooth(values):
        return gaussian_filter(values, (0, 0, 2, 2), mode="constant", truncate=20)

    want = smooth(x.numpy()) / smooth(np.ones(x.shape))
    np.testing.assert_allclose(references.Blur(2).baseline(x, (2, 3)), want, atol=1e-9)


def test_blur_follows_smooth_dims():
    x = randn(1, 40, 2)
    result = SufficientMask(lambda rows: rows[:, 20, 0]).explain(
        x, reference=references.Blur(), smooth_dims=1
    )
    assert result.baseline_prediction == references.Blur().baseline(x, (1,))[0, 20, 0]
    assert result.mask.nonzero().tolist() == [[0, 20, 0]]


def conditional_mean(mean, covariance, x, kept):
    regression = covariance[:, kept] @ torch.linalg.pinv(covariance[kept][:, kept], rtol=1e-9)
    return mean + regression @ (x - mean)[kept]


@pytest.mark.parametrize("rank", [2, 4])
def test_gaussian_gives_exact_conditional_means_also_when_singular(rank):
    factor, mean, weights = randn(4, rank).double(), randn(4, seed=1).double(), randn(4, seed=2)
    covariance, weights = factor @ factor.T, weights.double()
    x, sets = mean + factor @ randn(rank, seed=3).double(), all_sets(4)
    gaps, errors = metrics.sufficiency_gap(
        lambda rows: rows @ weights,
        x.expand(len(sets), -1),
        sets,
        reference=references.Gaussian(mean, covariance),
        return_stderr=True,
    )
    want = [(conditional_mean(mean, covariance, x, kept) - x) @ weights for kept in sets]
    torch.testing.assert_close(gaps, torch.stack(want).abs(), atol=1e-6, rtol=0)
    assert errors.max() < 1e-6


def test_gaussian_gives_the_conditional_variance_whatever_the_units():
    units = torch.tensor([1e-6, 1e6], dtype=torch.float64)
    covariance = torch.tensor([[1, 0.8], [0.8, 1]]) * units.outer(units)
    reference = references.Gaussian(torch.zeros(2), covariance)
    draws = reference.draw(40_000, torch.Generator().manual_seed(0))
    filled = reference.fill(2 * units[None], torch.tensor([[True, False]]), draws)[0, :, 1] / 1e6
    assert filled.mean() == pytest.approx(1.6)
    assert filled.var() == pytest.approx(0.36, rel=0.05)


@pytest.mark.parametrize(
    "convert", [torch.clone, torch.Tensor.numpy, lambda t: pd.DataFrame(t.numpy())]
)
def test_rows_come_as_tensors_arrays_or_frames(convert):
    rows = randn(50, 3)
    rows[:, 2] = 7
    fitted = references.Gaussian.fit(convert(rows))
    torch.testing.assert_close(fitted.covariance.float(), rows.T.cov())
    for reference in (fitted, references.Marginal(convert(rows))):
        result = SufficientMask(lambda x: x.sum(1)).explain(randn(1, 3), reference=reference)
        assert result.baseline_prediction.item() == pytest.approx(
            float(rows.sum(1).mean()), abs=1e-5
        )


def test_frames_with_bool_columns_work_and_text_columns_are_named_as_the_cause():
    frame = pd.DataFrame({"age": [30.5, 41.0], "smoker": [True, False]})
    assert references.Marginal(frame).rows.tolist() == [[30.5, 1], [41, 0]]
    with pytest.raises(TypeError, match="Encode text"):
        references.Marginal(frame.assign(city=["Oslo", "Lima"]))
    with pytest.raises(ValueError, match="positive semi-definite"):
        references.Gaussian([0, 0], [[1, 2], [2, 1]])


@each(ENTRIES, but=FANS_BASED)
def test_a_one_hot_group_is_filled_from_one_donor(entry):
    donors = torch.cat([torch.eye(3).repeat(4, 1), randn(12, 2)], 1)
    model, reference = Recorder(lambda x: 5 * x[:, 0] + x[:, 3]), references.Marginal(donors)
    options = {"other_reference": reference} if entry.name == "audit" else {}
    options |= {"feature_mask": torch.tensor([0, 0, 0, 1, 2]), "reference": reference}
    entry(model, donors[:2], torch.arange(5) == 3, size=1, **options)
    totals = torch.cat(model.passes)[:, :3].sum(1)  # a soft mask blends two one-hot rows
    torch.testing.assert_close(totals, torch.ones_like(totals))


def test_the_inputs_of_a_tuple_share_their_donors():
    donors = randn(5000, 1)
    result = SufficientMask(lambda a, b: (a - b).abs()).explain(
        (torch.ones(1, 1), torch.zeros(1, 1)),
        reference=(references.Marginal(donors), references.Marginal(donors)),
    )
    assert result.baseline_prediction == 0


def test_a_small_marginal_is_exact_and_a_large_one_is_not():
    method, x = SufficientMask(lambda rows: rows.sum(1)), torch.full((1, 3), 4.0)
    small = method.explain(x, size=1, reference=references.Marginal(randn(20, 3)))
    large = method.explain(x, size=1, reference=references.Marginal(randn(9000, 3)))
    assert small.status == ["optimal"] and small.sufficiency_stderr == 0
    assert large.status == ["found"] and large.sufficiency_stderr > 0


class Uniform(references.SampledReference):
    def draw(self, n_samples, generator):
        return 0.2 * torch.rand(n_samples, 6, generator=generator)


class Shrunk(references.SampledReference):
    """Conditional: a random share of the example's own values."""

    def draw(self, n_samples, generator):
        return 0.2 * torch.rand(n_samples, 1, generator=generator)

    def fill(self, inputs, keep, draws):
        return inputs.unsqueeze(1) * draws


class Halved(references.FixedReference):
    def baseline(self, inputs, smooth_dims):
        return inputs / 2


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "reference",
    [
        Uniform(),
        Shrunk(),
        Halved(),
        references.Marginal(0.1 * randn(500, 6)),
        references.Gaussian(torch.zeros(6), 0.01 * torch.eye(6)),
    ],
    ids=lambda reference: type(reference).__name__,
)
def test_every_reference_with_every_solver_and_the_metrics(reference, solver):
    x = torch.ones(2, 6)
    result = SufficientMask(needs_both).explain(x, reference=reference, solver=solver)
    assert chosen(result.mask) == {1, 3}
    gaps = metrics.necessity_gap(needs_both, x, result.mask, reference=reference)
    torch.testing.assert_close(gaps, result.necessity_gap)


def test_candidates_share_draws_and_the_report_gets_fresh_ones():
    model = Recorder(lambda x: x[:, :4].sum(1))
    SufficientMask(model).explain(
        torch.ones(1, 6), size=1, reference=Uniform(), n_samples=5, solver="exhaustive"
    )
    search, report = model.passes[-2].view(6, 5, 6), model.passes[-1].view(2, 5, 6)
    assert (search[:5, :, 5] == search[0, :, 5]).all()
    assert not torch.isin(report[0, :, 5], search[:, :, 5]).any()


@pytest.mark.parametrize("metric", [metrics.sufficiency_gap, metrics.necessity_gap])
@pytest.mark.parametrize(
    "reference", [references.Marginal(randn(100, 4)), references.Gaussian.fit(randn(100, 4))]
)
def test_standard_errors_match_the_spread_over_seeds(metric, reference):
    def model(x):
        return x.square().sum(1)

    options = {"reference": reference, "n_samples": 64, "return_stderr": True}
    x, mask = torch.full((1, 4), 3.0), torch.tensor([True, True, False, False])
    runs = torch.tensor([metric(model, x, mask, seed=seed, **options) for seed in range(100)])
    assert runs[:, 1].mean().item() == pytest.approx(runs[:, 0].std().item(), rel=0.2)


@pytest.mark.parametrize("cls", [SufficientMask, NecessaryMask])
def test_sets_fitted_to_few_draws_grow_and_their_status_tells_the_truth(cls):
    result = cls(mlp(8, 1)).explain(
        2 * randn(60, 8), reference=references.Marginal(randn(5000, 8, seed=1)), n_samples=32
    )
    status = np.array(result.status)
    missed = (result.unified_gap > result.tolerance).numpy()
    assert ((status == "unmet") == missed)[status != "trivial"].all()
    assert (status == "found").sum() > 3 * (status == "unmet").sum()


def test_a_difference_within_sampling_error_is_trivial():
    method, x = SufficientMask(lambda rows: rows.sum(1)), torch.full((1, 6), 0.1)
    results = [method.explain(x, size=1, reference=Uniform(), seed=seed) for seed in range(40)]
    assert sum(result.status == ["trivial"] for result in results) >= 34  # two sigma: 95%

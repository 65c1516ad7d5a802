"""Inputs on which a search could return a poor set without a word."""

import pytest
import torch
from toys import chosen, convnet, mlp, randn

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, metrics, references


def test_a_nan_gradient_on_silence_does_not_reach_the_other_features():
    def loudness(x):
        return x.unflatten(1, (-1, 8)).square().sum(2).sqrt().sum(1)

    x = 0.001 * randn(1, 512)
    x[0, 128:160], x[0, 400:] = 1, 0
    result = SufficientMask(loudness).explain(x, size=32, solver="gumbel")
    assert chosen(result.mask) == set(range(128, 160))


@pytest.mark.parametrize(
    "model", [lambda x: x.round().sum(1), lambda x: x.sum(1) + (0 * x).sum(1).sqrt()]
)
def test_a_descent_with_no_slope_to_follow_turns_to_hard_sets(model):
    x = torch.full((1, 50), 0.01).index_fill(1, torch.tensor([3, 40]), 9)
    assert chosen(SufficientMask(model).explain(x, solver="gumbel").mask) == {3, 40}
    with pytest.raises(ValueError, match=r"without gradients.*feature_mask"):
        SufficientMask(model).explain(torch.ones(1, 5000))


def test_a_batch_mate_chooses_neither_the_solver_nor_its_estimates():
    weights = torch.zeros(600)
    weights[:5] = torch.tensor([5.0, 4, 3, 2, 1])

    def model(x, stepped):
        return torch.where(stepped, x.round(), x) @ weights

    x, stepped = torch.ones(2, 600), torch.tensor([[True], [False]])
    for order in ([0, 1], [1, 0]):
        options = {"additional_forward_args": stepped[order], "size": 40}
        result = SufficientMask(model).explain(x, **options)
        assert result.solver == [["beam", "gumbel"][i] for i in order]
        swap = SufficientMask(model).explain(x, solver="swap", **options)
        assert (swap.n_evaluations > 600).tolist() == stepped[order, 0].tolist()


def test_pixels_that_the_model_never_reads_do_not_fill_a_budget():
    weights = torch.zeros(24, 24)
    weights[4:8, 4:8], weights[20, 20] = 1, 1
    result = NecessaryMask(lambda x: (x[:, 0] * weights).sum((1, 2))).explain(
        torch.ones(1, 1, 24, 24), size=0.5
    )
    assert torch.equal(result.mask[0, 0], weights > 0)


@pytest.mark.parametrize(("model", "shape"), [(mlp(300), (300,)), (convnet(), (3, 12, 12))])
def test_a_descent_never_returns_a_set_that_is_worse_than_none(model, shape):
    result = UnifiedMask(model).explain(3 * randn(24, *shape), target=0, size=9, solver="gumbel")
    assert (result.unified_gap <= (result.prediction - result.baseline_prediction).abs()).all()


@pytest.mark.parametrize(
    ("prediction", "empty", "options", "trivial"),
    [
        (0.008, 1e-4, {}, False),
        (1e-4, 0.008, {}, False),
        (0.992, 0.9999, {}, False),
        (1e-6, 2e-4, {}, True),
        (1e-6, 2e-4, {"atol": 1e-5}, False),
        (0.505, 0.5, {}, True),
    ],
)
def test_probabilities_are_trivial_by_their_log_odds(prediction, empty, options, trivial):
    end, origin = torch.tensor([prediction, empty]).logit()
    method = SufficientMask(lambda x: origin + (end - origin) * x[:, 1], activation="sigmoid")
    result = method.explain(torch.ones(1, 3), **options)
    assert result.status == ["trivial" if trivial else "optimal"]
    assert chosen(result.mask) == (set() if trivial else {1})


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_sample_that_missed_a_rare_donor_does_not_claim_to_be_exact(value):
    donors = torch.zeros(4000, 2)
    donors[0, 1] = 100
    arguments = (lambda x: x.sum(1), torch.tensor([[value, 0]]), torch.tensor([True, False]))
    options = {"reference": references.Marginal(donors), "return_stderr": True}
    gap, stderr = metrics.sufficiency_gap(*arguments, n_samples=50, **options)
    assert gap == 0 < stderr
    gap, stderr = metrics.sufficiency_gap(*arguments, n_samples=4000, **options)
    assert gap.item() == pytest.approx(0.025, rel=1e-3) and stderr == 0

"""Every method's scores are read by its own convention, alone as in ``compare``."""

import numpy as np
import pytest
import torch
from captum.attr import FeatureAblation, InputXGradient, IntegratedGradients, ShapleyValueSampling
from toys import Recorder, mlp, plain_gaps, randn

from captum_suffnec import metrics


def additive_problem(seed):
    """A linear output, groups of uneven sizes, and each group's true effect."""
    n_groups = 3 + seed % 9
    groups = torch.cat([torch.arange(n_groups), (3 * randn(20, seed=seed).abs()).long() % n_groups])
    weights, x = randn(len(groups), seed=seed + 100), randn(6, len(groups), seed=seed + 200)
    effects = torch.zeros(6, n_groups).index_add_(1, groups, x * weights)
    return lambda rows: torch.stack([rows @ weights, 0 * rows[:, 0]], 1), x, groups[None], effects


@pytest.mark.parametrize("activation", [None, "softmax"])
@pytest.mark.parametrize("seed", range(8))
def test_exact_attributions_give_the_true_evidence_whatever_their_convention(seed, activation):
    model, x, groups, effects = additive_problem(seed)
    evidence = effects * effects.sum(1, keepdim=True).sign()
    top = (evidence >= evidence.topk(2).values[:, -1:])[:, groups[0]]
    read = (lambda rows: model(rows).softmax(1)) if activation else model
    want, _ = plain_gaps(lambda rows: read(rows)[:, 0], x, top)
    problem = {"target": 0, "feature_mask": groups, "size": 2, "activation": activation}
    exact = {
        "shared out": IntegratedGradients(model).attribute(x, target=0).float(),
        "repeated": FeatureAblation(model).attribute(x, target=0, feature_mask=groups),
    }
    exact["rescaled"] = 1e-3 * exact["repeated"]
    compared = metrics.compare(model, x, exact, batch_size=4, **problem)
    for scores, values in zip(exact.values(), compared.values["sufficiency_gap"], strict=False):
        np.testing.assert_allclose(values, want, atol=1e-4)
        alone = metrics.sufficiency_gap(model, x, scores, **problem)
        np.testing.assert_allclose(alone, want, atol=1e-4)


@pytest.mark.parametrize("row", [[1.0, 0, 0, 0, 1], [0.25, 0.25, 0.25, 0.25, 1]])
def test_a_wide_group_is_not_buried_even_if_its_shares_are_equal(row):
    weights, groups = torch.tensor([5.0, 5, 5, 5, 2]), torch.tensor([[0, 0, 0, 0, 1]])
    x = torch.tensor([row])
    gap = metrics.sufficiency_gap(
        lambda z: z @ weights, x, x * weights, feature_mask=groups, size=1
    )
    assert gap == 2


def test_a_pixels_channels_add_up_against_a_column():
    image, column = torch.tensor([1.0, 2, 3]).view(1, 3, 1, 1), torch.tensor([[4.0]])
    inputs = (image, column)
    gap = metrics.sufficiency_gap(lambda a, b: a.sum((1, 2, 3)) + b[:, 0], inputs, inputs, size=1)
    assert gap == 4


@pytest.mark.parametrize("seed", range(4))
def test_importances_and_their_logarithms_score_alike(seed):
    weights = randn(12, seed=seed)
    x = -randn(32, 12, seed=seed + 10).abs() * weights.sign()
    importance = (x * weights).abs()
    forms = {"plain": importance, "log": importance.log(), "shifted": importance - 1}
    forms["negated effects"] = -x * weights
    values = metrics.compare(lambda z: z @ weights, x, forms, size=3).values["unified_gap"]
    want = importance.sum(1) - importance.topk(3).values.sum(1)
    np.testing.assert_allclose(values[:4], want.expand(4, -1), atol=1e-4)


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_signed_methods_beat_the_control_below_the_baseline_of_a_network(activation):
    model, x = mlp(24), randn(128, 24) / 2
    x = x[model(x).softmax(1)[:, 0] < model(0 * x).softmax(1)[:, 0]]
    x = x[model(x)[:, 0] < model(0 * x)[:, 0]]
    methods = [IntegratedGradients(model), InputXGradient(model), FeatureAblation(model)]
    methods.append((ShapleyValueSampling(model), {"n_samples": 5}))
    result = metrics.compare(model, x, methods, target=0, size=2, activation=activation)
    for name in result.methods[:-1]:
        assert result.difference(name).high < 0
        assert result.difference(name, metric="deletion_area").high < 0


def test_only_doubtful_scores_below_the_baseline_cost_rows():
    def rows(x, scores):
        model = Recorder(lambda z: z.sum(1))
        metrics.sufficiency_gap(model, x, scores)
        return sum(map(len, model.passes))

    x = torch.arange(1.0, 41).view(1, 40)
    plain = rows(-x, x)
    assert max(rows(x, -x), rows(-x, -x)) <= plain + 1  # f_empty
    assert rows(-x, -x.sqrt()) <= plain + 28

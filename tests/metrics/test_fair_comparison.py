"""A method scores in ``compare`` as it does alone, and the table says no more than is known."""

import re

import numpy as np
import pytest
import torch
from captum.attr import FeatureAblation, IntegratedGradients, NoiseTunnel
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from toys import mlp, plain_gaps, randn

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, metrics, quantus_explain
from captum_suffnec.metrics.comparison.intervals import Estimate, estimate_mean

pytestmark = pytest.mark.filterwarnings("ignore:The result is")


def squared(a, b):
    return (a - b) ** 2


@pytest.mark.parametrize("seed", range(6))
def test_our_classes_score_as_they_do_alone(seed):
    model, x = mlp(8, seed=seed), 2 * randn(9, 8, seed=seed)
    cls = (SufficientMask, NecessaryMask, UnifiedMask)[seed % 3]
    question = ({"activation": "softmax"}, {"distance": squared})[seed % 2]
    problem = {"target": seed % 3, "size": 3 + seed % 4, "baselines": seed / 10}
    methods = {"plain": cls(model), "wrapped": cls(lambda z: model(z))}
    result = metrics.compare(model, x, methods, batch_size=4, **question, **problem)
    alone = cls(model, **question).explain(x, **problem)
    for side in ("sufficiency_gap", "necessity_gap"):
        want = getattr(alone, side).expand(2, -1)
        np.testing.assert_allclose(result.values[side][:2], want, atol=1e-5)
    assert methods["plain"].activation is methods["plain"].distance is None


def test_a_class_whose_own_model_has_the_softmax_is_not_given_another():
    model, x = mlp(8), 2 * randn(6, 8)
    methods = {
        "inside": UnifiedMask(lambda z: model(z).softmax(1)),
        "told": UnifiedMask(model),
        "tunnel": (NoiseTunnel(UnifiedMask(model)), {"nt_samples": 1, "stdevs": 0.0}),
    }
    gaps = metrics.compare(model, x, methods, activation="softmax", size=1).values["unified_gap"]
    np.testing.assert_allclose(gaps[:3], gaps[[0, 0, 0]], atol=1e-5)


def test_a_bool_set_is_cut_to_the_budget_and_never_filled_up():
    x = torch.ones(3, 8)
    sets = torch.arange(8) < torch.tensor([[0], [2], [8]])
    result = metrics.compare(lambda z: z.sum(1), x, {"sets": sets}, size=4)
    assert result.values["sufficiency_gap"][0].tolist() == [8, 6, 4]


@pytest.mark.parametrize("seed", range(4))
def test_given_scores_get_what_each_single_metric_gives(seed):
    model, x = mlp(9, seed=seed), randn(10, 9, seed=seed)
    groups = torch.tensor([[0, 0, 0, 1, 2, 3, 3, 4, 5]]) if seed % 2 else None
    problem = {"target": 1, "feature_mask": groups, "activation": "softmax" if seed > 1 else None}
    scores = {
        "ig": IntegratedGradients(model).attribute(x, target=1).float(),
        "ablation": FeatureAblation(model).attribute(x, target=1, feature_mask=groups),
        "noise": randn(10, 9, seed=9),
    }
    result = metrics.compare(model, x, scores, size=2, batch_size=3, **problem)
    for row, one in enumerate(scores.values()):
        along = problem | {"sizes": result.sizes}
        alone = {
            "unified_gap": metrics.unified_gap(model, x, one, size=2, **problem),
            "necessity_area": metrics.size_curves(model, x, one, **along).necessity_area,
            "insertion_area": metrics.insertion_curve(model, x, one, **along).area,
        }
        for name, want in alone.items():
            np.testing.assert_allclose(result.values[name][row], want, atol=1e-5)


def test_the_control_does_not_favour_a_group_for_its_size():
    groups, x = torch.tensor([[0] * 20 + [1, 2, 3]]), torch.ones(400, 23)
    result = metrics.compare(lambda z: z[:, 0], x, {}, feature_mask=groups, size=1, batch_size=400)
    assert result.estimate("random", "sufficiency_gap").mean == pytest.approx(0.75, abs=0.07)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("labels", [torch.tensor([1, 0, 1]), torch.tensor([[1.0], [0], [1]])])
def test_labels_are_no_index_into_one_logit(shape, labels):
    def logit(z):
        return (z @ torch.tensor([3.0, 0.1, -0.1])).view(shape)

    x = torch.tensor([[1.0, 1, 1], [-1, 1, 1], [2, 1, 1]])
    loader, options = DataLoader(TensorDataset(x, labels), 2), {"size": 1, "activation": "sigmoid"}
    result = metrics.compare(logit, loader, [IntegratedGradients(logit)], **options)
    assert (result.values["unified_gap"][0] < 1e-6).all()


def test_lists_and_dicts_of_extra_arguments_follow_their_examples():
    def model(z, columns, keywords):
        return torch.stack([row[c] for row, c in zip(z, columns, strict=True)]) * keywords["w"]

    x, columns, w = torch.ones(5, 4), [0, 3, 1, 2, 3], torch.arange(1.0, 6)
    methods = {"first": torch.eye(4)[[0] * 5], "ours": SufficientMask(model)}
    extra = {"additional_forward_args": (columns, {"w": w}), "size": 1, "batch_size": 2}
    gaps = metrics.compare(model, x, methods, **extra).values["sufficiency_gap"]
    assert gaps[:2].tolist() == [[0, 2, 3, 4, 5], [0] * 5]


def test_an_argument_as_long_as_the_data_by_chance_stays_whole():
    def nearest(z, prototypes):
        return (z @ prototypes.T).amax(1)

    x, prototypes, kept = randn(6, 5), randn(6, 5, seed=1), (torch.arange(5) < 2).expand(6, 5)
    options = {"additional_forward_args": prototypes, "size": 2, "batch_size": 2}
    got = metrics.compare(nearest, x, {"set": kept}, **options).values["sufficiency_gap"][0]
    np.testing.assert_allclose(got, plain_gaps(lambda z: nearest(z, prototypes), x, kept)[0], 1e-5)


class Shuffled:
    """A batch sampler with a new order each time, or with the same one for a ``seed``."""

    def __init__(self, seed=None):
        self.seed, self.generator = seed, np.random.default_rng(0)

    def __iter__(self):
        generator = self.generator if self.seed is None else np.random.default_rng(self.seed)
        return iter(generator.permutation(12).reshape(3, 4).tolist())

    def __len__(self):
        return 3


class Stream(IterableDataset):
    def __iter__(self):
        return iter(randn(12, 3)[torch.randperm(12)])


@pytest.mark.parametrize(
    "loader",
    [
        DataLoader(randn(12, 3), batch_sampler=Shuffled()),
        DataLoader(randn(12, 3), batch_sampler=Shuffled(seed=1)),
        DataLoader(Stream(), 4),
    ],
)
def test_ready_rows_are_never_matched_to_shuffled_examples(loader):
    with pytest.raises(ValueError, match="fixed order"):
        metrics.compare(mlp(3), loader, {"a": randn(12, 3)})


def test_intervals_hold_the_mean_of_eight_skewed_values():
    samples = np.random.default_rng(0).chisquare(1, (150, 8))  # as a gap, mostly near 0
    estimates = [estimate_mean(sample, least=0) for sample in samples]
    assert np.mean([one.low <= 1 <= one.high for one in estimates]) >= 0.9
    assert min(one.low for one in estimates) == 0


def test_a_printed_interval_holds_its_mean_and_shows_its_width():
    generator = np.random.default_rng(0)
    for mean, share in 10 ** generator.uniform([-6, -5], [6, 1], (200, 2)):
        printed = str(Estimate(mean, mean * (1 - share), mean * (1 + share), 9))
        middle, low, high = map(float, re.split(r" \[|, ", printed.rstrip("]")))
        assert low < middle < high


def test_failing_on_the_hard_examples_does_not_top_the_table():
    x = torch.tensor([1.0, 1, 100, 100]).view(4, 1) * torch.arange(1.0, 7)
    methods = {"picky": (-x.flip(1) + 200).flip(1).where(x[:, :1] < 2, torch.nan), "exact": x}
    with pytest.warns(UserWarning, match="picky failed"):
        result = metrics.compare(lambda z: z.sum(1), x, methods, size=1)
    assert result.estimate("picky").mean < result.estimate("exact").mean
    assert str(result).splitlines()[2].startswith("exact")


@pytest.mark.parametrize(
    ("keywords", "cls"),
    [
        ({"method": "ours"}, UnifiedMask),
        ({"method": "NecessaryMask"}, NecessaryMask),
        ({"method": "ours", "explainer": SufficientMask}, SufficientMask),
    ],
)
def test_quantus_may_pass_a_label_as_the_method(keywords, cls):
    model, x = mlp(8), randn(6, 8)
    scores = quantus_explain(model, x.numpy(), np.ones(6), size=2, **keywords)
    np.testing.assert_array_equal(scores, cls(model).attribute(x, target=1, size=2))


def test_quantus_labels_are_no_index_into_one_logit():
    model, x = nn.Sequential(mlp(4, 1)), randn(2, 4)
    scores = quantus_explain(model, x.numpy(), np.array([0, 1]), size=1)
    np.testing.assert_array_equal(scores, UnifiedMask(model).attribute(x, size=1))

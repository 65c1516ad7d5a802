"""The halving solver, on planted problems and beside brute force."""

import math

import pytest
import torch

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask


def chosen(result, example=0):
    return set(result.mask[example].nonzero()[:, 0].tolist())


def places(n, k, seed=0):
    return torch.randperm(n, generator=torch.Generator().manual_seed(seed))[:k].tolist()


def all_of(features):
    return lambda x: x[:, features].amin(1)


def any_of(features):
    return lambda x: x[:, features].amax(1)


@pytest.mark.parametrize("n", [33, 2000])
@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize(
    ("alpha", "kind"), [(1, all_of), (0, any_of), (0.5, all_of), (0.5, any_of)]
)
def test_passes_grow_with_the_size_and_the_logarithm_of_the_features(n, k, alpha, kind):
    planted = places(n, k, seed=n + k)
    result = UnifiedMask(kind(planted), alpha=alpha).explain(torch.ones(1, n), solver="halving")
    assert chosen(result) == set(planted) and result.status == ["found"]
    sides = 2 if alpha == 0.5 else 1
    assert result.n_evaluations <= 10 + sides * k * 3 * math.log2(n)


@pytest.mark.parametrize(("method", "kind"), [(SufficientMask, any_of), (NecessaryMask, all_of)])
def test_one_of_many_is_enough(method, kind):
    planted = places(512, 200)
    result = method(kind(planted)).explain(torch.ones(1, 512), solver="halving")
    assert result.size == 1 and chosen(result) <= set(planted) and result.n_evaluations < 40


@pytest.mark.parametrize(("method", "kind"), [(SufficientMask, all_of), (NecessaryMask, any_of)])
@pytest.mark.parametrize("size", [3, 6])
def test_a_size_finds_features_that_only_work_together(method, kind, size):
    planted = places(200, 3)
    result = method(kind(planted)).explain(torch.ones(1, 200), size=size, solver="halving")
    assert chosen(result) == set(planted)


def test_a_size_takes_the_largest_of_a_few_effects():
    weights = torch.zeros(128).index_put((torch.tensor(places(128, 5)),), 2.0 ** torch.arange(5))
    result = SufficientMask(lambda x: x @ weights).explain(
        torch.ones(1, 128), size=2, solver="halving"
    )
    assert chosen(result) == set(weights.topk(2).indices.tolist())


@pytest.mark.parametrize("alpha", [0, 1])
def test_many_faint_effects_do_not_crowd_out_a_strong_one(alpha):
    weights = torch.tensor(places(128, 128)).add(1.0).pow(-2)
    result = UnifiedMask(lambda x: x @ weights, alpha=alpha).explain(
        torch.ones(1, 128), rtol=0.15, solver="halving"
    )
    assert result.size == (weights.sort()[0].cumsum(0) > result.tolerance).sum() == 4


def test_a_decision_is_flipped_where_removing_everything_would_keep_it():
    weights = torch.zeros(64).index_put((torch.tensor([3, 20, 50]),), torch.tensor([2, -3, 2.0]))
    result = NecessaryMask(lambda x: x @ weights + 1.5, activation="sigmoid").explain(
        torch.ones(1, 64), goal="decision", solver="halving"
    )
    assert chosen(result) == {3, 50} and result.removed_decision == 0


def test_features_that_only_undo_each_other_are_left_out():
    def model(x):
        return x[:, 40] * (x[:, 41] == x[:, 3])

    assert chosen(SufficientMask(model).explain(torch.ones(1, 64), solver="halving")) == {40}


def test_a_set_is_found_where_all_that_is_allowed_fails():
    def model(x):  # the second copy alone loses to a contradiction
        return (2 * x[:, 5] + x[:, 50] - 0.6 * x[:, 20]).clamp(0, 1)

    found = SufficientMask(model).alternatives(torch.ones(1, 64), solver="halving")
    assert sorted(map(chosen, found), key=min) == [{5}, {50}]


def test_one_feature_replaces_two():
    def model(x):
        return (x[:, 1] * x[:, 2]).maximum(x[:, 60])

    assert chosen(SufficientMask(model).explain(torch.ones(1, 64), solver="halving")) == {60}


@pytest.mark.parametrize(("method", "kind"), [(SufficientMask, all_of), (NecessaryMask, any_of)])
def test_a_good_start_spares_passes_and_a_bad_one_does_no_harm(method, kind):
    planted, x = places(4096, 2), torch.ones(1, 4096)
    start = torch.zeros_like(x).index_fill(1, torch.tensor(planted), 1)
    good, bad = (
        method(kind(planted)).explain(x, solver="halving", start=one) for one in (start, 1 - start)
    )
    assert chosen(good) == chosen(bad) == set(planted)
    assert good.n_evaluations < 20


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_sets_pass_have_no_spare_feature_and_do_not_depend_on_the_batch(alpha):
    generator = torch.Generator().manual_seed(0)
    inner, x = (torch.randn(shape, generator=generator) for shape in ((20, 6), (6, 20)))

    def model(x):
        return (x @ inner).tanh().sum(1)

    def gap(row, mask):
        full, kept, removed, empty = model(torch.stack([row, row * mask, row * ~mask, 0 * row]))
        return alpha * (full - kept).abs() + (1 - alpha) * (removed - empty).abs()

    method = UnifiedMask(model, alpha=alpha)
    result = method.explain(x, rtol=0.3, solver="halving")
    for i, (row, mask) in enumerate(zip(x, result.mask, strict=True)):
        fewer = [mask & (torch.arange(20) != feature) for feature in chosen(result, i)]
        assert gap(row, mask) <= result.tolerance[i] < min(gap(row, one) for one in fewer)
        assert chosen(method.explain(row[None], rtol=0.3, solver="halving")) == chosen(result, i)


@pytest.mark.parametrize("cap", [20, 30, 45])
def test_a_cap_leaves_a_set_that_passes(cap):
    planted = places(512, 3)
    result = SufficientMask(all_of(planted)).explain(
        torch.ones(1, 512), solver="halving", max_evaluations=cap
    )
    assert result.n_evaluations <= cap and set(planted) <= chosen(result) and result.size < 256


class Dear(torch.nn.Module):
    """It gives no gradient, and its rows seem to cost a million activations."""

    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, torch.nn.Identity()

    def forward(self, x):
        self.layer(x[:, :1].expand(-1, 2**20))
        return self.function(x.detach())


@pytest.mark.parametrize("options", [{}, {"size": 3}, {"goal": "decision", "boundary": 0.5}])
def test_auto_halves_many_features_of_a_dear_model(options):
    planted = places(512, 3)
    result = SufficientMask(Dear(all_of(planted))).explain(torch.ones(1, 512), **options)
    assert result.solver == ["halving"] and chosen(result) == set(planted)
    assert result.n_evaluations < 128


def test_auto_goes_on_where_the_evidence_is_spread_out():
    weights = 1 / torch.tensor(places(96, 96)).add(1.0)
    result = SufficientMask(Dear(lambda x: x @ weights)).explain(torch.ones(1, 96), rtol=0.3)
    assert result.size == (weights.sort()[0].cumsum(0) > result.tolerance).sum()

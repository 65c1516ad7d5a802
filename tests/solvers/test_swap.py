"""The search for long texts, against planted words, brute force and closed forms."""

import pytest
import torch
from torch import nn
from toys import CLASSES, Recorder, brute_force, chosen, mlp, randn, seeded

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, references, solvers
from captum_suffnec.solvers.discrete.surrogate import believe, walk


class Words(nn.Module):
    """Adds up its words' weights; id 0 weighs nothing. A faint word counts for nothing."""

    def __init__(self, weights):
        super().__init__()
        weights = torch.cat([torch.zeros(1), weights])
        self.embedding = nn.Embedding.from_pretrained(torch.stack([weights, weights != 0], 1))

    def forward(self, ids):
        weight, presence = self.embedding(ids).unbind(2)
        return (weight * (8 * presence - 4).sigmoid()).sum(1, keepdim=True)


def explain(cls, weights, ids=None, activation=None, **options):
    model = Words(weights)
    ids = torch.arange(1, len(weights) + 1).unsqueeze(0) if ids is None else ids
    return cls(model, activation=activation, layer=model.embedding).explain(ids, **options)


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("length", [400, 2000])
def test_the_few_words_that_matter_are_found_in_a_long_text(cls, length):
    weights = 1e-4 * randn(length)
    weights[[7, 90, 151]] = torch.tensor([1.0, 2, 1.5])
    result = explain(cls, weights)
    assert result.solver == ["swap"] and chosen(result.mask[..., 0]) == {7, 90, 151}


@pytest.mark.parametrize("seed", range(4))
def test_a_text_of_mixed_words_lands_on_f_empty_where_its_top_words_overshoot(seed):
    weights = randn(300, seed=seed)
    weights += (4 - weights.sum()) / 300
    top = weights.topk(30).values.sum()
    assert (4 - top).sigmoid() < 1e-6  # far past f_empty, which is one half
    sized = explain(UnifiedMask, weights, activation="sigmoid", size=30)
    assert sized.unified_gap < 0.01 and sized.size <= 30
    assert explain(UnifiedMask, weights, activation="sigmoid").size == 2


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
@pytest.mark.parametrize("gradients", [True, False])
def test_it_comes_near_the_brute_force_optimum(alpha, gradients):
    network, x = mlp(18, 1), randn(8, 18)

    def model(rows):
        return network(rows if gradients else rows.detach())[:, 0]

    result = UnifiedMask(model, alpha=alpha).explain(x, size=3, solver="swap")
    best = torch.stack([brute_force(model, row, alpha, 3)[1].min() for row in x])
    scale = (result.prediction - result.baseline_prediction).abs()
    assert (result.unified_gap - best).sum() < 0.03 * scale.sum()


@pytest.mark.parametrize("cut", [{"size": 6}, {}])
def test_a_text_gets_the_same_set_alone_and_padded_in_a_batch(cut):
    weights = randn(160)
    short = torch.arange(1, 121).unsqueeze(0)
    batch = torch.cat([nn.functional.pad(short, (0, 40)), torch.arange(160, 0, -1).unsqueeze(0)])
    alone, together = (
        explain(UnifiedMask, weights, x, solver="swap", **cut) for x in (short, batch)
    )
    assert chosen(alone.mask) == chosen(together.mask)


def test_evidence_that_is_spread_over_most_features_is_still_trimmed():
    weights = randn(600).abs()
    fewest = (weights.sort(descending=True).values.cumsum(0) < 0.9 * weights.sum()).sum() + 1
    result = SufficientMask(lambda x: x @ weights).explain(
        torch.ones(1, 600), solver=solvers.Swap(rounds=1)
    )
    assert fewest <= result.size <= 1.05 * fewest


def test_features_are_flipped_where_the_gradient_is_nil():
    def model(x):
        return x[:, 5::100].round().sum(1)

    result = NecessaryMask(model).explain(torch.ones(1, 500), solver=solvers.Swap(rounds=2))
    assert chosen(result.mask) == set(range(5, 500, 100))


def test_a_vector_output_and_a_sampled_reference():
    def model(x):
        return torch.stack([x[:, 3] + x[:, 40], x[:, 77]], 1) + 0.001 * x.sum(1, keepdim=True)

    reference = references.Marginal(randn(16, 100))
    result = NecessaryMask(model).explain(4 + randn(1, 100), reference=reference, solver="swap")
    assert chosen(result.mask) == {3, 40, 77}


def test_no_set_is_returned_that_does_worse_than_none():
    weights = torch.tensor([5.0, -5.0] * 30 + [7, -6.9])
    assert explain(SufficientMask, weights, size=1, solver="swap").size == 0


def test_long_ids_of_a_large_model_take_passes_linear_in_their_number():
    weights = torch.zeros(200)
    weights[5::20] = 1
    words, wide = Words(weights), seeded(lambda: nn.Upsample(size=2**19))
    model = Recorder(lambda ids: words(ids) + 0 * wide(torch.zeros(1, 1, 1))[0, 0, 0])
    result = SufficientMask(model).explain(torch.arange(1, 201).unsqueeze(0), rtol=0.01)
    assert result.solver == ["halving"] and chosen(result.mask) == set(range(5, 200, 20))
    assert result.n_evaluations < 4 * 200


@pytest.mark.parametrize("n_sets", [200, 1000])
def test_the_belief_learns_a_linear_model_that_its_prior_misses(n_sets):
    truth, moves = randn(1, 12, 2), (randn(1, n_sets, 12, seed=1) > 1).float()
    allowed = torch.ones(1, 12, dtype=torch.bool)
    belief = believe(0 * truth, torch.ones(1, 1, 2), allowed, moves, moves @ truth)
    torch.testing.assert_close(belief.mean, truth, atol=0.15, rtol=0)


@pytest.mark.parametrize("seed", range(10))
def test_a_walk_stays_within_its_budget_and_features(seed):
    allowed, budget = randn(6, 20, seed=seed) > -0.5, torch.arange(1, 7)
    anchor, effects = allowed & (randn(6, 20, seed=seed + 10) > 0.7), randn(6, 5, 20, 1, seed=seed)
    swaps = torch.arange(1, 6).expand(6, -1)
    sets = walk(anchor, randn(6, 1), effects, allowed, budget, swaps, lambda v: v[..., 0].abs())
    assert (sets.sum(2) <= budget.unsqueeze(1)).all() and not (sets & ~allowed.unsqueeze(1)).any()
    assert (sets != anchor.unsqueeze(1)).any(2).all()


def test_too_many_features_and_bad_rounds_are_refused():
    with pytest.raises(ValueError, match="takes up to 4,096 features, and there are 5,000"):
        UnifiedMask(lambda x: x.sum(1)).explain(torch.ones(1, 5000), solver="swap")
    with pytest.raises(ValueError, match="rounds must be an integer"):
        solvers.Swap(rounds=0)

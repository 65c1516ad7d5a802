"""The results of Bharti et al., as properties of what the library returns."""

import pytest
import torch
from toys import all_sets, chosen, mlp, randn

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, metrics, references

seeds = pytest.mark.parametrize("seed", range(8))


def monotone_model(seed):
    """Adding a feature never hurts here, so sufficient sets are super-sufficient."""
    weights = randn(7, 3, seed=seed).abs().double() ** 3
    return lambda x: (x @ weights).tanh().prod(1)


@seeds
@pytest.mark.parametrize("alpha", [0.2, 0.5, 0.9])
def test_lemma_4_1_a_unified_set_is_both(seed, alpha):
    model, x = mlp(6, 1, seed), randn(10, 6, seed=seed)
    result = UnifiedMask(model, alpha=alpha).explain(x, size=3)
    epsilon = result.unified_gap + 1e-5
    assert (metrics.sufficiency_gap(model, x, result.mask) <= epsilon / alpha).all()
    assert (metrics.necessity_gap(model, x, result.mask) <= epsilon / (1 - alpha)).all()


@seeds
def test_lemma_4_2_and_theorem_4_1_super_sets_meet_and_unite(seed):
    model, x = monotone_model(seed), randn(10, 7, seed=seed).abs().double()
    sufficient = SufficientMask(model).explain(x, rtol=0.45)
    necessary = NecessaryMask(model).explain(x, rtol=0.45)
    assert metrics.super_sufficiency(model, x, sufficient.mask, rtol=0.45).holds.all()
    assert metrics.super_necessity(model, x, necessary.mask, rtol=0.45).holds.all()
    assert (sufficient.mask & necessary.mask).any(1).all()
    union = sufficient.mask | necessary.mask
    assert (metrics.unified_gap(model, x, union, alpha=0.3) <= sufficient.tolerance).all()
    smallest = UnifiedMask(model, alpha=0.3).explain(x, rtol=0.45)
    assert (smallest.size < sufficient.size + necessary.size).all()


@seeds
def test_theorem_5_1_the_shapley_value_and_its_bound(seed):
    model, sets = mlp(5, 1, seed), all_sets(5)
    x = randn(1, 5, seed=seed).expand(len(sets), -1)

    def payoff(kept):
        return -(model(x) - model(x * kept)).abs()[:, 0]

    want = (payoff(sets) - payoff(0) + payoff(1) - payoff(~sets)) / 2
    value, bound = metrics.two_player_shapley(model, x, sets)
    torch.testing.assert_close(value, want)
    torch.testing.assert_close(bound, -payoff(0) - metrics.unified_gap(model, x, sets))
    assert (value >= bound - 1e-5).all()


def test_section_7_1_under_the_conditional_reference():
    # Rows: x1..x7 as combinations of 8 independent normals.
    mixing = torch.zeros(7, 8, dtype=torch.float64)
    mixing[[0, 1, 1, 3, 4, 5, 6], [0, 0, 1, 4, 5, 6, 7]] = 1
    mixing[2, :5] = torch.tensor([5.0, 5, 5, 1, 5])
    x = randn(300, 8).double() @ mixing.T

    def model(rows):
        return (rows[:, 1] + 5 * rows[:, 2] - 25 * rows[:, 3]) / 26

    reference = references.Gaussian(torch.zeros(7), mixing @ mixing.T)
    sweep = UnifiedMask(model).sweep(x, alphas=[0, 0.5, 1], size=3, reference=reference)
    sets = {alpha: [chosen(one.mask, i) for i in range(300)] for alpha, one in sweep.items()}
    assert sets[1] == [{1, 2, 3}] * 300
    assert sets[0] == [{0, 1, 2}] * 300
    assert 0.03 < sets[0.5].count({0, 2, 3}) / 300 < 0.12

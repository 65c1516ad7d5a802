"""Seeded random models: the default against the other solvers, smaller sizes and the optimum."""

import pytest
import torch
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from toys import Recorder, all_sets, chosen, mlp, randn

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, references, solvers

OTHERS = ["gumbel", solvers.Swap(rounds=15), solvers.Beam(guided=False)]


def random_method(kind, n, alpha):
    if kind == "classifier":
        return UnifiedMask(mlp(n, 3, seed=n), alpha=alpha, activation="softmax")
    weights = randn(n, seed=n) ** 3
    if kind == "linear":
        return UnifiedMask(lambda x: x @ weights, alpha=alpha)
    return UnifiedMask(lambda x: (x * x.roll(1, 1)) @ weights, alpha=alpha)


@pytest.mark.parametrize(
    ("kind", "n", "size", "alpha"),
    [
        ("classifier", 10, 5, 0.5),
        ("pairs", 40, 20, 0.5),
        ("classifier", 100, 12, 0),
        ("classifier", 300, 200, 0.5),
        ("pairs", 300, 100, 1),
        ("classifier", 1000, 10, 0.5),
        ("linear", 2000, 40, 0),
    ],
)
def test_no_other_solver_or_smaller_size_is_clearly_better(kind, n, size, alpha):
    method, x = random_method(kind, n, alpha), 3 * randn(2, n, seed=size)
    result = method.explain(x, size=size)
    scale = (result.prediction - result.baseline_prediction).abs()
    rivals = [{"size": size, "solver": solver} for solver in OTHERS]
    rivals += [{"size": 1}, {"size": size // 3}]
    least = torch.stack([method.explain(x, **one).unified_gap for one in rivals]).amin(0)
    assert (result.unified_gap <= scale.minimum(least + 0.05 * scale)).all()


@pytest.mark.parametrize(("kind", "n", "alpha"), [("pairs", 200, 0.5), ("linear", 400, 1)])
def test_no_other_solver_finds_a_clearly_smaller_set(kind, n, alpha):
    method, x = random_method(kind, n, alpha), randn(2, n)
    least = torch.stack([method.explain(x, solver=one).size for one in OTHERS]).amin(0)
    assert (method.explain(x).size <= 1.1 * least + 1).all()


def test_a_budget_far_too_large_does_not_hide_a_good_set_among_very_many_features():
    weights = torch.cat([torch.ones(6000), torch.full((1,), -5000.0)])
    result = SufficientMask(lambda x: x @ weights).explain(torch.ones(1, 6001), size=4000)
    assert result.sufficiency_gap <= 0.05 * result.prediction


@pytest.mark.parametrize(
    ("solver", "size"), [("auto", 0.1), ("auto", None), ("gumbel", 0.1), ("swap", 0.1)]
)
def test_edges_outside_a_nodes_receptive_field_are_never_chosen(solver, size):
    n, generator = 400, torch.Generator().manual_seed(0)
    source, target = torch.randint(n, (2, 1200), generator=generator)
    values = randn(n)

    def node_zero(edges):
        hidden = values.expand(len(edges), -1)
        for _ in range(2):
            hidden = hidden.index_add(1, target, edges * hidden[:, source]).tanh()
        return hidden[:, 0]

    near = torch.isin(target, torch.cat([source[target == 0], torch.zeros(1).long()]))
    result = UnifiedMask(node_zero).explain(torch.ones(1, 1200), solver=solver, size=size)
    assert set() < chosen(result.mask) <= chosen(near.unsqueeze(0))
    scale = (result.prediction - result.baseline_prediction).abs()
    assert result.unified_gap <= (0.1 if solver == "auto" else 1) * scale


def fewest(model, x, donors):
    """The size of each row's smallest sufficient set, by brute force over sets and donors."""
    sets, sizes = all_sets(x.shape[1]), []
    for row in x:
        kept = torch.stack([model(row.where(one, donors)).mean() for one in sets])
        gaps = (kept - model(row.unsqueeze(0)).squeeze()).abs()
        sizes.append(sets[gaps <= 0.1 * gaps[0]].sum(1).min())
    return torch.stack(sizes)


@pytest.mark.parametrize(
    ("model", "n_donors"), [(lambda x: (x.sum(1) / 2).sigmoid(), 3000), (mlp(7, 1), 600)]
)
def test_a_sampled_reference_gives_sets_about_as_small_as_the_optimum(model, n_donors):
    x, donors = randn(20, 7), randn(n_donors, 7, seed=1)
    result = SufficientMask(model).explain(x, reference=references.Marginal(donors))
    assert "unmet" not in result.status
    with torch.no_grad():
        assert result.size.sum() <= 1.1 * fewest(model, x, donors).sum()


def test_diabetes_rows_get_sets_about_as_small_as_the_optimum():
    rows, y = load_diabetes(return_X_y=True)
    weights, rows = torch.tensor(LinearRegression().fit(rows, y).coef_), torch.tensor(rows)
    result = SufficientMask(lambda x: x @ weights).explain(
        rows[:60], reference=references.Marginal(rows)
    )
    # A linear model's expectation is its value at the mean.
    best = fewest(lambda x: x @ weights, rows[:60], rows.mean(0, keepdim=True))
    assert "unmet" not in result.status and result.size.sum() <= 1.1 * best.sum()


def test_an_exact_set_is_measured_once_after_its_search():
    model = Recorder(lambda x: x[:, 1] + x[:, 3])
    NecessaryMask(model).explain(torch.ones(1, 6), solver="exhaustive")
    removed = torch.tensor([1.0, 0, 1, 0, 1, 1])
    assert (torch.cat(model.passes) == removed).all(1).sum() == 2

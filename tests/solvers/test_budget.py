"""``max_evaluations`` is a true cap, and a search that it cuts still gives a verified set."""

import re
from dataclasses import dataclass

import pytest
import torch
from entries import tiny_fit
from torch import nn

from captum_suffnec import (
    AmortizedMask,
    FANSAttribution,
    SufficientMask,
    UnifiedMask,
    references,
    solvers,
)

N, PLANTED = 40, [3, 17, 31]
GENERATOR = torch.Generator().manual_seed(0)
WEIGHTS = (0.002 * torch.rand(N, generator=GENERATOR)).index_fill(0, torch.tensor(PLANTED), 1)
X = 1 + 0.2 * torch.rand(2, N, generator=GENERATOR)
BACKGROUND = 0.1 * torch.randn(300, N, generator=GENERATOR)
IMAGES = torch.rand(2, 1, 12, 12, generator=GENERATOR) * 0.1
IMAGES[:, :, 4:7, 4:7] = 1


class Counted(nn.Module):
    """Counts each example's rows by an extra argument, apart from the package's own count."""

    def __init__(self, function=lambda x: x @ WEIGHTS):
        super().__init__()
        self.function, self.rows = function, torch.zeros(2, dtype=torch.long)

    def forward(self, x, owner=None):
        owner = torch.zeros(len(x), dtype=torch.long) if owner is None else owner
        self.rows += owner[: len(x)].bincount(minlength=2)
        return self.function(x)


def brightest(images):
    return nn.functional.avg_pool2d(images, 3, 1).flatten(1).mul(8).logsumexp(1)


@dataclass
class Endless(solvers.Solver):
    """Asks about sets for ever, and shrugs off errors."""

    proves_optimum = True
    sets: torch.Tensor

    def solve(self, objective, advance):
        while True:
            for one in self.sets:
                try:
                    objective.gaps(one.view(1, 1, -1))
                except Exception:
                    continue


def as_sets(*members):
    return torch.stack([torch.isin(torch.arange(N), torch.tensor(one)) for one in members])


def least_of(call):
    with pytest.raises(ValueError, match="max_evaluations=1 is too few") as refusal:
        call(1)
    return int(re.search(r"the least is (\d+)", str(refusal.value))[1])


CASES = {
    **{
        name: {"solver": name}
        for name in ("auto", "gumbel", "swap", "beam", "halving", "exhaustive")
    },
    "penalized": {"solver": solvers.PenalizedGumbel(draws=2)},
    "size": {"size": 3},
    "start": {"start": X, "solver": "beam"},
    "small passes": {"solver": "gumbel", "internal_batch_size": 1},
    "sampled": {"reference": references.Marginal(BACKGROUND)},
    "decision": {"goal": "decision", "boundary": 2.8},
    "sampled decision": {
        "goal": "decision",
        "boundary": 2.8,
        "reference": references.Marginal(BACKGROUND),
    },
}


@pytest.mark.parametrize("case", CASES)
def test_no_example_costs_more_than_the_cap_and_its_status_is_true(case):
    def call(cap):
        model = Counted()
        given = CASES[case] | {"additional_forward_args": torch.arange(2), "max_evaluations": cap}
        return UnifiedMask(model).explain(X, **given), model.rows

    least = least_of(call)
    with pytest.raises(ValueError, match=f"the least is {least},"):
        call(least - 1)
    for cap in (least, least + 9, 2 * least + 45):
        result, rows = call(cap)
        assert rows.max() <= cap and result.n_evaluations.max() <= cap
        assert "optimal" not in result.status
        if "reference" not in CASES[case]:
            left_out = (X * ~result.mask) @ WEIGHTS
            assert torch.allclose(result.sufficiency_gap, left_out, atol=1e-5)
            assert result.status == ["found"] * 2
            assert "size" in CASES[case] or (left_out <= 0.2 * X @ WEIGHTS).all()


@pytest.mark.parametrize("constraint", [{}, {"size": 3}], ids=["tolerance", "size"])
@pytest.mark.parametrize("solver", ["auto", "gumbel", "swap", "beam"])
def test_a_small_budget_finds_the_planted_set(solver, constraint):
    method = SufficientMask(Counted())
    result = method.explain(X, solver=solver, max_evaluations=100, **constraint)
    assert torch.equal(result.mask, as_sets(PLANTED, PLANTED))


def test_a_model_without_gradients_is_pruned_in_fewer_rows_than_it_has_features():
    weights = torch.zeros(500).index_fill(0, torch.tensor([77, 420]), 1)
    method = SufficientMask(lambda x: x.numpy() @ weights.numpy())
    assert method.explain(torch.ones(1, 500), max_evaluations=60).mask[0].equal(weights > 0)


def test_a_users_solver_is_stopped_and_its_best_set_is_kept():
    sets = as_sets([0], [*PLANTED, 0, 1], PLANTED, [3, 17])
    result = SufficientMask(Counted()).explain(X, solver=Endless(sets), max_evaluations=20)
    assert torch.equal(result.mask, as_sets(PLANTED, PLANTED))
    assert (result.solver, result.status) == (["Endless"] * 2, ["found"] * 2)


def test_a_set_that_is_too_large_is_never_kept():
    solver = Endless(as_sets(PLANTED, [3, 17]))
    result = SufficientMask(Counted()).explain(X, size=2, solver=solver, max_evaluations=20)
    assert result.size.tolist() == [2, 2] and not result.mask[:, WEIGHTS < 1].any()


@pytest.mark.parametrize("solver", ["auto", "gumbel", "beam", "exhaustive"])
def test_a_cap_that_is_not_reached_changes_nothing(solver):
    method, x = UnifiedMask(lambda x: x @ WEIGHTS[:18]), X[:, :18]
    free, capped = (method.explain(x, solver=solver, max_evaluations=n) for n in (None, 10**7))
    assert torch.equal(free.attributions, capped.attributions) and free.status == capped.status
    assert torch.equal(free.n_evaluations, capped.n_evaluations)


def test_one_example_that_runs_out_does_not_end_the_search_of_another():
    x = torch.full((2, 12), 1.0)
    x[0] = torch.tensor([9.0, 9] + [0.01] * 10)
    result = SufficientMask(lambda x: x.sum(1)).explain(x, solver="exhaustive", max_evaluations=200)
    assert (result.size.tolist(), result.status) == ([2, 11], ["optimal", "found"])


@pytest.mark.parametrize("constraint", [{}, {"size": 16}], ids=["tolerance", "size"])
def test_a_robust_search_is_shortened_to_fit(constraint):
    def call(cap):
        model = Counted(brightest)
        result = SufficientMask(model).explain(IMAGES[:1], max_evaluations=cap, **constraint)
        assert model.rows.sum() <= cap
        return result

    call(least_of(call))
    result = call(90)
    assert result.robust and result.size <= 30 and result.mask[0, 0, 4:7, 4:7].sum() >= 8


def test_the_least_cap_also_serves_more_features_than_a_beam_takes():
    method, x = SufficientMask(lambda x: x.sum(1)), torch.ones(1, 3000)
    least = least_of(lambda cap: method.explain(x, max_evaluations=cap))
    result = method.explain(x, max_evaluations=least)
    assert result.mask.all() and (result.solver, result.status) == (["none"], ["found"])


def test_a_sweep_and_alternatives_share_one_cap():
    model = Counted()
    results = UnifiedMask(model).sweep(X[:1], alphas=(0, 0.5, 1), max_evaluations=300)
    assert model.rows.sum() <= 300
    assert all(torch.equal(one.mask, as_sets(PLANTED)) for one in results.values())
    for cap, rounds in ((15, 1), (200, 3)):
        model = Counted(lambda x: x[:, PLANTED].amax(1))
        found = SufficientMask(model).alternatives(X[:1] * 0 + 1, max_evaluations=cap)
        assert model.rows.sum() <= cap and len(found) == rounds


@pytest.mark.parametrize("kind", [FANSAttribution, AmortizedMask])
def test_the_other_classes_keep_the_cap(kind):
    model = Counted()
    method = kind(model) if kind is FANSAttribution else tiny_fit(kind(model), X)

    def call(cap):
        model.rows.zero_()
        result = method.explain(X[:1], size=3, solver="gumbel", max_evaluations=cap)
        assert model.rows.sum() == result.n_evaluations <= cap
        return result

    least = least_of(call)
    call(least)
    assert torch.equal(call(2 * least + 150).mask, as_sets(PLANTED))


def test_a_refusal_comes_before_the_draws_are_paid_for():
    model, reference = Counted(), references.Marginal(BACKGROUND)
    with pytest.raises(ValueError, match="the least is 6"):
        UnifiedMask(model).explain(X, reference=reference, n_samples=150, max_evaluations=100)
    assert model.rows.sum() < 20


def test_what_is_no_cap_is_refused():
    with pytest.raises(ValueError, match="max_evaluations must be an integer"):
        UnifiedMask(Counted()).explain(X, max_evaluations=0.5)
    offsets = torch.tensor([0.0, 1.0])
    whole_batches = UnifiedMask(lambda x: x.view(2, N) @ WEIGHTS + offsets)
    with pytest.raises(ValueError, match="one example at a time"):
        whole_batches.explain(X, max_evaluations=100)

"""The search for a decision under a sampled reference, against brute force."""

import functools
import itertools

import pytest
import torch

from captum_suffnec import SufficientMask, UnifiedMask, references

N = 10
EVERY_SET = torch.tensor(list(itertools.product([False, True], repeat=N)))


def problem(seed, n_donors=600):
    generator = torch.Generator().manual_seed(seed)
    weights = torch.randn(N, generator=generator) * torch.rand(N, generator=generator)
    x, donors = torch.randn(6 + n_donors, N, generator=generator).split([6, n_donors])
    return (lambda rows: rows @ weights + 0.5 * rows[..., 0] * rows[..., 1]), x, donors


@functools.cache
def shares(seed, example):
    model, x, donors = problem(seed)
    kept = model(x[example].where(EVERY_SET[:, None], donors))
    return ((kept > 0) == (model(x[example]) > 0)).float().mean(1)


def passing(stays, alpha):
    return ((stays >= 0.95) | (alpha == 0)) & ((stays.flip(0) < 0.5) | (alpha == 1))


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_sets_hold_on_every_donor_and_are_nearly_all_the_smallest(alpha):
    excess = []
    for seed in range(3):
        model, x, donors = problem(seed)
        method = UnifiedMask(model, alpha=alpha, activation="sigmoid")
        result = method.explain(x, goal="decision", reference=references.Marginal(donors))
        assert set(result.solver) == {"beam"}
        for i, (mask, status) in enumerate(zip(result.mask, result.status, strict=True)):
            good = EVERY_SET[passing(shares(seed, i), alpha)]
            assert (status == "unmet") == (len(good) == 0)
            if len(good):
                assert (good == mask).all(1).any()
                excess.append(int(mask.sum() - good.sum(1).min()))
    assert sum(excess) <= 1


def test_most_sets_get_few_draws_and_a_row_is_searched_alike_in_any_batch():
    model, x, donors = problem(0, n_donors=4000)
    method, options = SufficientMask(model, activation="sigmoid"), {"goal": "decision"}
    result = method.explain(x, reference=references.Marginal(donors), **options)
    assert result.n_evaluations[1:].float().mean() < 9 * len(donors)
    alone = method.explain(x[3:4], reference=references.Marginal(donors), **options)
    assert torch.equal(alone.mask, result.mask[3:4])


def test_features_that_only_work_together_are_found_with_a_start_or_without():
    generator = torch.Generator().manual_seed(0)
    donors, start = torch.rand(500, 40, generator=generator), torch.zeros(1, 40)
    start[0, [3, 17, 21, 30, 38]] = 1
    method = SufficientMask(lambda rows: (rows[:, start[0] > 0] == 1).all(1).float() - 0.5)
    options = {"goal": "decision", "boundary": 0.0, "reference": references.Marginal(donors)}
    for given in ({"start": start}, {}):
        result = method.explain(torch.ones(1, 40), solver="beam", **options, **given)
        assert torch.equal(result.mask, start > 0)

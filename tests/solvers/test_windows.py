"""Long series, with and without gradients, and the elimination that searches them."""

import pytest
import torch
from toys import A, B, chosen, needs_both, needs_either, randn

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, references
from captum_suffnec.solvers import Solution, Solver
from captum_suffnec.solvers.cascade import Cascade
from captum_suffnec.solvers.discrete.elimination import Elimination


def two_windows(steps):
    """``(2, steps, 3)``: each marks 30 steps of one channel."""
    windows = torch.zeros(2, steps, 3, dtype=torch.bool)
    windows[0, 37:67, 0] = windows[1, steps - 101 : steps - 71, 2] = True
    return windows


def black_box(windows, combine):
    return lambda x: combine(torch.stack([x[:, one].mean(1) for one in windows], 1), 1).detach()


def coverage(mask, windows):
    assert mask[windows.any(0)].sum() >= 0.9 * mask.sum()
    return sorted(float(mask[one].float().mean()) for one in windows)


@pytest.mark.parametrize("layout", ["BTC", "BCT"])
def test_and_or_in_a_series_too_long_for_a_beam(layout):
    windows = two_windows(1000) if layout == "BTC" else two_windows(1000).mT

    def explain(cls, combine):
        result = cls(black_box(windows, combine)).explain(
            torch.ones(windows[:1].shape), layout=layout
        )
        assert result.solver == ["windows"] and result.status == ["found"]
        return coverage(result.mask[0], windows)

    assert explain(SufficientMask, torch.prod)[0] > 0.8
    assert explain(NecessaryMask, torch.amax)[0] > 0.8
    less, more = explain(SufficientMask, torch.amax)
    assert less == 0 and more > 0.8


def test_passes_grow_with_the_logarithm_of_the_length():
    def passes(steps):
        method = SufficientMask(black_box(two_windows(steps), torch.prod))
        return int(method.explain(torch.ones(1, steps, 3), layout="BTC").n_evaluations)

    assert passes(20_000) < 2.5 * passes(500)


@pytest.mark.parametrize("size", [2, 20, 0.01])
def test_a_size_counts_single_values(size):
    windows = two_windows(1000)
    method = UnifiedMask(black_box(windows, torch.sum))
    result = method.explain(torch.ones(1, 1000, 3), layout="BTC", size=size)
    most = size if isinstance(size, int) else 30
    assert 0.8 * most <= result.size <= most and coverage(result.mask[0], windows)[1] > 0


def test_a_set_comes_in_windows_where_single_steps_would_do():
    x = torch.zeros(1, 600).index_fill(1, torch.arange(200, 240, 2), 1) + 0.01
    mask = SufficientMask(lambda rows: rows.sum(1).detach()).explain(x, layout="BT", rtol=0.3).mask
    assert mask[0, 196:244].sum() == mask.sum() >= 3 * (mask[0, 1:] > mask[0, :-1]).sum() > 0


def test_examples_fixed_steps_whole_steps_and_sampled_references():
    windows, x = two_windows(300), randn(2, 300, 3).abs() + 1
    method, fixed = SufficientMask(black_box(windows, torch.sum)), windows[0].any(1, keepdim=True)
    options = {"layout": "BTC", "shared_dims": 2, "fixed": fixed, "robust": False}
    options["reference"] = references.Marginal(randn(4, 300, 3) / 10)
    both, alone = method.explain(x, **options), method.explain(x[1:], **options)
    assert torch.equal(both.mask[1:], alone.mask) and both.solver == ["windows"] * 2
    assert coverage(both.mask[0].all(1), windows.any(2)[1:])[0] > 0.7


def test_a_series_set_loses_the_pieces_that_it_does_not_need():
    windows = two_windows(300)

    class Padded(Solver):
        def solve(self, objective, advance):
            sets = windows.any(0) | windows[0].roll(1, 1)
            return Solution.from_sets(objective, sets.view(1, -1))

    method = SufficientMask(black_box(windows, torch.sum))
    result = method.explain(torch.ones(1, 300, 3), layout="BTC", solver=Cascade(Padded(), 0))
    assert torch.equal(result.mask[0], windows.any(0))


@pytest.mark.parametrize("width", [12, 5000])
@pytest.mark.parametrize(
    ("cls", "model", "answers"),
    [
        (SufficientMask, needs_both, [{A, B}]),
        (NecessaryMask, needs_both, [{A}, {B}]),
        (SufficientMask, needs_either, [{A}, {B}]),
        (NecessaryMask, needs_either, [{A, B}]),
    ],
)
def test_elimination_finds_and_and_or(cls, model, answers, width):
    for size in (None, len(answers[0])):
        result = cls(model).explain(torch.ones(1, width), solver=Elimination(), size=size)
        assert chosen(result.mask) in answers


@pytest.mark.parametrize("seed", range(5))
def test_elimination_finds_the_smallest_set_of_a_sum(seed):
    weights = torch.rand(24, generator=torch.Generator().manual_seed(seed)) ** 4
    result = SufficientMask(lambda x: x @ weights).explain(torch.ones(1, 24), solver=Elimination())
    totals = weights.sort(descending=True).values.cumsum(0)
    assert result.size == (totals < 0.9 * totals[-1]).sum() + 1


def test_one_strong_feature_replaces_weak_ones_that_are_each_more_needed():
    def model(x):
        return torch.maximum(x[:, :3].prod(1), 0.95 * x[:, 9])

    result = SufficientMask(model).explain(torch.ones(1, 12), solver=Elimination())
    assert chosen(result.mask) == {9}

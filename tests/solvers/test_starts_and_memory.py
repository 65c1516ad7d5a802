"""Warm starts, and passes that run out of memory."""

import pytest
import torch
from entries import ENTRIES, check, each, planted, table
from torch import nn
from toys import Recorder, chosen, mlp, randn, seeded

from captum_suffnec import SufficientMask, UnifiedMask, metrics, references, solvers

STARTERS = [
    "beam",
    solvers.Swap(rounds=2),
    solvers.Gumbel(steps=3),
    solvers.PenalizedGumbel(steps=3),
]


def needle(x):
    """No smaller set, and no gradient, hints at these ten features."""
    return (x[:, 5::10] > 0.9).all(1) + 0 * x.sum(1)


@pytest.mark.parametrize("solver", STARTERS, ids=str)
@pytest.mark.parametrize("cut", [{"size": 10}, {}])
def test_a_start_that_holds_the_answer_is_not_lost(solver, cut):
    start = (torch.arange(100) % 10 == 5).unsqueeze(0)
    result = SufficientMask(needle).explain(torch.ones(1, 100), start=start, solver=solver, **cut)
    assert chosen(result.mask) == set(range(5, 100, 10))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("solver", STARTERS, ids=str)
def test_a_result_is_no_worse_than_its_start(solver, seed):
    model, x, start = mlp(40, 1, seed), randn(5, 40, seed=seed), randn(5, 40, seed=9)
    result = UnifiedMask(model).explain(x, size=6, start=start, solver=solver)
    assert (result.unified_gap <= metrics.unified_gap(model, x, start, size=6) + 1e-5).all()


def test_a_misshapen_start_is_named():
    with pytest.raises(ValueError, match=r"start has shape \(2, 5\)"):
        UnifiedMask(planted).explain(table(), start=torch.ones(2, 5))


class SmallDevice(Recorder):
    def __init__(self, function, most):
        super().__init__(function)
        self.most, self.failures = most, 0

    def forward(self, x):
        if len(x) > self.most:
            self.failures += 1
            raise torch.OutOfMemoryError("out of memory")
        return super().forward(x)


@each(ENTRIES)
@pytest.mark.parametrize("most", [1, 3])
def test_running_out_of_memory_halves_the_pass_and_goes_on(entry, most):
    model, x = SmallDevice(planted, most), table().repeat(2, 1)
    small_pool = {"n_samples": 10} if "FANS" in entry.name else {}  # its rows go one at a time
    check(entry(model, x, **small_pool), planted, x)
    assert model.failures > 0


def test_the_smaller_pass_is_remembered():
    model = SmallDevice(mlp(200, 1), most=10)
    UnifiedMask(model).explain(randn(64, 200), size=5, solver="gumbel")
    assert model.failures == 3 and max(map(len, model.passes)) == 7  # 64, 31 and 15 rows


def test_a_layer_also_survives():
    network = seeded(lambda: nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1)))
    results = [
        UnifiedMask(model, layer=network[1]).explain(randn(9, 4), size=2)
        for model in (network, SmallDevice(network, most=2))
    ]
    assert torch.equal(results[0].mask, results[1].mask)


def test_one_row_that_does_not_fit_raises_the_original_error():
    def no_room_for_gradients(x):
        if x.requires_grad:
            raise torch.OutOfMemoryError("out of memory")
        return x.sum(1)

    with pytest.raises(torch.OutOfMemoryError):
        UnifiedMask(no_room_for_gradients).explain(randn(2, 1, 40, 40))


def test_only_a_steps_own_draws_are_kept_for_a_backward_pass():
    network, tracked = mlp(40, 1), []

    def model(x):
        tracked.append(len(x) * torch.is_grad_enabled())
        return network(x)

    reference = references.Marginal(randn(2000, 40) / 9)
    SufficientMask(model).explain(3 + randn(1, 40), size=4, reference=reference, solver="gumbel")
    assert max(tracked) == 8

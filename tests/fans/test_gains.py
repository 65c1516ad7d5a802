"""FANS's graded attributions, and the search that starts from them."""

import pytest
import torch
from torch import nn
from toys import Recorder, chosen, randn, seeded

from captum_suffnec import FANSAttribution
from captum_suffnec.fans import search
from captum_suffnec.fans.grading import grade
from captum_suffnec.solvers import Solution

WEIGHTS = torch.tensor([9.0, 1, 0, -1, 3, 6, -4, 2] + [0] * 32)


def ordered_like(values, truth):
    return bool(((truth[:, None] <= truth) | (values[:, None] > values)).all())


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("gradients", [True, False])
def test_values_order_every_feature_of_a_linear_model(gradients, sign):
    def model(x):
        return (x if gradients else x.detach()) @ (sign * WEIGHTS)

    result = FANSAttribution(model).explain(torch.full((1, 40), 2.0), size=3)
    values = result.attributions[0]
    assert result.solver == ["gains"] and chosen(result.mask) == {0, 4, 5}
    assert ordered_like(values, WEIGHTS) and torch.equal(values > 0.5, result.mask[0])
    assert values[WEIGHTS == 0].max() < 0.002


def test_values_are_graded_and_not_ranks():
    def runner_up(weight):
        weights = torch.tensor([10.0, weight, 0, 0])
        return FANSAttribution(lambda x: x @ weights).attribute(torch.full((1, 4), 2.0), size=1)

    assert runner_up(1.0)[0, 1] < 0.01 and runner_up(8.5)[0, 1] > 0.25


@pytest.mark.parametrize("seed", range(20))
def test_any_set_and_any_gains_keep_the_contract(seed):
    gains = randn(6, 9, seed=seed) * 10.0 ** (seed - 10) * (randn(6, 9, seed=seed + 1) > -0.5)
    gains[0], gains[1] = 0, -gains[1].abs()
    solution = Solution(randn(6, 9, seed=seed + 2).argsort(1), torch.tensor([2, 3, 0, 1, 5, 9]))
    values = grade(gains, solution, smooth=bool(seed % 2))
    assert torch.equal(values > 0.5, solution.sets) and 0 <= values.min() <= values.max() <= 1


@pytest.mark.parametrize("robust", [None, False])
def test_a_nudged_image_gets_nearly_the_same_values(robust):
    layers = seeded(lambda: nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU()))
    places = torch.arange(24.0)
    bump = (-((places[:, None] - 9).square() + (places - 14).square()) / 18).exp()

    def model(x):
        return (layers(x).sum(1) * bump).sum((1, 2))

    x = 1 + 0.2 * randn(1, 1, 24, 24)
    rows = torch.cat([x, x + 0.012 * randn(3, 1, 24, 24, seed=1)])
    result = FANSAttribution(model).explain(rows, size=0.15, robust=robust)
    values = result.attributions.flatten(1)
    assert result.solver == ["gains"] * 4 and result.mask[:, 0, 9, 14].all()
    assert (values[1:] - values[0]).norm(dim=1).max() < 0.04 * values[0].norm()


def test_a_compact_set_drops_a_speck_that_a_plain_one_takes():
    weights = torch.full((40, 40), 1e-3)
    weights[5:17, 5:17], weights[29:33, 29:33] = 1, 1.35
    method, x = (
        FANSAttribution(lambda x: (x[:, 0] * weights).sum((1, 2))),
        2 + randn(1, 1, 40, 40) / 9,
    )
    compact, plain = (method.explain(x, size=120, robust=one).mask for one in (None, False))
    assert plain[..., 29:33, 29:33].any() and not compact[..., 20:, 20:].any()


def test_a_set_that_would_overshoot_shrinks():
    """Five of the supporters give f(x). All 20 give four times as much, which is a change too."""
    weights = torch.cat([1 + torch.arange(20) / 100, torch.full((180,), -0.09)])
    method = FANSAttribution(lambda x: (x @ weights).relu())
    result = method.explain(torch.full((1, 200), 2.0), size=20, noise=0.05)
    assert result.solver == ["gains"] and 3 <= result.size <= 8 and result.pns > 0.9


def test_both_copies_of_a_motif_are_found():
    def model(x):
        return 1 - (1 - x[:, 3:7].prod(1)) * (1 - x[:, 20:24].prod(1))

    result = FANSAttribution(model).explain(torch.ones(1, 28), size=8)
    assert chosen(result.mask) == {3, 4, 5, 6, 20, 21, 22, 23} and result.n_evaluations < 3000


def test_a_descent_takes_over_where_the_gains_mislead(monkeypatch):
    monkeypatch.setattr(search, "estimate_gains", lambda *_, **__: torch.arange(1000.0)[None])
    method = FANSAttribution(lambda x: x[:, 100:200].mean(1))
    result = method.explain(torch.full((1, 1000), 2.0), size=100)
    assert result.solver == ["gumbel"] and chosen(result.mask) == set(range(100, 200))
    assert torch.equal(result.attributions > 0.5, result.mask)


class Sentiment(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 8)
        self.head = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
        with torch.no_grad():  # a few words carry most of the meaning
            self.embedding.weight *= torch.rand(50, 1) ** 4 * (torch.arange(50) > 0).unsqueeze(1)

    def forward(self, ids):
        return self.head(self.embedding(ids).sum(1) / 2)[:, 0]


@pytest.mark.parametrize("on_embeddings", [False, True])
def test_a_sentence_takes_few_rows_at_the_pns_of_a_full_search(on_embeddings):
    model = seeded(Sentiment)
    ids = torch.randint(1, 50, (6, 20), generator=torch.Generator().manual_seed(0))
    method = FANSAttribution(model, layer=model.embedding if on_embeddings else None)
    found, best = (method.explain(ids, solver=one) for one in ("auto", "exhaustive"))
    assert found.n_evaluations.max() <= 1000
    assert found.pns.mean() > best.pns.mean() - 0.03 > 0.3


def test_the_pool_decides_where_the_model_is_flat_at_the_input():
    pool = torch.randint(3, (100, 20), generator=torch.Generator().manual_seed(0))
    result = FANSAttribution(lambda ids: ids[:, 17] == 2).explain(
        torch.ones(1, 20, dtype=torch.long), samples=pool, radius=9.0, threshold=0.5, size=1
    )
    assert chosen(result.mask) == {17} and result.pns > 0.2


def test_equal_rows_of_ids_are_run_once_and_score_the_same():
    weights, subset = torch.arange(1.0, 13), torch.arange(12) > 7
    scores, rows = [], []
    for x in (torch.ones(2, 12), torch.ones(2, 12, dtype=torch.long)):
        model = Recorder(lambda rows, sign: sign * (rows.float() @ weights))
        options = {"additional_forward_args": torch.tensor([1.0, -2.0]), "threshold": 37.0}
        scores.append(FANSAttribution(model).score(x, subset, **options).pns)
        rows.append(sum(map(len, model.passes)))
    assert torch.equal(*scores) and 0 < scores[0][0] != scores[0][1] and rows[1] < rows[0] / 2


@pytest.mark.parametrize("cap", [400, 450, 600])
def test_the_gains_keep_to_max_evaluations(cap):
    model = Recorder(lambda x: x @ WEIGHTS)
    result = FANSAttribution(model).explain(torch.full((1, 40), 2.0), size=3, max_evaluations=cap)
    assert sum(map(len, model.passes)) <= cap and torch.equal(
        result.attributions > 0.5, result.mask
    )
    assert cap < 600 or chosen(result.mask) == {0, 4, 5}

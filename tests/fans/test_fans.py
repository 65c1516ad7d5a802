"""FANS against a plain loop over its definition, and on planted models."""

import itertools

import pytest
import torch
from captum.attr import FeatureAblation, NoiseTunnel
from torch import nn
from toys import SOLVERS, Recorder, all_sets, chosen, mlp, needs_both, plain_gaps, randn

from captum_suffnec import FANSAttribution, references


@torch.no_grad()
def by_definition(f, x, subset, pool, radius, threshold, baseline=0.0):
    """PN, PS, P(A, B), P(not A, not B) and PNS, and the two neighbourhoods' sizes."""
    near_set, near_rest = [], []
    for sample in pool:
        moved = [
            abs(f(sample.masked_fill(side, baseline)[None]) - f(sample[None])).item() > threshold
            for side in (subset, ~subset)
        ]
        for side, near in ((subset, near_set), (~subset, near_rest)):
            if (sample - x)[side].norm() <= radius:
                near.append(moved)

    def mean(values):
        return sum(values) / len(values) if values else 0

    pn = mean([not v for u, v in near_set if u])
    ps = mean([u for u, v in near_rest if not v])
    change, no_change = mean([u for u, _ in near_set]) / 2, mean([not v for _, v in near_rest]) / 2
    return [pn, ps, change, no_change, pn * change + ps * no_change], [
        len(near_set),
        len(near_rest),
    ]


def numbers(score, i=0):
    values = (score.pn, score.ps, score.p_change, score.p_no_change, score.pns)
    return [value[i].item() for value in values]


@pytest.mark.filterwarnings("ignore:The result is 'sparse'")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("holds_x", [False, True])
def test_the_score_equals_a_plain_loop(seed, holds_x):
    model, x, sets = mlp(4, 1, seed), randn(1, 4, seed=seed), all_sets(4)
    pool = torch.cat([x, x + randn(40, 4, seed=seed + 9)])
    score = FANSAttribution(model).score(
        x.expand(16, -1),
        sets,
        samples=pool if holds_x else pool[1:],
        radius=1.3,
        threshold=0.8,
        baselines=0.25,
    )
    assert score.pns.max() > 0
    for i, subset in enumerate(sets):
        want, counts = by_definition(model, x[0], subset, pool, 1.3, 0.8, 0.25)
        assert numbers(score, i) == pytest.approx(want, abs=1e-6)
        assert score.n_neighbours[i].tolist() == counts


def test_resampling_converges_and_spares_the_model():
    model, x = Recorder(mlp(4, 1)), randn(1, 4)
    options = {"samples": x + randn(30_000, 4, seed=1), "radius": 1.5, "threshold": 0.8}
    method, subset = FANSAttribution(model), torch.tensor([True, True, False, False])
    exact = torch.tensor(numbers(method.score(x, subset, **options)))
    errors = []
    for size in (100, 6000):
        model.passes.clear()
        runs = [method.score(x, subset, resample_size=size, seed=s, **options) for s in range(5)]
        errors.append((torch.tensor(list(map(numbers, runs))) - exact).abs().mean())
        assert sum(map(len, model.passes)) < 5 * 11 * size + 50
    assert errors[1] < min(0.015, errors[0] / 2.5)


@pytest.mark.parametrize("resample_size", [None, 300])
def test_the_posters_motivating_example(resample_size):
    def model(x):
        return (x[:, 0] - x[:, 1] > 1).float()

    x = torch.ones(1, 3)
    assert not FeatureAblation(model).attribute(x).any()
    score = FANSAttribution(model).score(
        x.expand(3, -1),
        torch.eye(3).bool(),
        samples=x + randn(2000, 3),
        resample_size=resample_size,
    )
    assert score.pns[0] > 0 and score.pns[1] > 0 and score.pns[2] == 0


def test_the_threshold_rises_from_the_noise_level_to_where_the_set_wins():
    weights = torch.tensor([10.0, 1.0])
    score = FANSAttribution(lambda x: x @ weights).score(
        torch.full((1, 2), 2.0), torch.tensor([True, False])
    )
    assert 0.1 < score.noise_threshold < 0.6  # 1% of 2, times the weights' norm, is 0.2
    assert 2 < score.threshold < 20
    assert score.pns == 1 and score.pns_at_noise == 0


def test_choosing_on_one_half_does_not_flatter_the_report():
    """Whether a sample passes is a coin toss here, so no radius is truly better than another."""

    def model(x):
        return x[:, 0] * ((1e3 * x[:, 0]).sin() > 0)

    x = torch.full((200, 2), 5.0)
    pools = x.unsqueeze(1) + randn(200, 120, 2)
    score = FANSAttribution(model).score(
        x, torch.tensor([True, False]), samples=pools, threshold=0.1
    )
    assert score.pns.mean().item() == pytest.approx(0.5, abs=0.025)


def test_many_dimensions_need_the_default_pool():
    method, x = FANSAttribution(lambda rows: rows[:, :40].abs().sum(1)), randn(2, 400)
    subset = torch.arange(400) < 40
    assert method.score(x, subset).pns.tolist() == [1, 1]
    with pytest.warns(UserWarning, match="'sparse' for example 0, 1"):
        score = method.score(x, subset, samples=randn(500, 400, seed=1))
    assert score.pns.isnan().all() and score.n_neighbours[:, 1].max() < 10
    result = method.explain(x, samples=randn(100, 400, seed=1), solver="gumbel")
    assert result.status == ["sparse"] * 2 and result.pns.isnan().all()


@pytest.mark.parametrize("seed", range(3))
def test_exhaustive_search_finds_the_highest_pns(seed):
    model, x, sets = mlp(5, 1, seed), randn(1, 5, seed=seed), all_sets(5, 2)
    options = {"samples": x + 0.5 * randn(60, 5, seed=7), "radius": 1.2, "threshold": 0.7}
    method = FANSAttribution(model)
    best = method.score(x.expand(len(sets), -1), sets, **options).pns.max()
    assert method.explain(x, size=2, solver="exhaustive", **options).pns == best > 0


@pytest.mark.parametrize("solver", [*SOLVERS, "auto"])
def test_ties_in_pns_go_to_the_margin(solver):
    weights = torch.tensor([0.1, 50, 0.1, 3, 0.1, 0.1])
    result = FANSAttribution(lambda x: x @ weights).explain(
        torch.full((2, 6), 2.0), size=2, solver=solver
    )
    assert chosen(result.mask) == {1, 3} and result.pns.tolist() == [1, 1]


def test_the_report_uses_samples_that_the_search_never_saw():
    model, x = Recorder(lambda rows: rows[:, 0] + 0.1 * rows[:, 1]), torch.full((1, 2), 2.0)
    FANSAttribution(model).explain(x, size=1, solver="gumbel")
    *earlier, reported, _, _ = model.passes  # then f at those samples, and the two gaps
    fresh = reported[(reported != 0) & (reported != 2)]
    assert len(fresh) == 2 * 31 and not torch.isin(fresh, torch.cat(earlier)).any()


def test_an_image_result_keeps_the_drop_in_contract():
    def model(x):
        return x[:, :, 4:10, 12:18].mean((1, 2, 3))

    x, method = 1 + 0.1 * randn(2, 3, 24, 24), FANSAttribution(model)
    state = torch.get_rng_state()
    result = method.explain(x, size=36)
    assert result.mask[:, :, 4:10, 12:18].all() and result.pns_at_noise.tolist() == [1, 1]
    assert torch.equal(result.attributions > 0.5, result.mask)
    assert torch.equal(method.attribute(x, size=36), result.attributions)
    assert torch.equal(method.score(x, result.mask).pns, result.pns)
    assert torch.equal(state, torch.get_rng_state())
    gaps = (result.sufficiency_gap, result.necessity_gap)
    torch.testing.assert_close(gaps, plain_gaps(model, x, result.mask))
    assert "PNS" in str(result)


def test_binary_and_integer_inputs_only_ever_swap_to_the_baseline():
    for x in (torch.ones(1, 8), torch.full((1, 8), 5)):
        model = Recorder(lambda rows: (rows[:, 1] > 0.5) & (rows[:, 3] > 0.5))
        assert chosen(FANSAttribution(model).explain(x, size=2).mask) == {1, 3}
    assert set(torch.cat(model.passes).unique().tolist()) == {0, 5}


@pytest.mark.parametrize("solver", SOLVERS)
def test_tuples_groups_fixed_and_extra_arguments(solver):
    def model(a, b, weight):
        assert (a[:, 0] == 2).all()
        return weight * a[:, 2] * b[:, 1]

    first, second = (
        FANSAttribution(model)
        .explain(
            (torch.full((2, 4), 2.0), torch.full((2, 2), 3.0)),
            additional_forward_args=torch.tensor([1.0, -1.0]),
            feature_mask=(torch.tensor([0, 1, 2, 2]), torch.tensor([3, 4])),
            fixed=(torch.arange(4) == 0, None),
            size=2,
            solver=solver,
            internal_batch_size=50,
        )
        .mask
    )
    assert chosen(first, 1) == {2, 3} and chosen(second, 1) == {1}


@pytest.mark.parametrize("solver", ["auto", "gumbel"])
def test_token_embeddings(solver):
    embedding = nn.Embedding.from_pretrained(3 * torch.eye(10))
    method = FANSAttribution(lambda ids: embedding(ids)[..., 5:7].sum((1, 2)), layer=embedding)
    ids = torch.tensor([[1, 5, 2, 6, 3, 0]])
    result = method.explain(ids, baselines=9, fixed=ids == 0, size=2, solver=solver)
    assert chosen(result.mask.all(2)) == {1, 3}


@pytest.mark.parametrize("solver", ["auto", "gumbel"])
def test_the_edge_weights_of_a_graph(solver):
    edges = torch.tensor([*itertools.pairwise(range(12)), (4, 6)]).T

    def triangles(weights, edge_index):
        adjacency = weights.new_zeros(len(weights), 12, 12)
        adjacency[:, edge_index[0], edge_index[1]] = weights
        return (adjacency + adjacency.mT).matrix_power(3).diagonal(dim1=1, dim2=2).sum(1)

    result = FANSAttribution(triangles).explain(
        torch.ones(1, 12), additional_forward_args=edges, size=3, solver=solver
    )
    assert chosen(result.mask) == {4, 5, 11}


def test_noise_tunnel_and_a_constant_model():
    x = torch.full((2, 5), 2.0)
    smoothed = NoiseTunnel(FANSAttribution(needs_both)).attribute(x, stdevs=0.01, size=2)
    assert chosen(smoothed > 0.5, 1) == {1, 3}
    result = FANSAttribution(lambda rows: 0 * rows[:, 0] + 1).explain(x)
    assert result.status == ["trivial"] * 2 and not result.mask.any()


@pytest.mark.parametrize("value", [1.0, 2.0])
@pytest.mark.parametrize("seed", range(3))
def test_feature_scores_rank_a_linear_models_weights(seed, value):
    weights = torch.randperm(10, generator=torch.Generator().manual_seed(seed)) + 1.0
    scores = FANSAttribution(lambda x: x @ weights).feature_scores(
        torch.full((1, 10), value), seed=seed
    )
    assert torch.equal(scores[0].argsort(), weights.argsort())
    assert scores.sum().item() == pytest.approx(1, abs=0.05)


def test_sampled_feature_scores_separate_support_opposition_and_silence():
    weights = torch.tensor([9.0, 6, 3, -4] + [1] * 6 + [0] * 10)
    scores = FANSAttribution(lambda x: x @ weights).feature_scores(torch.full((1, 20), 2.0))[0]
    assert scores[0] > scores[1] > scores[2] > scores[4:].max()
    assert scores[3] < -0.05 and scores[10:].abs().max() < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rtol": 0.1}, "takes a size"),
        ({"samples": torch.ones(9, 3)}, "samples must have shape"),
        ({"samples": torch.ones(9, 4), "noise": 0.1}, "default pool"),
        ({"noise": -1}, "noise must"),
        ({"radius": -1}, "radius must"),
        ({"threshold": "high"}, "threshold must"),
        ({"resample_size": 0}, "resample_size must"),
        ({"reference": references.Marginal(torch.ones(5, 4))}, "as samples"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        FANSAttribution(needs_both).attribute(torch.ones(1, 4), **options)


def test_a_subset_must_be_bool_and_feature_scores_have_a_limit():
    with pytest.raises(TypeError, match="subset must"):
        FANSAttribution(needs_both).score(torch.ones(1, 4), torch.ones(1, 4))
    with pytest.raises(ValueError, match="up to 256 features"):
        FANSAttribution(needs_both).feature_scores(torch.ones(1, 300))

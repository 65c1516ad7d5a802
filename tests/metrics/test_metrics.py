"""Scoring other methods' attributions."""

import pytest
import torch
from captum.attr import FeatureAblation, IntegratedGradients
from entries import EVIDENCE, FANS_QUERIES, METRICS, check, each, planted, planted_image, table
from toys import brute_force, convnet, mlp, needs_both, plain_gaps, randn

from captum_suffnec import UnifiedMask, metrics
from captum_suffnec.core.ranking import rank_features

POWERS = 2.0 ** torch.arange(6)


def removed_features(scores, **options):
    """The set that the metric cut, read from the binary digits of a linear model's gap."""
    gap = metrics.necessity_gap(lambda x: x @ POWERS, torch.ones(1, 6), scores[None], **options)
    return {digit for digit in range(6) if not int(gap) >> digit & 1}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {2}),
        ({"size": 2}, {2, 4}),
        ({"size": 2, "absolute": True}, {1, 2}),
        ({"threshold": 1.0}, {2, 4}),
        ({"threshold": 0.2, "normalize": True}, {0, 2, 4}),
        ({"size": 1, "fixed": torch.arange(6) == 2}, {2, 4}),
        ({"size": 1, "feature_mask": torch.tensor([0, 1, 0, 0, 2, 3])}, {0, 2, 3}),
    ],
)
def test_how_scores_are_cut(options, expected):
    assert removed_features(torch.tensor([1.0, -9, 4, 0, 3, 0.5]), **options) == expected


@pytest.mark.parametrize("levels", [1, 7, 10**6])
def test_a_long_ranking_settles_ties_as_a_short_one_does(levels):
    scores, allowed = (randn(3, 5000) * levels).round(), randn(3, 5000, seed=1) > -1
    allowed[:, 900:] = False
    long, short = (
        rank_features(scores[:, :n], allowed[:, :n], torch.Generator().manual_seed(0))
        for n in (5000, 900)
    )
    assert torch.equal(long[allowed], short[allowed[:, :900]])
    assert torch.equal(long.sort().values, torch.arange(5000).expand(3, -1))


def test_negative_scores_are_ranked_and_ties_ignore_position():
    assert removed_features(-torch.arange(1.0, 7), size=2) == {0, 1}
    winners = [removed_features(torch.ones(6), size=1, seed=seed).pop() for seed in range(40)]
    assert set(winners) == set(range(6))


def test_the_shared_table_holds_every_metric():
    public = {name for name in metrics.__all__ if name.islower()}
    assert {entry.name for entry in METRICS} == public


@each(METRICS, but=["threshold_curves"])
def test_every_metric_ranks_negative_scores(entry):
    check(entry(planted, table(), scores=EVIDENCE.float() - 5), planted, table())


@each(METRICS, but=["threshold_curves"])
def test_no_metric_settles_ties_by_position(entry):
    def reading(seed):
        readings = entry(lambda x: x[:, 0], table(), scores=torch.ones(6), size=3, seed=seed)
        return str(readings)

    assert len(set(map(reading, range(12)))) > 1


def test_a_threshold_takes_all_of_a_tie_and_no_negative_score():
    for score, fraction in ((2.0, 1), (-2.0, 0)):
        curves = metrics.threshold_curves(planted, table(), torch.full((6,), score))
        assert (curves.fraction == fraction).all()
        assert torch.equal(curves.sufficiency[:, 0], (1 - fraction) * planted(table()))


def test_gaps_of_integrated_gradients_equal_the_definition():
    model, x = mlp(10), randn(4, 10)
    scores = IntegratedGradients(model).attribute(x, target=2)
    change = model(x).softmax(1)[:, 2:] - model(0 * x).softmax(1)[:, 2:]
    evidence = scores * change.sign()
    mask = evidence >= evidence.topk(3).values[:, -1:]
    sufficiency, necessity = plain_gaps(lambda rows: model(rows).softmax(1)[:, 2], x, mask)
    options = {"target": 2, "size": 3, "activation": "softmax"}
    torch.testing.assert_close(metrics.sufficiency_gap(model, x, scores, **options), sufficiency)
    torch.testing.assert_close(metrics.necessity_gap(model, x, scores, **options), necessity)
    unified = metrics.unified_gap(model, x, scores, alpha=0.2, **options)
    torch.testing.assert_close(unified, 0.2 * sufficiency + 0.8 * necessity)


def test_a_large_group_does_not_win_by_its_size():
    groups, weights = torch.tensor([[0, 0, 0, 0, 1]]), torch.tensor([0.5, 0.5, 0.5, 0.5, 3])
    model, x = lambda rows: rows @ weights, torch.ones(1, 5)
    scores = FeatureAblation(model).attribute(x, feature_mask=groups)
    assert metrics.sufficiency_gap(model, x, scores, feature_mask=groups, size=1) == 2


@each([*METRICS, FANS_QUERIES[0]])
@pytest.mark.parametrize("shape", [(3, 1, 2, 3), (3, 2, 3)])
def test_a_map_without_channels_applies_to_all(entry, shape):
    plain, x, evidence = planted_image()
    # As many examples as channels, so that the two could be confused. The last one is mirrored.
    x, evidence = x[[0, 1, 0]], torch.cat([evidence, evidence, evidence.flip(3)])
    mirrored = torch.tensor([False, False, True])

    def model(rows, flags=mirrored):
        return plain(rows.flip(3)).where(flags, plain(rows))

    scores = evidence.float().view(shape)
    check(entry(model, x, scores=scores, additional_forward_args=mirrored), model, x, evidence)


def test_a_bool_set_is_taken_element_by_element():
    model, x, mask = convnet(), randn(2, 3, 8, 8), randn(2, 3, 8, 8, seed=1) > 0
    want, _ = plain_gaps(lambda rows: model(rows)[:, 0], x, mask)
    torch.testing.assert_close(metrics.sufficiency_gap(model, x, mask, target=0), want)


def test_threshold_one_half_gives_back_our_own_sets():
    model, x = convnet(), randn(2, 3, 16, 16)
    options = {"target": 0, "fixed": randn(3, 16, 16, seed=1) > 1}
    result = UnifiedMask(model).explain(x, **options)
    gaps = metrics.unified_gap(model, x, result.attributions, threshold=0.5, **options)
    torch.testing.assert_close(gaps, result.unified_gap)


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (torch.full((1, 4), torch.nan), {}, "NaN"),
        (torch.ones(1, 3), {}, "attributions has shape"),
        ((torch.ones(1, 4),) * 2, {}, "2 entries"),
        ("scores", {}, "attributions must"),
        (torch.ones(1, 4), {"size": 1, "threshold": 0.5}, "not both"),
        (torch.ones(1, 4), {"normalize": True}, "threshold"),
    ],
)
def test_bad_attributions(scores, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        metrics.sufficiency_gap(needs_both, torch.ones(1, 4), scores, **options)


@pytest.mark.parametrize(
    ("check", "alpha"), [(metrics.super_sufficiency, 1), (metrics.super_necessity, 0)]
)
def test_superset_checks_equal_brute_force(check, alpha):
    network, x, masks = mlp(6, 1), randn(5, 6), randn(5, 6, seed=1) > 0

    def model(rows):
        return network(rows)[:, 0]

    result = check(model, x, masks, atol=2.0)
    assert result.exact.all()
    for i, (row, mask) in enumerate(zip(x, masks, strict=True)):
        sets, gaps = brute_force(model, row, alpha)
        gaps = gaps.where((sets | ~mask).all(1), -1)
        assert result.worst_gap[i].item() == pytest.approx(gaps.max().item(), abs=1e-5)
        assert torch.equal(result.worst_mask[i], sets[gaps.argmax()])
        assert result.holds[i] == (gaps.max() <= 2)


def test_a_sampled_superset_check_says_so_and_finds_a_spoiler():
    x, mask = torch.ones(1, 80), torch.arange(80) == 0
    plain = metrics.super_sufficiency(lambda r: r[:, 0], x, mask)
    spoiled = metrics.super_sufficiency(lambda r: r[:, 0] - r[:, 5] * (1 - r[:, 6]), x, mask)
    assert plain.holds and not plain.exact and plain.n_supersets == 4096
    assert not spoiled.holds and spoiled.worst_mask[0, [0, 5, 6]].tolist() == [True, True, False]

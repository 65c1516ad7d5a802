"""Curves, further set metrics and the audit, against brute force and planted models."""

import pytest
import torch
from toys import brute_force, mlp, needs_both, plain_gaps, randn

from captum_suffnec import FANSAttribution, SufficientMask, metrics, references

NETWORK, X, SCORES = mlp(10, 1), randn(4, 10), randn(4, 10, seed=1)
RANKS = SCORES.argsort(1, descending=True).argsort(1)


def model(rows):
    return NETWORK(rows)[:, 0].detach()


def every_prefix():
    """``(2, B, 11)``: both gaps of the top 0, 1, ..., 10 features."""
    return torch.stack([torch.stack(plain_gaps(model, X, k > RANKS)) for k in range(11)], 2)


@pytest.mark.parametrize("rows", [None, 3])
def test_size_curves_and_their_areas(rows):
    curves = metrics.size_curves(model, X, SCORES, sizes=range(11), internal_batch_size=rows)
    want = every_prefix()
    torch.testing.assert_close(torch.stack([curves.sufficiency, curves.necessity]), want)
    areas = torch.stack([curves.sufficiency_area, curves.necessity_area])
    torch.testing.assert_close(areas, (want[..., 1:] + want[..., :-1]).sum(2) / 20)


def test_threshold_curves_use_the_papers_scale():
    x, scores = torch.ones(1, 300), torch.cat([torch.arange(1.0, 201), torch.zeros(100)])[None]
    scores[0, 199] = 1e6  # the top 1% of 200 non-zero scores is two, so 199 is the unit
    curves = metrics.threshold_curves(lambda r: r.sum(1), x, scores, thresholds=[0.1, 0.5])
    assert curves.sufficiency.tolist() == [[300 - 181, 300 - 101]]
    torch.testing.assert_close(curves.negative_logs()[2], -(torch.tensor([[181, 101]]) / 300).log())


def test_insertion_and_deletion():
    for curve, flip in ((metrics.insertion_curve, False), (metrics.deletion_curve, True)):
        want = torch.stack([model(X * ((k > RANKS) ^ flip)) for k in range(11)], 1)
        got = curve(model, X, SCORES, sizes=range(11))
        torch.testing.assert_close(got.prediction, want)
        torch.testing.assert_close(got.area, torch.trapezoid(want, dx=0.1))


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_smallest_size_equals_a_scan(alpha):
    sufficiency, necessity = every_prefix()
    gaps = alpha * sufficiency + (1 - alpha) * necessity
    want = (gaps <= 0.3 * gaps[:, :1]).int().argmax(1)
    assert torch.equal(metrics.smallest_size(model, X, SCORES, alpha=alpha, rtol=0.3), want)


def test_smallest_size_among_many_features():
    x = torch.ones(2, 2000)
    x[1, 500:] = 0
    sizes = metrics.smallest_size(lambda r: r.sum(1), x, -torch.arange(2000.0), atol=100.5)
    assert 1900 <= sizes[0] <= 1906 and 400 <= sizes[1] <= 401


def test_agreement_with_the_optimum_and_pns_of_the_top_set():
    got = metrics.optimal_agreement(model, X, SCORES, size=3, alpha=1)
    for row, top, value in zip(X, RANKS < 3, got, strict=True):
        sets, gaps = brute_force(model, row, 1, 3)
        best = sets[gaps.argmin()]
        assert value == (best & top).sum() / (best | top).sum()
    want = FANSAttribution(model).score(X, RANKS < 3).pns
    assert torch.equal(metrics.pns(model, X, SCORES, size=3), want)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.size_curves(model, X, SCORES, sizes=[0.5, 1]), "sizes must rise"),
        (lambda: metrics.threshold_curves(model, X, SCORES, thresholds=[2]), "thresholds must"),
        (lambda: metrics.deletion_curve(mlp(10), X, SCORES), "pass target"),
        (lambda: metrics.audit(model, X, SCORES, other_inputs=X[:1]), "other_inputs must"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_audit_passes_real_evidence():
    x = torch.zeros(2, 2, 40, 40)
    x[0, 0, 5:15, 5:15] = x[1, 1, 20:30, 8:18] = 1

    def mass(rows):
        return rows.sum((2, 3)) / 100

    mask = SufficientMask(mass).explain(x, target=[0, 1], size=100).mask
    audit = metrics.audit(mass, x, mask, target=[0, 1])
    assert (audit.sufficiency["set"] < 0.05).all()
    assert audit.sufficiency["shifted"].tolist() == pytest.approx([0.19, 0.19], abs=0.05)
    assert (audit.sufficiency["other reference"] < 0.35).all()  # a blur spills some mass outside
    assert (audit.sufficiency["random"] > 0.9).all() and (audit.necessity["random"] > 0.9).all()
    assert audit.sufficiency["other inputs"].tolist() == [1, 1]
    assert "shifted" in str(audit)


def test_the_audit_exposes_a_set_that_works_by_its_own_edges():
    def edges(rows):
        return rows.diff(dim=3).abs().sum((1, 2, 3)).clamp_max(16) / 16

    x = torch.ones(2, 1, 32, 32)
    x[0, :, :, 30:] = 2  # the true evidence; the second image has none
    square = torch.zeros(32, 32, dtype=torch.bool)
    square[4:14, 4:14] = True
    gaps = {test: own[0] for test, own in metrics.audit(edges, x, square).sufficiency.items()}
    assert gaps["set"] == gaps["other inputs"] == 0 and gaps["random"] < 0.1


def test_the_audit_of_a_table():
    x, mask = torch.ones(1, 30), torch.isin(torch.arange(30), torch.tensor([1, 3]))
    assert list(metrics.audit(needs_both, x, mask).sufficiency) == ["set", "random"]
    halves = references.Marginal(torch.full((1, 30), 0.5))
    audit = metrics.audit(lambda r: r.sum(1), x, mask, other_reference=halves, other_inputs=3 * x)
    found = {test: gap.item() for test, gap in audit.sufficiency.items()}
    assert found == {"set": 28, "random": 28, "other reference": 14, "other inputs": 24}


@pytest.mark.parametrize(("read", "weak"), [(torch.mean, True), (torch.std, False)])
def test_the_audit_says_when_a_blur_keeps_the_prediction(read, weak):
    x = 5 + torch.tensor([[1.0, -1.0]]).repeat(1, 20)
    audit = metrics.audit(lambda rows: read(rows, 1), x, x, smooth_dims=1)
    assert audit.weak_reference == weak == ("pass other_reference" in str(audit))

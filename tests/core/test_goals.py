"""The goals "reach" and "decision", against brute force that shares no code with the package."""

import itertools

import pytest
import torch
from torch import nn

from captum_suffnec import Explanation, NecessaryMask, SufficientMask, UnifiedMask, metrics, survey
from captum_suffnec.references import Marginal

N = 6
SUBSETS = torch.tensor(list(itertools.product([False, True], repeat=N)))


def network(seed, outputs=3, n=N):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(n, 16), nn.Tanh(), nn.Linear(16, outputs))
        model[0].weight.data *= 3
        return model.requires_grad_(False), torch.randn(6, n), torch.randn(40, n)


def lead(logits, index):
    others = logits.index_fill(-1, torch.tensor(index), -torch.inf)
    return logits[..., index] - others.amax(-1)


def outcomes(model, x, fills, alpha, rival=None, precision=0.95):
    """For each subset, whether it succeeds, and the lesser of its sides' mean margins."""
    own = int(model(x).argmax())
    kept = model(torch.where(SUBSETS[:, None], x, fills))
    removed = model(torch.where(SUBSETS[:, None], fills, x))
    changed = removed.argmax(2) != own
    if rival is not None:
        changed &= removed.argmax(2) == rival
    away = -lead(removed, own) if rival is None else lead(removed, rival)
    sides = [((kept.argmax(2) == own).double().mean(1) >= precision, lead(kept, own).mean(1))]
    sides = sides * (alpha > 0) + [(changed.double().mean(1) > 0.5, away.mean(1))] * (alpha < 1)
    succeeds, margins = map(torch.stack, zip(*sides, strict=True))
    return succeeds.all(0), margins.amin(0)


def index_of(mask):
    return int((mask == SUBSETS).all(1).nonzero())


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
@pytest.mark.parametrize("rival", [None, 1])
@pytest.mark.parametrize("seed", range(4))
def test_a_decision_gives_the_smallest_set_of_largest_margin(seed, rival, alpha):
    model, x, _ = network(seed)
    result = UnifiedMask(model, alpha=alpha).explain(x, goal="decision", rival=rival)
    assert result.tolerance is None and result.goal == "decision"
    for row, mask, status in zip(x, result.mask, result.status, strict=True):
        succeeds, margins = outcomes(model, row, torch.zeros(1, N), alpha, rival)
        if not succeeds.any():
            assert status == "unmet" and not mask.any()
            continue
        smallest = succeeds & (SUBSETS.sum(1) == SUBSETS[succeeds].sum(1).min())
        assert index_of(mask) == margins.where(smallest, -torch.inf).argmax()
        assert status == ("optimal" if mask.any() else "trivial")


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
@pytest.mark.parametrize("precision", [0.8, 0.95, 1])
def test_a_decision_holds_on_its_share_of_the_draws(alpha, precision):
    model, x, background = network(5)
    result = UnifiedMask(model, alpha=alpha, activation="softmax").explain(
        x, goal="decision", reference=Marginal(background), precision=precision
    )
    for i, (row, mask) in enumerate(zip(x, result.mask, strict=True)):
        succeeds, _ = outcomes(model, row, background, alpha, None, precision)
        assert (result.status[i] != "unmet") == succeeds.any() == succeeds[index_of(mask)]
        assert mask.sum() == (SUBSETS[succeeds].sum(1).min() if succeeds.any() else 0)
        stays = model(row.where(mask, background)).argmax(1) == result.decision[i]
        assert result.kept_share[i] == pytest.approx(stays.float().mean())


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_with_a_size_a_decision_gets_the_largest_margin(alpha):
    model, x, _ = network(6)
    result = UnifiedMask(model, alpha=alpha).explain(x, goal="decision", size=2)
    for row, mask in zip(x, result.mask, strict=True):
        _, margins = outcomes(model, row, torch.zeros(1, N), alpha)
        assert margins[index_of(mask)] == pytest.approx(margins[SUBSETS.sum(1) <= 2].max())


@pytest.mark.parametrize("goal", ["reach", "decision"])
@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_the_order_of_the_columns_does_not_matter(goal, alpha):
    model, x, _ = network(7)
    order = torch.tensor([3, 5, 0, 2, 1, 4])

    def masks(forward, inputs):
        method = UnifiedMask(forward, alpha=alpha, activation="softmax")
        return method.explain(inputs, goal=goal).mask

    shuffled = masks(lambda rows: model(rows[:, order.argsort()]), x[:, order])
    assert torch.equal(masks(model, x)[:, order], shuffled)


def test_a_sweep_equals_single_calls():
    model, x, _ = network(8)
    for alpha, swept in UnifiedMask(model).sweep(x, alphas=(0, 0.5, 1), goal="decision").items():
        single = UnifiedMask(model, alpha=alpha).explain(x, goal="decision")
        assert torch.equal(swept.mask, single.mask) and swept.status == single.status


def score(rows):
    return rows @ torch.tensor([5.0, 1.0, -2.0, -1.5, 0.5, 0.2])


def test_reach_leaves_out_what_speaks_against():
    x, method = torch.ones(1, N), SufficientMask(score)
    assert method.explain(x, rtol=0.01).mask[0, 2]
    result = method.explain(x, rtol=0.01, goal="reach")
    assert result.mask[0].tolist() == [True] + [False] * 5 and result.status == ["optimal"]
    assert result.sufficiency_gap.item() == pytest.approx(1.8)  # still the paper's
    assert SufficientMask(score).explain(-x, goal="reach").mask[0, 0]


def test_a_boundary_divides_one_output():
    result = NecessaryMask(score).explain(torch.ones(1, N), goal="decision", boundary=-2.5)
    assert result.mask[0].nonzero().flatten().tolist() == [0, 1]
    decisions = (result.decision, result.kept_decision, result.removed_decision)
    assert [int(one) for one in decisions] == [1, 1, 0] and "removed decision" in repr(result)


def test_an_output_on_the_boundary_is_below_it():
    result = NecessaryMask(lambda rows: rows.sum(1)).explain(
        torch.ones(1, N), goal="decision", boundary=4
    )
    assert result.size.item() == 2


@pytest.mark.parametrize("boundary", [None, 0.9])
def test_one_label_of_many_has_its_own_decision(boundary):
    def labels(rows):
        return torch.stack([10 + rows.sum(1), rows.sum(1) - 2.5], 1)

    result = NecessaryMask(labels, activation="sigmoid").explain(
        torch.ones(1, N), target=1, goal="decision", boundary=boundary
    )
    assert result.size.item() == (2 if boundary else 4)


def test_a_model_of_hard_labels_is_searched_on_its_share_of_draws():
    def vote(rows):
        return (rows[:, :3] > 0).all(1).float()

    background = torch.randn(200, 24, generator=torch.Generator().manual_seed(0))
    result = SufficientMask(vote).explain(
        torch.ones(1, 24), goal="decision", boundary=0.5, reference=Marginal(background)
    )
    assert result.mask[0].nonzero().flatten().tolist() == [0, 1, 2]


@pytest.mark.parametrize("solver", ["auto", "beam", "swap", "gumbel"])
@pytest.mark.parametrize("alpha", [0, 0.5, 1])
@pytest.mark.parametrize("goal", ["reach", "decision"])
def test_every_solver_comes_near_a_linear_optimum(goal, alpha, solver):
    weights = torch.randn(60, generator=torch.Generator().manual_seed(1)) + 0.3
    total, sums = weights.sum(), weights.sort(descending=True).values.cumsum(0)
    options = {"boundary": float(total / 2)} if goal == "decision" else {}
    least = int((sums < total * (0.5 if options else 0.9)).sum()) + 1
    result = UnifiedMask(lambda rows: rows @ weights, alpha=alpha).explain(
        torch.ones(1, 60), goal=goal, solver=solver, **options
    )
    assert result.status == ["found"] and least <= result.size.item() <= least + 1
    assert (weights[result.mask[0]] > 0).all()


@pytest.mark.parametrize("solver", ["beam", "swap", "gumbel"])
@pytest.mark.parametrize("alpha", [0, 1])
def test_a_sampled_decision_holds_on_fresh_draws(solver, alpha):
    generator = torch.Generator().manual_seed(2)
    weights, background = torch.linspace(2, 0, 20) ** 3, torch.randn(50000, 20, generator=generator)
    x, method = torch.ones(2, 20), UnifiedMask(lambda rows: rows @ weights, alpha=alpha)
    result = method.explain(
        x, goal="decision", boundary=15.0, reference=Marginal(background), solver=solver
    )
    assert result.status == ["found"] * 2 and result.size.max() <= 6
    for mask in result.mask:
        stays = (x[0].where(mask == bool(alpha), background) @ weights > 15).float().mean()
        assert stays >= 0.945 if alpha else stays < 0.505


def spots(images):
    """Three classes: none, and a bright patch in either of two channels, wherever it is."""
    heights = nn.functional.avg_pool2d(images[:, :2], 5, 1).flatten(2).mul(8).logsumexp(2)
    return torch.cat([torch.full_like(heights[:, :1], 8.5), heights], 1)


@pytest.mark.parametrize("alpha", [0, 1])
def test_a_robust_decision_lies_on_the_planted_patch(alpha):
    x = 0.1 * torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    x[0, 0, 4:10, 4:10], x[0, 1, 20:26, 20:26] = 1.6, 1.3
    options = {"rival": "green", "class_names": ["none", "red", "green"]}
    method = UnifiedMask(spots, alpha=alpha, activation="softmax")
    result = method.explain(x, goal="decision", **options)
    mask = result.mask[0, 0]
    assert result.robust.all() and result.checks["interpolate"].isfinite().all()
    assert 0 < mask.sum() == mask[:16, :16].sum() <= 100
    audit = metrics.audit(spots, x, result.mask, alpha=alpha, goal="decision", rival=2)
    torch.testing.assert_close(audit.checks, result.checks, equal_nan=True)
    assert result.kept_decision.item() == 1 if alpha else result.removed_decision.item() == 2


def test_smallest_size_cuts_a_ranking_by_the_goal():
    x, scores = torch.ones(1, N), torch.tensor([[6.0, 5, 1, 2, 4, 3]])

    def size(**options):
        return metrics.smallest_size(score, x, scores, alpha=0, **options).item()

    assert (size(), size(goal="reach"), size(goal="decision", boundary=-3)) == (6, 1, 3)
    assert size(goal="decision", boundary=-9) == N


def test_compare_ranks_methods_by_the_features_that_their_goal_needs(tmp_path):
    x, sizes = torch.ones(2, N), [k / N for k in range(1, N)]
    methods = {"ours": NecessaryMask(score), "late": torch.tensor([[1.0, 6, 2, 3, 5, 4]] * 2)}
    options = {"goal": "decision", "boundary": 1.8, "size": 1, "sizes": sizes}
    result = metrics.compare(score, x, methods, **options, output_dir=tmp_path / "run")
    for name, needed in (("ours", 1), ("late", 2)):
        assert result.estimate(name, "necessary_size").mean == pytest.approx(needed / N)
        assert result.estimate(name, "removed_meets_goal").mean == (needed == 1)
    assert result.estimate("ours") == result.estimate("ours", "mean_size")
    result.to_html(tmp_path / "report.html")
    assert "meet the goal" in (tmp_path / "report.html").read_text()
    with pytest.raises(ValueError, match="output_dir"):
        metrics.compare(score, x, methods, **options | {"boundary": 2}, output_dir=tmp_path / "run")


def test_a_survey_goes_on_past_a_batch_of_the_rival_class():
    x = torch.tensor([[1.0, 3], [2, 4], [3, 1], [4, 2]])
    result = survey(NecessaryMask(lambda rows: rows), x, batch_size=2, goal="decision", rival=1)
    assert result[:].status == ["unmet"] * 2 + ["optimal"] * 2


def test_a_decision_is_stored(tmp_path):
    model, x, _ = network(0)
    result = SufficientMask(model).explain(x, goal="decision")
    result.save(tmp_path / "one.npz")
    loaded = Explanation.load(tmp_path / "one.npz")
    assert loaded.goal == "decision" and torch.equal(loaded.kept_share, result.kept_share)


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        (3, {"goal": "flip"}, "goal must be"),
        (3, {"goal": "reach"}, "pass target"),
        (3, {"rival": 1}, "rival is for goal='decision'"),
        (3, {"goal": "decision", "rtol": 0.1}, "takes no tolerance"),
        (3, {"goal": "decision", "precision": 95}, "precision must be"),
        (3, {"goal": "decision", "boundary": 0.5}, "pass target"),
        (3, {"goal": "decision", "rival": 3}, "index below 3"),
        (3, {"goal": "decision", "rival": [0, 1]}, "2 entries"),
        (2, {"goal": "decision", "rival": "dg", "class_names": ["cat", "dog"]}, "include 'dog'"),
        (1, {"goal": "decision"}, "pass boundary"),
        (1, {"goal": "decision", "boundary": float("nan")}, "finite"),
        (1, {"goal": "decision", "boundary": -99, "rival": 1}, "already"),
    ],
)
def test_a_question_that_cannot_be_asked_names_its_cure(outputs, options, message):
    model, x, _ = network(0, outputs)
    with pytest.raises(ValueError, match=message):
        NecessaryMask(model).explain(x, **options)


def test_a_distance_must_be_nil_between_equals():
    with pytest.raises(ValueError, match="0 for equal predictions"):
        SufficientMask(score, distance=lambda a, b: b.abs()).explain(torch.ones(1, N))

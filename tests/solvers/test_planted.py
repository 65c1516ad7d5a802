"""Models whose evidence is known, on every kind of input."""

import pytest
import torch
from toys import CLASSES, SOLVERS, A, B, chosen, needs_both, needs_either, randn

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, references, solvers


@pytest.mark.parametrize("solver", [*SOLVERS, "auto"])
@pytest.mark.parametrize(
    ("cls", "model", "answers"),
    [
        (SufficientMask, needs_both, [{A, B}]),
        (NecessaryMask, needs_both, [{A}, {B}]),
        (UnifiedMask, needs_both, [{A, B}]),
        (SufficientMask, needs_either, [{A}, {B}]),
        (NecessaryMask, needs_either, [{A, B}]),
        (UnifiedMask, needs_either, [{A, B}]),
    ],
)
def test_and_or_in_a_table(cls, model, answers, solver):
    method, x = cls(model), torch.ones(1, 12)
    assert chosen(method.explain(x, solver=solver).mask) in answers
    assert chosen(method.explain(x, solver=solver, size=len(answers[0])).mask) in answers


def two_objects(shape, side):
    first, second = torch.zeros(2, *shape, dtype=torch.bool)
    first[tuple(slice(n // 8, n // 8 + side) for n in shape)] = True
    second[tuple(slice(n // 2, n // 2 + side) for n in shape)] = True
    return first, second


@pytest.mark.parametrize(
    ("shape", "side", "options"),
    [
        ((32, 32), 6, {}),
        ((120, 200), 20, {}),
        ((16, 16, 16), 4, {}),
        ((600,), 30, {"shared_dims": 1, "smooth_dims": 2}),
    ],
)
def test_and_or_in_images_volumes_and_series(shape, side, options):
    objects = two_objects(shape, side)
    x = torch.ones(1, 2, *shape)

    def evidence(rows):
        return torch.stack([rows[:, :, where].mean((1, 2)) for where in objects], 1)

    def coverage(cls, model):
        mask = cls(model).explain(x, **options).mask[0, 0]
        assert mask[objects[0] | objects[1]].sum() >= 0.8 * mask.sum()
        return sorted(float(mask[where].float().mean()) for where in objects)

    assert coverage(SufficientMask, lambda rows: evidence(rows).prod(1))[0] > 0.8
    assert coverage(NecessaryMask, lambda rows: evidence(rows).amax(1))[0] > 0.8
    less, more = coverage(SufficientMask, lambda rows: evidence(rows).amax(1))
    assert less < 0.1 and more > 0.8


def test_single_pixels_in_a_large_image():
    def model(x):
        return x[:, 0, 17, 90] * x[:, 0, 70, 31]

    mask = SufficientMask(model).explain(torch.ones(1, 1, 112, 112)).mask
    assert mask[0, 0].nonzero().tolist() == [[17, 90], [70, 31]]


@pytest.mark.parametrize("size", [None, 72])
def test_evidence_that_gives_no_gradient_until_nearly_all_is_kept(size):
    first, second = two_objects((48, 48), 6)

    def model(x):
        return (x[:, 0, first | second].mean(1) - 0.8).relu()

    mask = SufficientMask(model).explain(torch.ones(1, 1, 48, 48), size=size).mask[0, 0]
    assert mask[first | second].sum() >= 0.8 * mask.sum() > 0


def test_channels_last_images():
    first, _ = two_objects((24, 24), 6)
    method = SufficientMask(lambda x: x[:, first].mean((1, 2)))
    for dims in ({"shared_dims": -1}, {"smooth_dims": (1, 2)}):
        result = method.explain(torch.ones(1, 24, 24, 3), size=36, **dims)
        assert torch.equal(result.mask[0], first.unsqueeze(-1).expand(-1, -1, 3))


@pytest.mark.parametrize("solver", SOLVERS)
def test_groups_that_span_inputs_and_differ_by_example(solver):
    first = torch.tensor([[7, 7, 20, 20], [20, 7, 7, 90]])
    result = SufficientMask(lambda a, b: a[:, 0] * a[:, 1]).explain(
        (torch.ones(2, 4), torch.ones(2, 2)),
        feature_mask=(first, torch.tensor([7, 50])),
        solver=solver,
    )
    assert result.size.tolist() == [1, 2]
    assert result.fraction.tolist() == pytest.approx([1 / 3, 2 / 4])
    assert result.mask[0].int().tolist() == [[1, 1, 0, 0], [1, 1, 1, 0]]
    assert result.mask[1].int().tolist() == [[1, 0], [1, 0]]


def test_an_image_and_a_table_compete_for_one_budget():
    first, _ = two_objects((24, 24), 4)
    image, table = (
        SufficientMask(lambda x, t: x[:, 0, first].mean(1) * t[:, 2])
        .explain((torch.ones(1, 1, 24, 24), torch.ones(1, 5)), size=17)
        .mask
    )
    assert torch.equal(image[0, 0], first)
    assert chosen(table) == {2}


@pytest.mark.parametrize("cls", CLASSES)
def test_gumbel_finds_the_few_columns_that_matter_in_a_wide_table(cls):
    weights = 0.002 * randn(500)
    weights[[7, 99, 250, 251, 480]] = 1.0
    result = cls(lambda x: x @ weights).explain(torch.ones(1, 500), solver="gumbel")
    assert chosen(result.mask) == {7, 99, 250, 251, 480}


def test_the_papers_recipe_and_its_penalties():
    first, _ = two_objects((16, 16), 6)

    def ranked(**weights):
        solver = solvers.PenalizedGumbel(steps=200, **weights)
        method = SufficientMask(lambda x: x[:, 0, first].mean(1))
        return method.explain(torch.ones(1, 1, 16, 16), size=36, solver=solver)

    result = ranked(l1=1.0, tv=1.0)
    assert torch.equal(result.mask[0, 0], first)
    assert result.n_evaluations >= 200 * 10

    def roughness(result):
        return result.attributions.diff(dim=2).abs().sum()

    assert roughness(ranked(l1=0.0, tv=1.0)) < roughness(ranked(l1=0.0, tv=0.0))


@pytest.mark.parametrize("cls", CLASSES)
def test_gumbel_lands_a_set_where_every_prefix_steps_over_the_tolerance(cls):
    weights = torch.tensor([5.0, -4, 3, -3, 2, -2, 1, 0.5, -2.5, 1])
    assert cls(lambda x: x @ weights).explain(torch.ones(1, 10), solver="gumbel").size == 1


def test_gumbel_does_not_pad_a_perfect_set_up_to_the_budget():
    method = SufficientMask(lambda x: x[:, 0, 3, 3] + x[:, 0, 20, 17])
    assert method.explain(torch.ones(1, 3, 32, 32), size=0.1).size < 10


def test_gumbel_finds_a_conjunction_that_a_decoy_hides_at_half_the_input():
    def model(x):
        return torch.maximum(20 * x[:, 10:16].sum(1) - 115, x[:, 30:].mean(1) - 6)

    result = SufficientMask(model, activation="sigmoid").explain(
        torch.ones(1, 60), size=6, solver="gumbel"
    )
    assert chosen(result.mask) == set(range(10, 16))


def test_a_sufficient_set_does_not_lean_on_the_edges_that_a_flat_fill_draws():
    """Stripes are the evidence, and cutting stripes out of a plain bright area would do as well."""

    def logit(x):
        return (x[..., 1:] - x[..., :-1]).square().sum((1, 2, 3)) / 8 - 6

    x = torch.full((1, 1, 32, 32), 1.5)
    x[..., 12:20, 12:20] = torch.tensor([1.0, -1.0]).repeat(4) * 0.8 + 1.5
    method, options = SufficientMask(logit, activation="sigmoid"), {"size": 100}
    masks = torch.cat([method.explain(x, seed=seed, **options).mask for seed in range(3)])
    blurred = references.Blur().baseline(x, (2, 3))
    assert (logit(x.where(masks, blurred)).sigmoid() > 0.9).all()


@pytest.mark.parametrize("solver", [*SOLVERS, "auto"])
def test_features_that_equal_their_baseline_never_fill_a_budget(solver):
    x = torch.tensor([[3.0, 1.0, 3.0, 2.0] + [3.0] * 40])
    result = UnifiedMask(lambda rows: rows.sum(1)).explain(x, 3.0, size=20, solver=solver)
    assert chosen(result.mask) == {1, 3} and result.unified_gap == 0

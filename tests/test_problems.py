"""Outputs, baselines and arguments as users really have them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from toys import CLASSES, SOLVERS, Recorder, chosen, mlp, needs_both, plain_gaps, randn, seeded

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, metrics, references, solvers

every_solver = pytest.mark.parametrize("solver", SOLVERS)


@every_solver
@pytest.mark.parametrize("size", [None, 8])
def test_necessity_aims_at_the_baselines_half_not_at_zero(solver, size):
    weights = torch.tensor([1.0] * 8 + [-1.0] * 4)
    result = NecessaryMask(lambda x: x @ weights, activation="sigmoid").explain(
        torch.ones(1, 12), solver=solver, size=size
    )
    assert result.removed_prediction.item() == pytest.approx(0.5)


@every_solver
@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_negative_logit_is_explained_like_a_positive_one(solver, cls, shape):
    def mask(sign):
        method = cls(lambda x: (sign * (x[:, 1] + x[:, 3])).view(shape), activation="sigmoid")
        return chosen(method.explain(torch.ones(1, 6), solver=solver).mask)

    assert mask(-1) == mask(1) == {1, 3}


def test_saturated_probabilities_keep_their_gradient():
    def model(x):
        return torch.stack([200 * x[:, 40] - 60, 0 * x[:, 0]], 1)

    method = SufficientMask(model, activation="softmax")
    assert chosen(method.explain(torch.ones(1, 90), target=0, solver="gumbel").mask) == {40}


def test_a_hard_mask_selects_and_does_not_multiply():
    gap = metrics.sufficiency_gap(
        lambda x: x.sum(1),
        torch.ones(1, 2),
        torch.tensor([[False, True]]),
        baselines=torch.tensor([[0, torch.nan]]),
    )
    assert gap.tolist() == [1]


@every_solver
def test_a_nan_baseline_on_a_fixed_feature(solver):
    result = SufficientMask(lambda x: x.sum(1)).explain(
        torch.ones(1, 2),
        torch.tensor([[0, torch.nan]]),
        fixed=torch.tensor([False, True]),
        solver=solver,
    )
    assert chosen(result.mask) == {0}


@pytest.mark.parametrize("solver", [*SOLVERS, "auto"])
def test_missing_values_that_the_model_imputes(solver):
    x = torch.ones(1, 6)
    x[0, 0] = torch.nan
    method = SufficientMask(lambda rows: needs_both(rows.nan_to_num()))
    assert chosen(method.explain(x, solver=solver).mask) == {1, 3}


def test_auto_finds_features_whose_baseline_is_nan():
    method = SufficientMask(lambda rows: rows.nan_to_num()[:, [1, 3]].sum(1))
    assert chosen(method.explain(torch.ones(1, 400), baselines=torch.nan).mask) == {1, 3}


def test_token_ids_are_never_cast():
    model, ids = Recorder(lambda x: (x == 2**24 + 1).sum(1)), torch.tensor([[4, 2**24 + 1, 6]])
    assert chosen(SufficientMask(model).explain(ids, baselines=1.0).mask) == {1}
    assert {rows.dtype for rows in model.passes} == {torch.long}
    with pytest.raises(ValueError, match=r"baselines.*token ids"):
        SufficientMask(model).explain(ids, baselines=0.1)


@every_solver
def test_fixed_features_are_kept_but_never_chosen_or_counted(solver):
    fixed = torch.tensor([[1, 0, 0, 0, 0, 1], [1, 0, 0, 1, 1, 1]], dtype=torch.bool)
    model = Recorder(lambda x: x.sum(1))
    result = SufficientMask(model).explain(torch.ones(2, 6), fixed=fixed, size=0.5, solver=solver)
    assert result.size.tolist() == [2, 1]
    assert result.baseline_prediction.tolist() == [2, 4]
    assert not result.attributions[fixed].any() and not result.mask[fixed].any()
    assert all((rows[:, [0, 5]] == 1).all() for rows in model.passes)


@pytest.mark.parametrize(
    ("size", "n", "count"), [(0.2, 4, 1), (0.1, 30, 3), (1.0, 4, 4), (9, 4, 4)]
)
def test_sizes_round_up(size, n, count):
    assert SufficientMask(lambda x: x.sum(1)).explain(torch.ones(1, n), size=size).size == count


@every_solver
@pytest.mark.parametrize(
    ("constraint", "count"),
    [
        ({}, 4),
        ({"atol": 4.5}, 3),
        ({"rtol": 0.3}, 2),
        ({"atol": 8, "rtol": 0.3}, 1),
        ({"rtol": 0}, 5),
    ],
)
def test_tolerances(solver, constraint, count):
    weights = torch.tensor([16.0, 8, 4, 2, 2, 0])
    method = SufficientMask(lambda x: x @ weights)
    assert method.explain(torch.ones(1, 6), solver=solver, **constraint).size == count


@every_solver
def test_nothing_to_explain_is_trivial(solver):
    x = torch.tensor([[1.0, 1, 1, 1], [1, 0, 1, 1]])
    result = SufficientMask(needs_both).explain(x, solver=solver)
    assert result.status[1] == "trivial" != result.status[0]
    assert result.size.tolist() == [2, 0]
    with pytest.warns(UserWarning, match="'trivial' for example 1"):
        assert not SufficientMask(needs_both).attribute(x, solver=solver)[1].any()


def test_the_other_ways_to_be_trivial():
    x, faint = torch.ones(1, 4), lambda rows: 0.03 * needs_both(rows)
    assert SufficientMask(faint, activation="sigmoid").explain(x).status == ["trivial"]
    assert SufficientMask(faint).explain(x, atol=0.05).status == ["trivial"]
    assert SufficientMask(faint).explain(x, fixed=True).status == ["trivial"]
    assert SufficientMask(faint).explain(x).status == ["optimal"]


@every_solver
@pytest.mark.parametrize("scale", [1e-4, 1e6])
@pytest.mark.parametrize("size", [None, 3])
def test_the_outputs_scale_does_not_matter(solver, scale, size):
    model, x = mlp(8, 1), randn(3, 8)
    plain = UnifiedMask(model).explain(x, solver=solver, size=size)
    scaled = UnifiedMask(lambda rows: scale * model(rows)).explain(x, solver=solver, size=size)
    assert torch.equal(plain.mask, scaled.mask)


@every_solver
def test_extra_arguments_follow_their_rows_or_pass_unchanged(solver):
    edges = torch.tensor([[0, 1], [1, 2]])

    def model(x, lengths, edge_index, label):
        assert torch.equal(edge_index, edges) and label == "graph" and lengths.dtype == torch.long
        return x.gather(1, lengths.unsqueeze(1) - 1)

    extra = (torch.tensor([2, 5, 3]), edges, "graph")
    result = UnifiedMask(model).explain(torch.ones(3, 5), None, None, extra, solver=solver)
    assert [chosen(result.mask, i) for i in range(3)] == [{1}, {4}, {2}]


@pytest.mark.parametrize(
    "model",
    [
        lambda x: needs_both(x.detach()),
        lambda x: needs_both(x.numpy()),
        lambda x: needs_both((x > 0.5).float()),
    ],
)
def test_models_without_gradients(model):
    result = SufficientMask(model).explain(torch.ones(1, 600))
    assert result.solver == ["beam"] and chosen(result.mask) == {1, 3}
    with pytest.raises(ValueError, match="needs gradients"):
        SufficientMask(model).explain(torch.ones(1, 6), solver="gumbel")
    with pytest.raises(ValueError, match=r"2,048 features.*feature_mask"):
        SufficientMask(model).explain(torch.ones(1, 5000))


def test_a_gradient_that_is_zero_everywhere_counts_as_none():
    result = SufficientMask(lambda x: needs_both(x.round())).explain(torch.ones(1, 600))
    assert result.solver == ["beam"] and chosen(result.mask) == {1, 3}


@every_solver
def test_nan_from_the_model_names_the_example(solver):
    x = torch.tensor([[1.0, 1.0], [1.0, 1.0], [1.0, -1.0]])
    with pytest.raises(ValueError, match="NaN or infinity for example 2"):
        SufficientMask(lambda rows: (rows + 0.5).log().sum(1)).explain(x, solver=solver)
    with pytest.raises(ValueError, match="NaN or infinity for example 0"):
        SufficientMask(lambda rows: rows.log().sum(1)).explain(x[:1], solver=solver)


def test_nan_between_the_input_and_the_baseline_is_no_mask_either():
    def model(x):
        return x.sum(1) + 0 * ((x[:, 0] - 0.5).abs() - 0.45).sqrt()

    with pytest.raises(ValueError, match="NaN or infinity for example 0"):
        SufficientMask(model).explain(torch.ones(1, 6), solver="gumbel")


@pytest.mark.parametrize(
    "wrap", [lambda y: SimpleNamespace(logits=y), lambda y: y.numpy(), lambda y: y.squeeze()]
)
def test_output_wrappers(wrap):
    model, x = mlp(4), randn(2, 4)
    result = SufficientMask(lambda rows: wrap(model(rows)), activation="softmax").explain(
        x, target=1
    )
    torch.testing.assert_close(result.prediction, model(x).softmax(1)[:, 1])


@every_solver
@pytest.mark.parametrize("activation", [None, "softmax", torch.tanh])
def test_without_a_target_the_whole_vector_counts(solver, activation):
    def model(x):
        return torch.stack([x[:, 1], -x[:, 3], 0 * x[:, 0]], 1)

    result = SufficientMask(model, activation=activation).explain(torch.ones(1, 6), solver=solver)
    assert chosen(result.mask) == {1, 3}
    assert result.prediction.shape == (1, 3)


@every_solver
def test_a_distance_of_the_users_own(solver):
    def shortfall(a, b):
        return (a - b).relu()

    weights = torch.tensor([5.0, 1, -3, 0])
    method = SufficientMask(lambda x: x @ weights, distance=shortfall)
    result = method.explain(torch.ones(1, 4), solver=solver)
    assert chosen(result.mask) == {0}
    assert (result.sufficiency_gap, result.necessity_gap) == (0, 0)


@pytest.mark.parametrize("seed", range(24))
def test_reported_gaps_equal_a_plain_forward_pass(seed):
    pick = np.random.default_rng(seed).choice
    shape = [(6,), (2, 4), (2, 3, 3), (2, 2, 2, 2)][pick(4)]
    x, baseline = randn(3, *shape, seed=seed), 0.3 * randn(1, *shape, seed=99)
    network = nn.Sequential(nn.Flatten(), mlp(x[0].numel(), seed=seed))
    result = UnifiedMask(network, alpha=float(pick([0, 0.3, 1])), activation="softmax").explain(
        x,
        baseline,
        target=1,
        feature_mask=[None, torch.arange(shape[-1]) * 5][pick(2)],
        size=[None, 0.4][pick(2)],
        solver=SOLVERS[seed % 3],
        internal_batch_size=[None, 7][pick(2)],
    )
    gaps = plain_gaps(lambda rows: network(rows).softmax(1)[:, 1], x, result.mask, baseline)
    torch.testing.assert_close((result.sufficiency_gap, result.necessity_gap), gaps)
    assert "unmet" not in result.status


def test_the_result_prints_as_a_short_table(capsys):
    result = SufficientMask(needs_both).explain(
        torch.ones(30, 4), feature_names=list("wxyz"), show_progress=True
    )
    lines = str(result).splitlines()
    assert len(lines) == 12 and "20 more" in lines[-1]
    assert "2 (50.0%)" in lines[1] and "optimal" in lines[1]
    assert sorted(result.selected_names[0]) == ["x", "z"]
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must"),
        ({"size": 1.5}, "size must"),
        ({"size": True}, "size must"),
        ({"size": 2, "rtol": 0.1}, "not both"),
        ({"atol": -1}, "atol must"),
        ({"rtol": float("nan")}, "rtol must"),
        ({"target": 3}, "target .* outside"),
        ({"target": [0, 1, 2]}, "target has 3 entries"),
        ({"target": 0.5}, "target must"),
        ({"baselines": torch.zeros(3, 4)}, "baselines has shape"),
        ({"baselines": "zero"}, "baselines must"),
        ({"baselines": 0, "reference": references.Blur()}, "not both"),
        ({"reference": torch.zeros(5, 4)}, "references.Marginal"),
        ({"reference": references.Marginal(torch.zeros(5, 3))}, "reference has rows"),
        ({"reference": references.Blur()}, "smooth_dims"),
        ({"feature_mask": torch.arange(3)}, "feature_mask has shape"),
        ({"feature_mask": torch.full((4,), 0.5)}, "integer ids"),
        ({"fixed": torch.arange(4)}, "fixed must"),
        ({"shared_dims": 0}, "shared_dims must"),
        ({"shared_dims": 1, "smooth_dims": 1}, "overlap"),
        ({"solver": "magic"}, "solver must"),
        ({"internal_batch_size": 0}, "internal_batch_size must"),
        ({"n_samples": 0}, "n_samples must"),
        ({"seed": None}, "seed must"),
        ({"feature_names": ["a"]}, "feature_names must"),
        ({"n_steps": 50}, "n_steps"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SufficientMask(mlp(4)).attribute(randn(2, 4), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: SufficientMask(lambda r: (r, r)).explain(x), "Wrap the model"),
        (lambda x: SufficientMask(lambda r: {"out": r}).explain(x), "Wrap the model"),
        (lambda x: SufficientMask(lambda r: r.sum()).explain(x), "one output per row"),
        (lambda x: SufficientMask(needs_both, activation="softmax").explain(x), "two or more"),
        (lambda x: SufficientMask(needs_both, activation="relu"), "activation must"),
        (lambda x: SufficientMask(mlp(4), distance=torch.sub).explain(x), "one value per row"),
        (lambda x: SufficientMask(needs_both).explain(x.numpy()), "as_tensor"),
        (lambda x: SufficientMask(needs_both).explain(x[:0]), "batch dimension"),
        (
            lambda x: SufficientMask(torch.add).explain((x, x), feature_mask=x),
            "1 entries.*2 inputs",
        ),
        (lambda x: SufficientMask(mlp(4), activation=nn.Softmax(0)).explain(x), "on the rest of"),
        (lambda x: SufficientMask(torch.neg, distance=torch.sub).explain(x[:, 0]), "0 or more"),
        (lambda x: SufficientMask(mlp(4)).explain(x[0]), "must be the batch"),
        (lambda x: UnifiedMask(needs_both, alpha=2), "alpha must"),
        (lambda x: solvers.Gumbel(steps=0), "steps must"),
        (lambda x: solvers.PenalizedGumbel(l1=-1), "l1 must"),
    ],
)
def test_bad_models_and_inputs_get_a_cure(call, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        call(randn(2, 4))


class Sentence(nn.Module):
    """Scores the sentences that have both token 5 and token 7."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.eye(10))
        self.spare = nn.Identity()

    def forward(self, ids):
        present = self.embedding(ids).relu_().amax(1)
        return present[:, 5] * present[:, 7]


@every_solver
def test_a_layer_has_one_feature_per_token(solver):
    model, ids = Sentence(), torch.tensor([[1, 5, 2, 7, 0], [7, 3, 5, 0, 0]])
    options = {"baselines": 9, "fixed": ids == 0}
    result = SufficientMask(model, layer=model.embedding).explain(ids, solver=solver, **options)
    assert result.mask.shape == (2, 5, 10)
    assert torch.equal(result.mask.all(2), (ids == 5) | (ids == 7))
    assert result.fraction.tolist() == pytest.approx([2 / 4, 2 / 3])
    for cut in (result.mask, result.mask.all(2)):
        assert not metrics.sufficiency_gap(model, ids, cut, layer=model.embedding, **options).any()


def test_layer_baselines_pass_through_the_layer():
    model, x = mlp(4), randn(2, 4)
    result = SufficientMask(model, layer=model[1]).explain(x, baselines=0.5, target=0)
    assert result.mask.shape == (2, 16)
    torch.testing.assert_close(result.baseline_prediction, model(torch.full_like(x, 0.5))[:, 0])


def test_a_layer_must_run_exactly_once():
    model, linear = Sentence(), seeded(lambda: nn.Linear(3, 3))
    with pytest.raises(ValueError, match="layer ran 0 times"):
        SufficientMask(model, layer=model.spare).explain(torch.tensor([[5, 7]]))
    with pytest.raises(ValueError, match="layer ran 2 times"):
        SufficientMask(nn.Sequential(linear, linear), layer=linear).explain(randn(1, 3))


def test_a_layer_inside_a_padded_transformer_encoder():
    block = seeded(lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    encoder, x = nn.TransformerEncoder(block, 2).eval(), randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    method = SufficientMask(
        lambda rows, pad: encoder(rows, src_key_padding_mask=pad)[:, 0, 0], layer=encoder.layers[0]
    )
    result = method.explain(x, additional_forward_args=padding, fixed=padding)
    assert result.status == ["optimal"] * 2 and torch.backends.mha.get_fastpath_enabled()


def test_a_large_offset_does_not_loosen_the_tolerance():
    result = SufficientMask(lambda x: x.sum(1) + 1e6).explain(torch.full((1, 4), 0.125), atol=0.01)
    assert result.size == 4 and result.sufficiency_gap == 0


def test_an_empty_best_set_is_not_silent():
    with pytest.warns(UserWarning, match="'empty'.*Raise size"):
        SufficientMask(needs_both).attribute(torch.ones(1, 4), size=1)


def test_arrays_as_extra_arguments_follow_their_rows():
    method = SufficientMask(lambda x, column: x.numpy()[np.arange(len(x)), column])
    result = method.explain(torch.ones(2, 4), additional_forward_args=np.array([3, 0]))
    assert [chosen(result.mask, i) for i in (0, 1)] == [{3}, {0}]

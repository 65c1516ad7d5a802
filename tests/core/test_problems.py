"""Outputs, baselines and arguments as users really have them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from entries import (
    AMORTIZED,
    AUTOMATIC,
    ENTRIES,
    EVIDENCE,
    EXPLAINERS,
    FANS_QUERIES,
    FITTED_ELSEWHERE,
    GUMBEL_SEARCHES,
    INTERFACES,
    METRICS,
    NEED_GRADIENTS,
    REFINED,
    TINY_FIT,
    WEIGHTS,
    check,
    each,
    every_entry,
    every_refusal,
    planted,
    table,
    tiny_fit,
)
from torch import nn
from torch.utils.data import DataLoader, StackDataset
from toys import (
    SOLVERS,
    Recorder,
    as_tuple,
    chosen,
    mlp,
    needs_both,
    randn,
    seeded,
)

from captum_suffnec import (
    AmortizedMask,
    NecessaryMask,
    SufficientMask,
    UnifiedMask,
    metrics,
    references,
    solvers,
)

every_solver = pytest.mark.parametrize("solver", SOLVERS)


@every_solver
@pytest.mark.parametrize("size", [None, 8])
def test_necessity_aims_at_the_baselines_half_not_at_zero(solver, size):
    weights = torch.tensor([1.0] * 8 + [-1.0] * 4)
    result = NecessaryMask(lambda x: x @ weights, activation="sigmoid").explain(
        torch.ones(1, 12), solver=solver, size=size
    )
    assert result.removed_prediction.item() == pytest.approx(0.5)


def test_fitting_for_necessity_aims_at_the_baselines_half_too():
    weights = torch.tensor([1.0] * 8 + [-1.0] * 4)
    method, x = (
        AmortizedMask(lambda r: r @ weights, alpha=0, activation="sigmoid"),
        torch.ones(2, 12),
    )
    best = min(entry["validation_gap"] for entry in tiny_fit(method, x).history)
    removed = (~method.explain(x, size=0.3).mask[0]).float() @ weights
    assert best == pytest.approx(abs(removed.sigmoid().item() - 0.5), abs=1e-6)


@every_entry
@pytest.mark.parametrize(("sign", "shape"), [(1, (-1, 1)), (-1, (-1,)), (-1, (-1, 1))])
def test_one_logit_of_either_sign_is_measured_from_the_baselines_half(entry, sign, shape):
    def logit(x):
        return sign * planted(x) / 20

    readings = entry(lambda x: logit(x).view(shape), table(), activation="sigmoid")
    check(readings, lambda x: logit(x).sigmoid(), table())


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


@every_entry
def test_a_nan_baseline_never_reaches_a_kept_feature(entry):
    def model(x):  # imputes feature 2, and would pass on a NaN in feature 0
        return planted(x.where(~x.isnan() | (torch.arange(6) != 2), 0))

    removal = {
        "baselines": torch.tensor([[torch.nan, 0, torch.nan, 0, 0, 0]]),
        "fixed": torch.arange(6) == 0,
    }
    check(entry(model, table(), **removal), model, table(), **removal)


@pytest.mark.parametrize("solver", [*SOLVERS, "auto"])
def test_missing_values_that_the_model_imputes(solver):
    x = torch.ones(1, 6)
    x[0, 0] = torch.nan
    method = SufficientMask(lambda rows: needs_both(rows.nan_to_num()))
    assert chosen(method.explain(x, solver=solver).mask) == {1, 3}


def test_auto_finds_features_whose_baseline_is_nan():
    method = SufficientMask(lambda rows: rows.nan_to_num()[:, [1, 3]].sum(1))
    assert chosen(method.explain(torch.ones(1, 400), baselines=torch.nan).mask) == {1, 3}


@each(ENTRIES, but=NEED_GRADIENTS)
def test_token_ids_are_never_cast(entry):
    ids = torch.full((2, 6), 2**24 + 1)  # float32 cannot hold it
    model = Recorder(lambda x: (x == 2**24 + 1).float() @ WEIGHTS.clamp_max(3))
    readings = entry(model, ids, baselines=1.0)
    assert {rows.dtype for rows in model.passes} == {torch.long}
    check(readings, model, ids, baselines=1)


@every_refusal
def test_token_ids_refuse_a_fractional_baseline(entry):
    with pytest.raises(ValueError, match=r"baselines.*token ids"):
        entry(lambda ids: planted(ids.float()), table().long(), baselines=0.1)


@each([*GUMBEL_SEARCHES, AMORTIZED])
def test_token_ids_are_never_interpolated(entry):
    with pytest.raises(ValueError, match=r"needs gradients.*layer= for token ids"):
        entry(lambda ids: planted(ids.float()), table().long())


@every_solver
def test_fixed_features_are_kept_but_never_chosen_or_counted(solver):
    fixed = torch.tensor([[1, 0, 0, 0, 0, 1], [1, 0, 0, 1, 1, 1]], dtype=torch.bool)
    model = Recorder(lambda x: x.sum(1))
    result = SufficientMask(model).explain(torch.ones(2, 6), fixed=fixed, size=0.5, solver=solver)
    assert result.size.tolist() == [2, 1]
    assert result.baseline_prediction.tolist() == [2, 4]
    assert not result.attributions[fixed].any() and not result.mask[fixed].any()
    assert all((rows[:, [0, 5]] == 1).all() for rows in model.passes)


def padded_sentences():
    """Six words, then a special token and padding that outweigh them all."""
    embedding = nn.Embedding.from_pretrained(torch.arange(10.0).unsqueeze(1).repeat(1, 2))

    def model(ids):
        values = embedding(ids).mean(2)
        return planted(values[:, :6]) + 2 * values[:, 6:].sum(1)

    ids = torch.tensor([[2] * 6 + [8, 9], [3] * 6 + [8, 9]])
    return model, embedding, ids, torch.cat([EVIDENCE, torch.zeros(2, dtype=torch.bool)])


@each(ENTRIES, but=NEED_GRADIENTS)
def test_padding_is_never_chosen_or_counted(entry):
    model, _, ids, evidence = padded_sentences()
    # A third of the six words is two; of all eight tokens, it would be three.
    readings = entry(model, ids, evidence | (ids > 7), fixed=ids > 7, size=1 / 3)
    check(readings, model, ids, evidence, fixed=ids > 7)


@each(ENTRIES, but=["compare"])
def test_padding_is_never_chosen_or_counted_on_a_layer(entry):
    model, embedding, ids, evidence = padded_sentences()
    readings = entry(model, ids, evidence | (ids > 7), fixed=ids > 7, size=1 / 3, layer=embedding)
    for name in readings.keys() & {"mask", "proposal", "gains"}:
        readings[name] = readings[name][..., 0]  # one value per token
    check(readings, model, ids, evidence, fixed=ids > 7)


@pytest.mark.parametrize(
    ("size", "n", "count"), [(0.2, 4, 1), (0.1, 30, 3), (1.0, 4, 4), (9, 4, 4)]
)
def test_sizes_round_up(size, n, count):
    assert SufficientMask(lambda x: x.sum(1)).explain(torch.ones(1, n), size=size).size == count


@each(ENTRIES, but=["FANS.", "threshold_curves", "smallest_size"])  # those take no size
def test_a_fifth_of_four_features_is_one(entry):
    def model(x):
        return x @ torch.tensor([0.25, 4, 0.5, 0.125])

    x, best = table()[:, :4], torch.arange(4) == 1
    check(entry(model, x, best, size=0.2), model, x, best, size=1)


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


@each(EXPLAINERS)
def test_nothing_to_explain_is_trivial(entry):
    x = torch.cat([table(), torch.zeros(1, 6)])
    method, options = entry.prepare(planted, x)
    result = method.explain(x, **options)
    assert result.status[2] == "trivial" != result.status[0]
    assert result.size.tolist() == [2, 2, 0]
    with pytest.warns(UserWarning, match="'trivial' for example 2"):
        assert not method.attribute(x, **options)[2].any()


def test_there_is_nothing_to_fit_where_all_is_trivial():
    with pytest.raises(ValueError, match=r"baseline alone.*nothing to learn"):
        AMORTIZED(planted, table(), baselines=table())


@each([*METRICS, *FANS_QUERIES])
def test_nothing_to_explain_scores_zero_and_not_nan(entry):
    for values in entry(lambda x: 0 * planted(x), table()).values():
        assert not as_tuple(values)[0].any()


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


@every_entry
@pytest.mark.parametrize("scale", [1e-5, 1e5])
def test_tiny_and_huge_outputs(entry, scale):
    def model(x):
        return scale * planted(x)

    check(entry(model, table()), model, table(), unit=scale)


@pytest.mark.parametrize("scale", [2.0**-13, 2.0**20])  # exact, so that rounding plays no part
def test_the_outputs_scale_does_not_matter_to_the_default_network(scale):
    model, x = mlp(12, 1), randn(40, 12)
    plain, scaled = (
        tiny_fit(AmortizedMask(function), x, learning_rate=0.1).attribute(x, size=4)
        for function in (model, lambda rows: scale * model(rows))
    )
    assert torch.equal(plain > 0.5, scaled > 0.5)


@every_solver
def test_extra_arguments_follow_their_rows_or_pass_unchanged(solver):
    edges = torch.tensor([[0, 1], [1, 2]])

    def model(x, lengths, edge_index, label):
        assert torch.equal(edge_index, edges) and label == "graph" and lengths.dtype == torch.long
        return x.gather(1, lengths.unsqueeze(1) - 1)

    extra = (torch.tensor([2, 5, 3]), edges, "graph")
    result = UnifiedMask(model).explain(torch.ones(3, 5), None, None, extra, solver=solver)
    assert [chosen(result.mask, i) for i in range(3)] == [{1}, {4}, {2}]


@every_entry
@pytest.mark.parametrize("batch", [3, 34])  # some entries cut two rows off these
def test_every_entry_keeps_lengths_in_step_and_an_edge_index_whole(entry, batch):
    edges, lengths = torch.tensor([[0, 1, 2], [1, 2, 0]]), torch.arange(batch) % 3 + 1

    def model(x, own_lengths, edge_index):
        assert torch.equal(edge_index, edges) and own_lengths.dtype == torch.long
        assert torch.equal(x[:, 6], own_lengths.float())
        return planted(x[:, :6]) * own_lengths / 3

    # The last column is a witness: it tells the model whose row this is.
    x, fixed = torch.cat([table()[[0] * batch], lengths[:, None]], 1), torch.arange(7) == 6
    evidence = torch.cat([EVIDENCE, torch.tensor([False])])
    readings = entry(model, x, evidence, fixed=fixed, additional_forward_args=(lengths, edges))
    check(readings, lambda rows: model(rows, lengths, edges), x, evidence, fixed=fixed)


def test_an_edge_index_stays_whole_in_a_loaders_batch_of_two():
    edges, loader = torch.tensor([[1, 3], [3, 1]]), DataLoader(table().repeat(2, 1), batch_size=2)

    def model(x, edge_index):
        assert torch.equal(edge_index, edges)
        return planted(x)

    def method(x, additional_forward_args):
        return x * model(torch.eye(6), additional_forward_args)

    extra = {"additional_forward_args": edges}
    result = metrics.compare(model, loader, [method, UnifiedMask(model)], size=2, **extra)
    assert result.values["unified_gap"][:2].tolist() == [[1.5, 2.25] * 2] * 2
    fitted = AMORTIZED.build(model).fit(loader, steps=2, batch_size=2, show_progress=False, **extra)
    assert chosen(fitted.explain(table()[:1], size=2, **extra).mask) == {1, 3}


def test_validation_examples_never_get_the_training_examples_lengths():
    def model(x, lengths):
        assert torch.equal(x[:, 0], lengths)
        return planted(x)

    x, fixed = table(), torch.arange(6) == 0
    method = AMORTIZED.build(model)
    with pytest.raises(ValueError, match=r"additional_forward_args.*validation.*yield dicts"):
        tiny_fit(method, x, additional_forward_args=x[:, 0], fixed=fixed, validation=x.flip(0))
    data, held_out = (
        StackDataset(inputs=rows, additional_forward_args=rows[:, 0]) for rows in (x, x + 2)
    )
    method.fit(data, validation=held_out, fixed=fixed, **TINY_FIT)
    assert min(one["validation_gap"] for one in method.history) == 0.625 * 4.5


without_gradients = pytest.mark.parametrize(
    "cut", [torch.detach, lambda x: torch.from_numpy(x.numpy()), lambda x: 2.0 * (x > 1)]
)


@without_gradients
@each(AUTOMATIC)
def test_auto_searches_without_gradients_up_to_a_limit(entry, cut):
    x = torch.full((1, 5000), 2.0)
    method, options = entry.prepare(lambda rows: planted(cut(rows[:, :6])), x)
    result = method.explain(x[:, :600], **options)
    assert result.solver == ["gains" if "FANS" in entry.name else "beam"]
    assert chosen(result.mask) == {1, 3}
    with pytest.raises(ValueError, match=r"2,048 features.*feature_mask"):
        method.explain(x, **options)


@without_gradients
@each([*GUMBEL_SEARCHES, AMORTIZED, replace(FITTED_ELSEWHERE, settings=REFINED.settings)])
def test_gradient_methods_say_why_they_cannot_work(entry, cut):
    with pytest.raises(ValueError, match=r"needs gradients.*there are none \(.+\)"):
        entry(lambda rows: planted(cut(rows)), table())


@each([*METRICS, *FANS_QUERIES, FITTED_ELSEWHERE])
def test_scoring_and_proposing_need_no_gradients(entry):
    readings = entry(lambda x: planted(x).numpy(), table())
    check(readings, planted, table())


def test_a_gradient_that_is_zero_everywhere_counts_as_none():
    result = SufficientMask(lambda x: needs_both(x.round())).explain(torch.ones(1, 600))
    assert result.solver == ["beam"] and chosen(result.mask) == {1, 3}


@each([*ENTRIES, FITTED_ELSEWHERE])
@pytest.mark.parametrize("broken", [torch.nan, torch.inf])
@pytest.mark.parametrize("once_removed", [False, True])
def test_nan_from_the_model_names_the_example(entry, broken, once_removed):
    def model(x, culprit):
        fails = culprit & (x == 0).any(1) if once_removed else culprit
        return planted(x) + torch.where(fails, broken, 0)

    # Past the first batch of those entries that work in batches.
    x, culprit = table().repeat(18, 1), torch.arange(36) == 33
    with pytest.raises(ValueError, match="NaN or infinity for example 33 "):
        entry(model, x, additional_forward_args=culprit)


@each([*GUMBEL_SEARCHES, AMORTIZED])
def test_nan_between_the_input_and_the_baseline_is_no_mask_either(entry):
    def model(x):
        return x.sum(1) + 0 * ((x[:, 0] - 0.5).abs() - 0.45).sqrt()

    with pytest.raises(ValueError, match=r"NaN or infinity for example [01]"):
        entry(model, torch.ones(1, 6))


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
@pytest.mark.parametrize(
    ("activation", "target"), [(None, None), ("softmax", "all"), (torch.tanh, None)]
)
def test_the_whole_vector_counts(solver, activation, target):
    def model(x):
        return torch.stack([x[:, 1], -x[:, 3], 0 * x[:, 0]], 1)

    result = SufficientMask(model, activation=activation).explain(
        torch.ones(1, 6), target=target, solver=solver
    )
    assert chosen(result.mask) == {1, 3}
    assert result.prediction.shape == (1, 3)


@each(INTERFACES)
def test_softmax_without_a_target_explains_each_predicted_class(entry):
    def model(x):
        return torch.stack([0 * x[:, 0], planted(x) / 10, -planted(x) / 10], 1)

    x = table() * torch.tensor([[1], [-1]])
    readings = entry(model, x, activation="softmax")
    check(readings, lambda rows: model(rows).softmax(1)[[0, 1], [1, 2]], x)


def test_a_distance_of_the_users_own_gets_the_whole_distribution():
    model, x = mlp(4), randn(2, 4)
    method = SufficientMask(model, activation="softmax", distance=lambda a, b: (a - b).abs().sum(1))
    torch.testing.assert_close(method.explain(x).prediction, model(x).softmax(1))


@every_solver
def test_a_distance_of_the_users_own(solver):
    def shortfall(a, b):
        return (a - b).relu()

    weights = torch.tensor([5.0, 1, -3, 0])
    method = SufficientMask(lambda x: x @ weights, distance=shortfall)
    result = method.explain(torch.ones(1, 4), solver=solver)
    assert chosen(result.mask) == {0}
    assert (result.sufficiency_gap, result.necessity_gap) == (0, 0)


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
        (lambda x: SufficientMask(lambda r: r.sum()).explain(x), "one output per row"),
        (lambda x: SufficientMask(needs_both, activation="softmax").explain(x), "two or more"),
        (lambda x: SufficientMask(needs_both, activation="relu"), "activation must"),
        (lambda x: SufficientMask(mlp(4), distance=torch.sub).explain(x), "one value per row"),
        (lambda x: SufficientMask(needs_both).explain(x.numpy()), "as_tensor"),
        (lambda x: SufficientMask(needs_both).explain(x[:0]), "batch dimension"),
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


@every_refusal
@pytest.mark.parametrize("wrap", [lambda y: (y, y), lambda y: {"out": y}])
def test_a_tuple_or_dict_output_is_shown_how_to_wrap(entry, wrap):
    with pytest.raises(TypeError, match=r"Wrap the model: lambda"):
        entry(lambda x: wrap(planted(x)), table())


@every_refusal
def test_two_inputs_need_two_feature_masks(entry):
    with pytest.raises(ValueError, match=r"feature_mask has 1 entries.*2 inputs"):
        entry(torch.add, (table(), table()), (EVIDENCE, EVIDENCE), feature_mask=torch.arange(6))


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


@each([*INTERFACES, FITTED_ELSEWHERE], but=["compare"])
def test_a_layer_must_run_exactly_once(entry):
    model, linear = Sentence(), seeded(lambda: nn.Linear(6, 6))
    with pytest.raises(ValueError, match="layer ran 0 times"):
        entry(model, table().long(), layer=model.spare)
    with pytest.raises(ValueError, match="layer ran 2 times"):
        entry(nn.Sequential(linear, linear), table(), layer=linear)


def test_compare_leaves_layers_to_its_methods():
    model = mlp(6)
    with pytest.raises(ValueError, match="drop layer"):
        metrics.compare(model, table(), {"given": table()}, layer=model[0])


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

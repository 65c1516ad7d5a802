"""Every prediction equals a plain call of the model, however the model wants to be called."""

from collections import UserDict, namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import FeatureAblation
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from toys import Recorder, chosen, mlp, plain_predictions, randn

from captum_suffnec import SufficientMask, UnifiedMask, references
from captum_suffnec.core import seeding
from captum_suffnec.core.arguments import moved
from captum_suffnec.core.model.inspection import Profile

Pair = namedtuple("Pair", "weights scale")
deprecated = pytest.mark.filterwarnings("ignore")


def assert_plain(result, function, x, atol=1e-5):
    reported = (result.prediction, result.kept_prediction, result.removed_prediction)
    wanted = plain_predictions(function, x, result.mask)
    torch.testing.assert_close((*reported, result.baseline_prediction), wanted, atol=atol, rtol=0)


def weighted(x, weights):
    return (x * weights).sum(1)


def zipped(x, rows):
    return torch.stack([row @ torch.as_tensor(own) for row, own in zip(x, rows, strict=False)])


def nearest(x, prototypes):
    return (x @ prototypes.T).amax(1)


# From an (n, 5) tensor to a model and its extra arguments.
ARGUMENTS = {
    "prototypes": lambda w: (nearest, w),
    "prototypes in a dict": lambda w: (lambda x, d: nearest(x, d["p"]), {"p": w}),
    "a layer's weights": lambda w: (lambda x, a, b: (x @ a.T + b).tanh().sum(1), (w, w[:, 0])),
    "shared beside own": lambda w: (lambda x, a, b: nearest(x * a, b), (w, w.flip(1))),
    "shared columns": lambda w: (lambda x, c: x[:, c].sum(1), [i % 5 for i in range(len(w))]),
    "a list": lambda w: (zipped, w.tolist()),
    "a tuple": lambda w: (zipped, (tuple(w),)),
    "a dict": lambda w: (lambda x, d: weighted(x, d["w"]), {"w": w, "name": "own"}),
    "a mapping": lambda w: (lambda x, d: weighted(x, d["w"][0]), UserDict(w=[w])),
    "a named tuple": lambda w: (lambda x, p: weighted(x, p.weights) * p.scale, (Pair(w, 2),)),
    "a list of batches": lambda w: (lambda x, a: weighted(x, sum(a)), [w] * len(w)),
    "an object": lambda w: (lambda x, o: weighted(x, o.w), SimpleNamespace(w=w)),
    "a Series": lambda w: (zipped, pd.Series(w.tolist())),
    "the batch second": lambda w: (lambda x, h: weighted(x, h[0]), w[None]),
    "a closure": lambda w: (lambda x: weighted(x, w), ()),
    "a faint closure": lambda w: (lambda x: 50 + zipped(x, w), ()),
    "a closure over a list": lambda w: (lambda x: zipped(x, w), ()),
}


@pytest.mark.parametrize("rows", [None, 1, 2])
@pytest.mark.parametrize("n", [1, 2, 4, 6])
@pytest.mark.parametrize("kind", ARGUMENTS)
def test_extra_arguments_mean_what_they_do_in_a_plain_call(kind, n, rows):
    if rows == 1 and kind in ("a closure over a list", "a faint closure"):
        rows = n  # no pass of one row can show that it holds something per example
    (model, extra), x = ARGUMENTS[kind](randn(n, 5, seed=1)), randn(n, 5)
    result = UnifiedMask(model).explain(x, None, None, extra, size=2, internal_batch_size=rows)
    given = extra if type(extra) is tuple else (extra,)
    assert_plain(result, lambda z: model(z, *given), x)


def test_prototypes_that_are_the_examples_themselves():
    x = torch.eye(3) * 4 + 1
    result = UnifiedMask(nearest).explain(x, additional_forward_args=x, size=1)
    assert_plain(result, lambda z: nearest(z, x), x)


def test_a_list_follows_its_example_where_the_predictions_are_all_alike():
    method = SufficientMask(lambda x, own: torch.stack([*map(torch.take, x, torch.tensor(own))]))
    result = method.explain(torch.ones(2, 4), None, None, [0, 3], internal_batch_size=1)
    assert [chosen(result.mask, i) for i in (0, 1)] == [{0}, {3}]


@pytest.mark.parametrize("function", [weighted, zipped])
def test_per_example_arguments_keep_passes_within_their_bound(function):
    model, x = Recorder(function), randn(9, 5)
    SufficientMask(model).explain(x, None, None, x + 1, internal_batch_size=3)
    assert max(map(len, model.passes)) == 3


@pytest.mark.parametrize("solver", ["auto", "gumbel"])
@pytest.mark.parametrize("at_layer", [False, True])
@pytest.mark.parametrize(("n", "holds_examples"), [(1, False), (6, False), (3, True)])
def test_a_model_with_one_batch_size(n, holds_examples, at_layer, solver):
    layer, x, own = nn.Identity(), 1 + randn(n, 5).abs(), torch.arange(n) * holds_examples
    weights = 0.1 + 9 * torch.eye(5)[own]

    def model(rows):
        assert len(rows) == n
        return weighted(layer(rows), weights)

    method = SufficientMask(model, layer=layer if at_layer else None)
    result = method.explain(x, size=1, solver=solver)
    assert result.mask.nonzero()[:, 1].tolist() == own.tolist()
    assert_plain(result, model, x)


def test_a_number_as_the_output_for_one_example():
    def model(x):
        return float(x[0, 2])

    x = torch.ones(1, 4)
    ablated = FeatureAblation(model).attribute(x)
    assert chosen(SufficientMask(model).explain(x).mask) == chosen(ablated) == {2}


@deprecated
@pytest.mark.parametrize(
    "deploy",
    [
        lambda model, x: torch.jit.freeze(torch.jit.script(model)),
        lambda model, x: torch.jit.optimize_for_inference(torch.jit.trace(model, x)),
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: torch.fx.symbolic_trace(model),
    ],
)
@pytest.mark.parametrize("wrapped", [False, True])
def test_deployed_graphs(deploy, wrapped):
    model, x = mlp(5), randn(2, 5)
    graph = nn.Sequential(deploy(model, x)) if wrapped else deploy(model, x)
    got, want = (SufficientMask(one).explain(x, target=0, size=2) for one in (graph, model))
    assert torch.equal(got.mask, want.mask)


@deprecated
def test_a_layer_of_a_model_that_is_already_compiled():
    model, x = mlp(8), randn(1, 8)
    compiled = torch.compile(model, backend="eager")
    with torch.no_grad():
        compiled(x), compiled(randn(5, 8))
    got, want = (
        SufficientMask(one, layer=model[1]).explain(x, target=1, size=3)
        for one in (compiled, model)
    )
    assert torch.equal(got.mask, want.mask) and got.size == 3


@pytest.mark.parametrize("nested", [False, True])
def test_a_trainers_train_is_never_called(nested):
    class Trainer(nn.Sequential):
        def train(self, epochs=1):
            raise AssertionError("training began")

    trainer, x = Trainer(nn.Dropout(), mlp(4, 1), nn.Flatten(0)), randn(2, 4)
    result = SufficientMask(nn.Sequential(trainer) if nested else trainer).explain(x)
    assert_plain(result, trainer[1:], x)
    assert trainer.training and trainer[0].training and not trainer[1].training


def test_an_override_that_switches_modes_is_honoured():
    class Switched(nn.Module):
        scale = 1

        def train(self, mode=True):
            self.scale = 1 if mode else 2
            return super().train(mode)

        def forward(self, x):
            return self.scale * x.sum(1)

    model = Switched()
    assert SufficientMask(model).explain(torch.ones(1, 3)).prediction == 6
    assert model.scale == 1 and model.training


@pytest.mark.parametrize("n", [1, 3])
def test_dynamic_quantization_is_explained_row_by_row(n):
    inner, x = mlp(8, 1), randn(n, 8)

    def model(rows):  # 6 bits, on a scale that the whole batch sets
        step = (rows.abs().max() + 0.1) / 32
        return inner((rows / step).round() * step + step)[:, 0]

    result = UnifiedMask(model).explain(x, size=3)
    assert_plain(result, lambda rows: torch.cat([model(row) for row in rows.split(1)]), x)


def test_the_cure_for_a_random_model_works():
    def model(x):
        torch.manual_seed(0)
        return (x * torch.rand(x.shape)).sum(1)

    result = SufficientMask(model).explain(torch.ones(1, 4), internal_batch_size=1)
    with torch.random.fork_rng([]):
        assert_plain(result, model, torch.ones(1, 4))


def test_dropout_that_is_kept_on_is_not_told_to_call_eval():
    class MonteCarlo(nn.Sequential):
        def forward(self, x):
            return super().forward(x + 0 * self[0].train()(x))

    with pytest.raises(ValueError, match="random on purpose") as refusal:
        SufficientMask(MonteCarlo(nn.Dropout(), mlp(4))).explain(randn(2, 4))
    assert ".eval()" not in str(refusal.value)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
@pytest.mark.parametrize(
    "squash",
    [
        lambda y: y.softmax(1),
        lambda y: (y.exp() / y.exp().sum(1, keepdim=True)).numpy(),
        lambda y: nn.Sigmoid()(y)[:, :2],
    ],
)
def test_probabilities_are_not_squashed_again(squash, activation):
    model = mlp(4)
    with pytest.raises(ValueError, match=r"already returns probabilities.*activation=None"):
        SufficientMask(lambda x: squash(model(x)), activation=activation).explain(randn(2, 4))


def test_small_logits_behind_a_gate_are_still_logits():
    def model(x):
        return torch.stack([x[:, 1] * x[:, 0].mul(99).sigmoid(), 0 * x[:, 0]], 1)

    result = SufficientMask(model, activation="softmax").explain(torch.ones(1, 4))
    assert result.prediction.item() == pytest.approx(1 / (1 + np.exp(-1)))


@pytest.mark.parametrize(
    ("inputs", "cure"),
    [
        (Image.new("RGB", (2, 2)), "preprocessing"),
        ({"input_ids": torch.ones(1, 2)}, "entry to explain"),
        (UserDict(input_ids=torch.ones(1, 2)), "entry to explain"),
        (DataLoader(torch.ones(2, 2)), "one batch at a time"),
        (["a text"], "text.explain"),
        ([torch.ones(1, 2)], r"tuple\("),
        ((torch.ones(1, 2), None), "additional_forward_args"),
        (pd.DataFrame({"a": [1]}), "DataFrame"),
    ],
)
def test_inputs_that_are_no_tensors_get_their_own_cure(inputs, cure):
    with pytest.raises(TypeError, match=cure) as refusal:
        SufficientMask(mlp(2)).explain(inputs)
    assert cure == "DataFrame" or "DataFrame" not in str(refusal.value)


@pytest.mark.parametrize(
    ("shape", "channels"),
    [((4, 3, 6, 6), 1), ((8, 1, 6, 6), 1), ((3, 4, 6, 6), 0), ((4, 6, 6, 3), 3), ((6, 6, 3), 2)],
)
def test_a_feature_spans_the_colours_and_never_time(shape, channels):
    x, spot = torch.ones(1, *shape), torch.zeros(shape, dtype=torch.bool)
    spot[tuple(slice(None) if dim == channels else 2 for dim in range(len(shape)))] = True
    result = SufficientMask(lambda rows: rows[:, spot].sum(1)).explain(x, size=1)
    assert torch.equal(result.mask[0], spot)


PEOPLE = pd.DataFrame({"income": [49e3, 50e3, 54e3], "id": [1, 2, 4], "age": [30.0, 50, 40]})
PERSON, NAMES = torch.tensor([[70.0, 5e4]]), ["age", "income"]


@pytest.mark.parametrize("columns", [["income", "age"], ["income", "id", "age"]])
@pytest.mark.parametrize(
    "removal",
    [
        lambda table: {"reference": references.Marginal(table)},
        lambda table: {"reference": references.Gaussian.fit(table)},
        lambda table: {"reference": references.Gaussian(table.mean()[::-1], table.cov())},
        lambda table: {"baselines": table.mean()},
    ],
)
def test_named_columns_are_matched_by_name(removal, columns):
    method = SufficientMask(lambda x: x[:, 0])
    result = method.explain(PERSON, feature_names=NAMES, **removal(PEOPLE[columns]))
    assert result.baseline_prediction.item() == pytest.approx(40, abs=1e-3)


def test_other_names_relabel_the_columns_unless_some_are_out_of_place():
    method, reference = SufficientMask(lambda x: x[:, 0]), references.Marginal(PEOPLE[NAMES])
    result = method.explain(PERSON, feature_names=["Years", "income"], reference=reference)
    assert result.baseline_prediction == 40 and result.selected_names == [["Years"]]
    with pytest.raises(ValueError, match="'age' in another place"):
        method.explain(PERSON, feature_names=["pay", "age"], reference=reference)


def test_every_gpu_is_seeded_and_restored_whichever_is_current(monkeypatch):
    gpus = (torch.Generator().manual_seed(1), torch.Generator().manual_seed(2))
    monkeypatch.setattr(torch.cuda, "default_generators", gpus)
    with seeding.seeded(7):
        assert [gpu.initial_seed() for gpu in gpus] == [seeding.derive_seed(7)] * 2
    assert [gpu.initial_seed() for gpu in gpus] == [1, 2]


def test_double_precision_stays_off_a_device_that_may_lack_it():
    values = torch.ones(2, dtype=torch.float64)
    assert moved(values, torch.device("meta")).dtype == torch.float32
    assert moved(values, torch.device("cpu")).dtype == torch.float64


def test_a_large_models_short_passes_do_not_hide_data_that_it_holds_per_example(monkeypatch):
    monkeypatch.setattr(Profile, "rows_per_pass", lambda self, device: 1)
    held, x = randn(2, 5, seed=1).repeat_interleave(3, 0), randn(6, 5)

    def model(rows):
        return (rows * held[: len(rows)]).sum(1)

    assert_plain(UnifiedMask(model).explain(x, size=2), model, x)

"""The classes that an explanation reports, against plain calls."""

from types import SimpleNamespace

import pytest
import torch
from entries import AMORTIZED, AUTOMATIC, each
from torch import nn
from toys import Recorder, mlp, plain_predictions, randn

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, references
from captum_suffnec.core import measurement


def decisions(result):
    return torch.stack([result.decision, result.kept_decision, result.removed_decision])


def plain_decisions(model, x, mask):
    return torch.stack(plain_predictions(model, x, mask)[:3]).argmax(2)


class Configured(nn.Module):
    def __init__(self, names):
        super().__init__()
        self.layers, self.config = mlp(6), SimpleNamespace(id2label=dict(enumerate(names)))

    def forward(self, x):
        return SimpleNamespace(logits=self.layers(x))


@each([*AUTOMATIC, AMORTIZED])
def test_every_class_reports_the_models_decisions(entry):
    model, x = mlp(6), randn(4, 6)
    method, options = entry.prepare(model, x, activation="softmax", target=1)
    result = method.explain(x, class_names=["a", "b", "c"], **options)
    assert torch.equal(decisions(result), plain_decisions(model, x, result.mask))
    assert result.class_names == {0: "a", 1: "b", 2: "c"}


@pytest.mark.parametrize("target", [None, "all", 2, [0, 1, 2, 0, 1]], ids=str)
@pytest.mark.parametrize("activation", [None, "softmax", "sigmoid", torch.neg])
def test_decisions_depend_on_neither_target_nor_activation(target, activation):
    model, x = mlp(6), randn(5, 6)
    method = UnifiedMask(model, activation=activation)
    result = method.explain(x, target=target, size=2, internal_batch_size=3)
    assert torch.equal(decisions(result), plain_decisions(model, x, result.mask))


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_probability_decides_by_its_side_of_one_half(shape):
    def logit(x):
        return (x.sum(1) - 1).view(shape)

    x = torch.tensor([[5.0, 0.1], [-3.0, 0.1]])
    result = NecessaryMask(logit, activation="sigmoid").explain(x, size=1)
    assert decisions(result).tolist() == [[1, 0], [1, 0], [0, 0]]
    assert NecessaryMask(logit).explain(x, size=1).decision is None


def test_an_output_of_more_dimensions_has_no_decision():
    result = SufficientMask(lambda x: x.view(-1, 2, 3)).explain(randn(1, 6), target=(0, 1))
    assert result.decision is result.kept_decision is result.removed_decision is None


def test_draws_vote_and_their_mean_does_not():
    donors = torch.tensor([[-1.0], [-1.0], [-60.0]])  # of classes 1, 1 and 2; their mean is of 2
    method, x = SufficientMask(lambda x: torch.cat([x, 0 * x, -x - 10], 1)), torch.tensor([[5.0]])
    result = method.explain(x, target=0, reference=references.Marginal(donors))
    assert result.mask.tolist() == [[True]]
    assert decisions(result).flatten().tolist() == [0, 0, 1]


def test_decisions_cost_no_row_and_change_no_number(monkeypatch):
    def run():
        model, donors = Recorder(mlp(6)), references.Marginal(randn(30, 6, seed=1))
        result = UnifiedMask(model).explain(randn(2, 6), target=0, reference=donors, n_samples=8)
        numbers = (result.kept_prediction, result.necessity_gap, result.necessity_stderr)
        return torch.cat(model.passes), numbers

    deciding, samples = run(), measurement._samples
    monkeypatch.setattr(measurement, "_samples", lambda *args: samples(*args[:-1], False))
    torch.testing.assert_close(deciding, run(), atol=0, rtol=0)


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: lambda x: m(x).logits, lambda m: nn.Sequential(m)]
)
def test_names_come_from_a_config_also_through_a_wrapper(wrap):
    method = SufficientMask(wrap(Configured("abc")))
    assert method.explain(randn(1, 6), target=0).class_names == {0: "a", 1: "b", 2: "c"}
    assert method.explain(randn(1, 6), target=0, class_names={"1": 7}).class_names == {1: "7"}


@pytest.mark.parametrize("names", ["ab", ["LABEL_0", "LABEL_1", "LABEL_2"]])
def test_a_config_that_does_not_name_these_classes_is_ignored(names):
    assert SufficientMask(Configured(names)).explain(randn(1, 6), target=0).class_names is None


def test_of_many_names_only_the_needed_ones_are_kept():
    names = [f"name {index}" for index in range(100)]
    result = UnifiedMask(mlp(6, 100)).explain(randn(2, 6), target=0, size=2, class_names=names)
    assert result.class_names == {i: names[i] for i in decisions(result).flatten().tolist()}


@pytest.mark.parametrize(
    "outputs, names, error",
    [
        (3, ["a", "b"], ValueError),
        (3, {3: "d"}, ValueError),
        (3, "abc", TypeError),
        (3, {"a": 0}, TypeError),
        (1, ["a", "b"], ValueError),
    ],
)
def test_names_that_do_not_fit_are_refused(outputs, names, error):
    with pytest.raises(error, match="class_names"):
        SufficientMask(mlp(6, outputs)).explain(randn(1, 6), target=0, class_names=names)

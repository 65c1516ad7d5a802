"""Standing where IntegratedGradients stood."""

import copy
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from captum.attr import (
    Attribution,
    FeatureAblation,
    IntegratedGradients,
    LLMGradientAttribution,
    NoiseTunnel,
    ShapleyValueSampling,
    TextTokenInput,
)
from captum.metrics import infidelity, sensitivity_max
from entries import (
    AMORTIZED,
    AUTOMATIC,
    EVIDENCE,
    EXPLAINERS,
    check,
    each,
    every_entry,
    every_interface,
    planted,
    table,
    tiny_fit,
)
from toys import CLASSES, as_tuple, chosen, convnet, randn

from captum_suffnec import AmortizedMask, FANSAttribution, SufficientMask, solvers

with torch.random.fork_rng([]):  # the import reseeds the global generator
    from captum.testing.attr.helpers.test_config import config

PEERS = {IntegratedGradients, FeatureAblation, ShapleyValueSampling}
CASES = [case for case in config if PEERS & set(case["algorithms"])]
PER_EXAMPLE = ("baselines", "target", "additional_forward_args", "feature_mask")
FEW_STEPS = solvers.Gumbel(steps=3)  # each step meets the arguments in the same way
pytestmark = pytest.mark.filterwarnings("ignore:The result is")


def example_of(arguments, index):
    def pick(value):
        if isinstance(value, tuple):
            return tuple(map(pick, value))
        per_example = isinstance(value, list) or (torch.is_tensor(value) and len(value) > 1)
        return value[index : index + 1] if per_example else value

    return {name: pick(value) for name, value in arguments.items()}


def fit_for(method, case, arguments):
    if case["name"] == "conv_with_perturbations_per_eval":  # this model's output is constant
        method.forward_func = lambda x: x.flatten(1)[:, :10]
    tiny_fit(method, **{k: v for k, v in arguments.items() if k in ("inputs", *PER_EXAMPLE)})
    method.forward_func = case["model"]


def test_captum_still_has_its_18_cases():
    assert len(CASES) == 18


@pytest.mark.parametrize(
    ("cls", "solver"),
    [*product([*CLASSES, FANSAttribution], ["auto", FEW_STEPS]), (AmortizedMask, "auto")],
    ids=lambda value: getattr(value, "name", None),
)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_conformance(case, cls, solver):
    arguments = dict(case["attribute_args"])
    arguments.pop("perturbations_per_eval", None)
    method = cls(case["model"])
    if cls is AmortizedMask:
        fit_for(method, case, arguments)
    method = NoiseTunnel(method) if case.get("noise_tunnel") else method
    attributions = method.attribute(**arguments, solver=solver)
    assert isinstance(attributions, tuple) == isinstance(arguments["inputs"], tuple)
    alone = method.attribute(**example_of(arguments, 1), solver=solver)
    for x, part, own in zip(
        *map(as_tuple, (arguments["inputs"], attributions, alone)), strict=True
    ):
        assert part.shape == x.shape and part.is_contiguous() and not part.requires_grad
        assert part.min() >= 0 and part.max() <= 1
        if solver == "auto" and x.dim() == 2:
            assert torch.equal(part[1:2] > 0.5, own > 0.5)


@pytest.mark.parametrize("cls", CLASSES)
def test_attribute_is_the_ranking_of_explain(cls):
    method, x = cls(convnet()), randn(2, 3, 16, 16)
    result = method.explain(x, target=1, size=0.2)
    assert isinstance(method, Attribution)
    assert torch.equal(method.attribute(x, target=1, size=0.2), result.attributions)
    assert torch.equal(result.attributions > 0.5, result.mask)
    assert len(result.attributions[0].unique()) == 16 * 16


@each(EXPLAINERS)
def test_noise_tunnel_with_per_example_fixed_and_baselines(entry):
    # Feature 5 matters most in the second example, but is fixed there.
    x, fixed = table(), torch.zeros(2, 6, dtype=torch.bool)
    x[1, 5], fixed[1, 5] = 100, True
    method, options = entry.prepare(planted, x, baselines=torch.zeros(2, 6), fixed=fixed)
    smoothed = NoiseTunnel(method).attribute(x, nt_samples=3, stdevs=0.01, **options)
    assert torch.equal(smoothed > 0.5, EVIDENCE.expand(2, -1))
    assert torch.equal(smoothed == 0, fixed)


def test_sensitivity_max_of_a_stable_ranking_is_zero():
    weights = torch.tensor([8.0, 4.0, 2.0, 1.0])
    sensitivity = sensitivity_max(
        SufficientMask(lambda x: x @ weights).attribute,
        torch.ones(2, 4),
        size=2,
        feature_mask=torch.tensor([[0, 1, 2, 3], [3, 2, 1, 0]]),
    )
    assert sensitivity.tolist() == [0, 0]


@each([*AUTOMATIC, AMORTIZED])
def test_sensitivity_max_of_every_class(entry):
    # The minor features form one group, so no two of them can swap places.
    groups = torch.tensor([[0, 1, 0, 3, 0, 0], [9, 2, 9, 1, 9, 9]])
    method, options = entry.prepare(planted, table(), feature_mask=groups)
    sensitivity = sensitivity_max(method.attribute, table(), n_perturb_samples=3, **options)
    assert sensitivity.shape == (2,) and (sensitivity < 0.4).all()  # 0.35: the set's order


def test_infidelity_prefers_our_ranking_to_its_reverse():
    weights = torch.tensor([8.0, 4.0, 0.1, 0.0])
    x = torch.ones(2, 4)

    def model(rows):
        return rows @ weights

    def perturb(rows):
        noise = 0.1 * randn(*rows.shape)
        return noise, rows - noise

    ours = SufficientMask(model).attribute(x)
    good, bad = (infidelity(model, perturb, x, a, normalize=True) for a in (ours, ours.flip(1)))
    assert (good < bad / 5).all()


@every_entry
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_works_where_gradients_are_off(entry, context):
    fixed = torch.arange(6) == 0
    with context():
        readings = entry(
            lambda rows, weight: planted(rows) * weight,
            table(),
            baselines=torch.zeros(1, 6),
            additional_forward_args=torch.ones(2),
            feature_mask=torch.arange(6),
            fixed=fixed.clone(),
        )
    check(readings, planted, table(), fixed=fixed)


@every_interface
def test_every_form_of_target(entry):
    def model(x):
        return torch.stack([x[:, 0], 5 * x[:, 2], planted(x)], 1)

    lists = [[2, 2], [-1, 2], [(2,), (2,)], torch.tensor([2, -1])]
    for target in [2, -1, (2,), torch.tensor([2]), *lists]:
        # A fit takes a list for labels, and learns every output: mostly the largest.
        check(entry(model, table(), target=target), planted, table())


@every_interface
def test_every_form_of_baseline(entry):
    def model(a, b):
        return planted(torch.cat([a, b], 1))

    inputs, evidence = table().split(3, 1), EVIDENCE.split(3)
    for first in [
        None,
        1,
        0.5,
        torch.tensor(1),
        torch.ones(1, 3),
        torch.tensor([[1.0], [0.5]]).expand(2, 3),
    ]:
        readings = entry(model, inputs, evidence, baselines=(first, 0.75))
        check(readings, model, inputs, evidence, baselines=(0 if first is None else first, 0.75))


@every_entry
def test_feature_masks_that_broadcast_differ_by_example_and_have_gaps(entry):
    def model(x):
        return planted(x.mean(1))

    x = table().unsqueeze(1).repeat(1, 3, 1)
    per_example = torch.tensor([[[0, 7, 0, 90, 5, 5]], [[3, 2, 40, 1, 3, 8]]])
    for groups in (10 * torch.arange(6), per_example):
        check(entry(model, x, feature_mask=groups), model, x)


@every_entry
@pytest.mark.parametrize("grouped", [False, True])
def test_empty_and_unused_inputs(entry, grouped):
    def model(empty, x, unused):
        return planted(x)

    inputs = (torch.ones(2, 0), table(), table()[:, :3])
    evidence = (EVIDENCE[:0], EVIDENCE, torch.zeros(3, dtype=torch.bool))
    groups = torch.arange(9).split([0, 6, 3]) if grouped else None
    check(entry(model, inputs, evidence, feature_mask=groups), model, inputs, evidence)


@each([*AUTOMATIC, AMORTIZED])
def test_forward_func_is_read_at_call_time(entry):
    method = copy.copy(entry.build(lambda x: x[:, 0]))
    method.forward_func = planted
    entry.train(method, table(), {})
    method.forward_func = lambda x: 2 * planted(x)
    result = method.explain(table(), size=2)
    assert chosen(result.mask) == {1, 3} and torch.equal(result.prediction, 2 * planted(table()))


class Bag(torch.nn.Module):
    """A language model whose next token is 1 by the planted evidence of the first six."""

    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding.from_pretrained(torch.arange(4.0).unsqueeze(1))

    def forward(self, ids):
        logit = planted(self.embedding(ids)[:, :6, 0]) / 20
        return SimpleNamespace(logits=torch.stack([0 * logit, logit], 1).unsqueeze(1))


class Digits:
    """A tokenizer with one token per digit."""

    def __call__(self, text, **_):
        spans = [(i, i + 1) for i in range(len(text))]
        return {"input_ids": list(map(int, text)), "offset_mapping": spans}

    def encode(self, text, **_):
        return torch.tensor([self(text)["input_ids"]])

    def convert_ids_to_tokens(self, ids):
        return [str(int(one)) for one in ids]

    def decode(self, ids):
        return "".join(self.convert_ids_to_tokens(ids))


@each(AUTOMATIC)
def test_llm_gradient_attribution_takes_our_classes(entry):
    class Extended(LLMGradientAttribution):
        SUPPORTED_METHODS = (*LLMGradientAttribution.SUPPORTED_METHODS, entry.cls)

    model, tokenizer = Bag(), Digits()
    result = Extended(entry.cls(model, layer=model.embedding), tokenizer).attribute(
        TextTokenInput("222222", tokenizer), torch.tensor([1, 1]), size=2
    )
    assert torch.equal(result.token_attr > 0.5, EVIDENCE.expand(2, -1))

"""Standing where IntegratedGradients stood."""

import copy

import pytest
import torch
from captum.attr import (
    Attribution,
    FeatureAblation,
    IntegratedGradients,
    NoiseTunnel,
    ShapleyValueSampling,
)
from captum.metrics import infidelity, sensitivity_max
from toys import CLASSES, SOLVERS, chosen, convnet, mlp, needs_both, randn

from captum_suffnec import FANSAttribution, SufficientMask

with torch.random.fork_rng([]):  # the import reseeds the global generator
    from captum.testing.attr.helpers.test_config import config

PEERS = {IntegratedGradients, FeatureAblation, ShapleyValueSampling}
CASES = [case for case in config if PEERS & set(case["algorithms"])]
pytestmark = pytest.mark.filterwarnings("ignore:The result is")


def as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def example_of(arguments, index):
    def pick(value):
        if isinstance(value, tuple):
            return tuple(map(pick, value))
        per_example = isinstance(value, list) or (torch.is_tensor(value) and len(value) > 1)
        return value[index : index + 1] if per_example else value

    return {name: pick(value) for name, value in arguments.items()}


def test_captum_still_has_its_18_cases():
    assert len(CASES) == 18


@pytest.mark.parametrize("solver", ["auto", "gumbel"])
@pytest.mark.parametrize("cls", [*CLASSES, FANSAttribution])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_conformance(case, cls, solver):
    arguments = dict(case["attribute_args"])
    arguments.pop("perturbations_per_eval", None)
    method = cls(case["model"])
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


@pytest.mark.parametrize("solver", SOLVERS)
def test_noise_tunnel_with_per_example_fixed_and_baselines(solver):
    fixed = torch.zeros(2, 6, dtype=torch.bool)
    fixed[1, 1] = True
    smoothed = NoiseTunnel(SufficientMask(needs_both)).attribute(
        torch.ones(2, 6),
        baselines=torch.zeros(2, 6),
        nt_samples=3,
        stdevs=0.01,
        fixed=fixed,
        solver=solver,
    )
    assert [chosen(smoothed > 0.5, i) for i in (0, 1)] == [{1, 3}, {3}]


def test_sensitivity_max_of_a_stable_ranking_is_zero():
    weights = torch.tensor([8.0, 4.0, 2.0, 1.0])
    sensitivity = sensitivity_max(
        SufficientMask(lambda x: x @ weights).attribute,
        torch.ones(2, 4),
        size=2,
        feature_mask=torch.tensor([[0, 1, 2, 3], [3, 2, 1, 0]]),
    )
    assert sensitivity.tolist() == [0, 0]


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


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_works_where_gradients_are_off(context, solver):
    with context():
        x, weights = torch.ones(2, 6), torch.ones(2)
        result = SufficientMask(lambda rows, w: needs_both(rows) * w).explain(
            x,
            baselines=torch.zeros(1, 6),
            additional_forward_args=weights,
            feature_mask=torch.arange(6),
            fixed=torch.arange(6) == 0,
            solver=solver,
        )
    assert chosen(result.mask) == {1, 3}


@pytest.mark.parametrize(
    "target",
    [2, -1, (2,), [2, 2], [-1, 2], [(2,), (2,)], torch.tensor([2]), torch.tensor([2, -1])],
)
def test_every_form_of_target(target):
    model, x = mlp(5), randn(2, 5)
    torch.testing.assert_close(
        SufficientMask(model).explain(x, target=target).prediction, model(x)[:, 2]
    )


@pytest.mark.parametrize("baseline", [1, 1.0, torch.ones(1, 3), torch.ones(2, 3), torch.tensor(1)])
def test_every_form_of_baseline(baseline):
    result = SufficientMask(lambda a, b: a.sum(1) + b.sum(1)).explain(
        (randn(2, 3), randn(2, 2)), baselines=(baseline, 2)
    )
    assert result.baseline_prediction.tolist() == [7, 7]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("grouped", [False, True])
def test_empty_and_unused_inputs(solver, grouped):
    inputs = (torch.ones(2, 0), torch.ones(2, 4), torch.ones(2, 3))
    groups = (torch.arange(0), torch.arange(4), torch.arange(4, 7)) if grouped else None
    method = SufficientMask(lambda empty, x, unused: needs_both(x))
    empty, used, unused = method.explain(inputs, feature_mask=groups, solver=solver).mask
    assert empty.shape == (2, 0) and chosen(used) == {1, 3} and not unused.any()


def test_forward_func_is_read_at_call_time():
    method = copy.copy(SufficientMask(needs_both))
    method.forward_func = lambda x: x[:, 0]
    assert chosen(method.explain(torch.ones(1, 4)).mask) == {0}

"""The user's model, tensors and random state come back as they were."""

import copy

import pytest
import torch
from torch import nn
from toys import SOLVERS, Recorder, chosen, convnet, mlp, needs_both, plain_gaps, randn, seeded

from captum_suffnec import SufficientMask, UnifiedMask, metrics, references, solvers
from captum_suffnec.core import fast_path


def training_model():
    layers = seeded(
        lambda: nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    ).train()
    layers[3].eval().bias.requires_grad_(False)
    return layers


def snapshot(model):
    return (
        [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()],
        [(p.requires_grad, p.grad, p.dtype, p.stride()) for p in model.parameters()],
        [value.tolist() for value in model.state_dict().values()],
        len(nn.modules.module._global_forward_hooks),
        len(nn.modules.module._global_forward_pre_hooks),
        (torch.is_grad_enabled(), torch.backends.cudnn.deterministic),
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("bound", [False, True])
def test_a_module_in_training_mode_gives_the_eval_answer(solver, bound):
    model, x = training_model(), randn(3, 6)
    before = snapshot(model)
    got = UnifiedMask(model.forward if bound else model).explain(x, target=0, solver=solver)
    assert snapshot(model) == before
    want = UnifiedMask(copy.deepcopy(model).eval()).explain(x, target=0, solver=solver)
    assert torch.equal(got.attributions, want.attributions)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("after", [0, 20])
@pytest.mark.parametrize("on_layer", [False, True])
def test_the_model_is_restored_after_an_interruption(error, after, on_layer):
    inner = training_model()
    model = Recorder(inner)

    def interrupt(*_):
        if len(model.passes) > after:
            raise error

    inner[3].register_forward_hook(interrupt)
    before = snapshot(model)
    with pytest.raises(error):
        method = SufficientMask(model, layer=inner[0] if on_layer else None)
        method.explain(randn(2, 6), target=0, solver="gumbel")
    assert snapshot(model) == before


def test_training_mode_inside_a_lambda_is_refused_before_it_changes_anything():
    model = training_model()
    before = snapshot(model)
    with pytest.raises(ValueError, match=r"not deterministic.*\.eval\(\)"):
        SufficientMask(lambda x: model(x)).explain(randn(4, 6), target=0)
    assert snapshot(model) == before


@pytest.mark.parametrize(
    "model",
    [
        lambda x: nn.functional.dropout(x, 0.5).sum(1),
        lambda x: (x - x.mean(0)).square().sum(1),
    ],
)
@pytest.mark.parametrize("batch", [1, 3])
def test_random_or_batch_dependent_functions_are_refused(model, batch):
    state = torch.get_rng_state()
    with pytest.raises(ValueError, match=r"not deterministic.*batch.*\.eval\(\)"):
        SufficientMask(model).explain(randn(batch, 40))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("sampled", [False, True])
def test_a_model_that_works_in_place_changes_nothing_of_the_callers(solver, sampled):
    x, fill, extra = torch.ones(2, 5), torch.zeros(1, 5), torch.ones(2)
    removal = {"reference": references.Marginal(fill)} if sampled else {"baselines": fill}
    state = torch.get_rng_state()

    def model(rows, weight):
        return needs_both(rows.mul_(2).add_(0.01)) * weight.mul_(3)

    result = SufficientMask(model).explain(
        x, additional_forward_args=extra, solver=solver, **removal
    )
    assert chosen(result.mask) == {1, 3}
    assert (x == 1).all() and (fill == 0).all() and (extra == 1).all()
    assert torch.equal(state, torch.get_rng_state())


def test_inputs_that_require_grad_get_none():
    x = torch.ones(1, 5, requires_grad=True)
    assert not SufficientMask(needs_both).attribute(x, solver="gumbel").requires_grad
    assert x.grad is None


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("sampled", [False, True])
def test_an_example_gets_the_same_set_alone_and_in_a_batch(solver, sampled):
    method, x = UnifiedMask(mlp(7).double()), randn(3, 7).double()
    options = {"target": 0, "size": 3, "solver": solver}
    options["reference"] = references.Marginal(randn(300, 7, seed=1)) if sampled else None
    together = method.explain(x, **options)
    assert torch.equal(together.attributions, method.explain(x, **options).attributions)
    assert torch.equal(together.mask[2:], method.explain(x[2:], **options).mask)


def test_the_seed_changes_the_draws():
    method, x = SufficientMask(convnet()), randn(1, 3, 16, 16)
    first, second = (method.attribute(x, target=0, seed=seed) for seed in (0, 1))
    assert not torch.equal(first, second)


@pytest.fixture
def bfloat16_hardware(monkeypatch):
    monkeypatch.setattr(fast_path, "_has_bfloat16", lambda device: True)


def passes_seen(model, x, **options):
    """The (gradient, bfloat16, channels last) settings of every pass, and the result."""
    seen = set()

    def watched(rows):
        output = model(rows)
        seen.add((rows.requires_grad, output.dtype == torch.bfloat16, not rows.is_contiguous()))
        return output

    return seen, SufficientMask(watched).explain(x, target=0, size=0.2, **options)


@pytest.mark.usefixtures("bfloat16_hardware")
def test_only_the_search_takes_the_fast_path():
    model, x = convnet(256), randn(1, 3, 12, 12)
    before = snapshot(model)
    seen, result = passes_seen(model, x, solver=solvers.Gumbel(steps=5))
    assert seen == {(True, True, True), (False, False, False)}
    assert snapshot(model) == before
    sufficiency, _ = plain_gaps(lambda rows: model(rows)[:, 0], x, result.mask)
    torch.testing.assert_close(result.sufficiency_gap, sufficiency, atol=1e-7, rtol=1e-4)
    seen, _ = passes_seen(model, x, solver=solvers.Gumbel(steps=5, tuned=False))
    assert seen == {(True, False, False), (False, False, False)}


@pytest.mark.usefixtures("bfloat16_hardware")
def test_bfloat16_is_dropped_where_it_would_round_the_signal_away():
    linear = seeded(lambda: nn.Linear(100, 10_001))
    seen = []

    def model(rows):
        output = linear(rows + 1000)
        seen.append(output.dtype)
        return output

    SufficientMask(model).explain(randn(1, 100), target=0, solver=solvers.Gumbel(steps=5))
    assert seen.count(torch.bfloat16) == 1


def test_a_model_that_calls_view_on_activations():
    conv = seeded(lambda: nn.Conv2d(3, 4, 3))
    seen, result = passes_seen(lambda x: conv(x).view(len(x), -1), randn(2, 3, 12, 12))
    assert (True, False, False) in seen
    assert (result.sufficiency_gap < 1e-5).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("solver", SOLVERS)
def test_other_precisions(dtype, solver):
    linear = nn.Linear(5, 1, bias=False, dtype=dtype)
    linear.weight.data = torch.tensor([[0, 2, 0, 1, 0]], dtype=dtype)
    result = SufficientMask(linear).explain(torch.ones(1, 5, dtype=dtype), solver=solver)
    assert chosen(result.mask) == {1, 3}
    assert result.attributions.dtype == torch.promote_types(dtype, torch.float32)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("wrap", [torch.jit.script, lambda m: torch.compile(m, backend="eager")])
def test_scripted_and_compiled_models(wrap):
    x = randn(2, 5)
    got = SufficientMask(wrap(mlp(5))).explain(x, target=0, solver="gumbel")
    assert torch.equal(got.mask, SufficientMask(mlp(5)).explain(x, target=0, solver="gumbel").mask)


@pytest.mark.parametrize("solver", [*SOLVERS, solvers.PenalizedGumbel(steps=3)])
@pytest.mark.parametrize("rows", [1, 5])
def test_internal_batch_size_bounds_every_pass_and_all_rows_are_counted(solver, rows):
    model, x = Recorder(mlp(4).double()), randn(3, 4).double()
    options = {"target": 0, "reference": references.Marginal(randn(3, 4, seed=1))}
    result = UnifiedMask(model).explain(
        x, size=2, solver=solver, internal_batch_size=rows, **options
    )
    assert result.n_evaluations.sum() == sum(map(len, model.passes))
    metrics.unified_gap(model, x, x, internal_batch_size=rows, **options)
    assert max(map(len, model.passes)) <= rows
    whole = UnifiedMask(model).explain(x, size=2, solver=solver, **options)
    assert torch.equal(result.mask, whole.mask)


def test_default_chunks_follow_the_models_activations():
    wide = Recorder(nn.Sequential(nn.Upsample(2**22), nn.AdaptiveMaxPool1d(1), nn.Flatten()))
    metrics.sufficiency_gap(wide, randn(40, 1, 4), randn(40, 1, 4))
    assert max(map(len, wide.passes)) <= 32

"""The user's model, tensors and random state come back as they were."""

import copy
import random

import numpy as np
import pytest
import torch
from entries import (
    AMORTIZED,
    AUTOMATIC,
    DEFAULT_NETWORK,
    ENTRIES,
    EXPLAINERS,
    FANS_BASED,
    FANS_QUERIES,
    METRICS,
    WEIGHTS,
    check,
    each,
    every_entry,
    every_refusal,
    planted,
    planted_image,
    table,
)
from torch import nn
from toys import (
    SOLVERS,
    Recorder,
    as_tuple,
    convnet,
    mlp,
    plain_gaps,
    randn,
    seeded,
)

from captum_suffnec import SufficientMask, UnifiedMask, metrics, references, solvers
from captum_suffnec.core.model import fast_path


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


@every_entry
def test_a_module_in_training_mode_gives_the_eval_answer(entry):
    model, x = training_model(), randn(3, 6)
    before, want = snapshot(model), entry(copy.deepcopy(model).eval(), x, target=0)
    for function in (model, model.forward):
        torch.testing.assert_close(entry(function, x, target=0), want, atol=0, rtol=0)
        assert snapshot(model) == before


def interrupt_at_each_stage(entry, on_layer):
    inner, failing_pass = training_model(), None
    model = Recorder(inner)
    options = {"layer": inner[0], "evidence": torch.arange(8) < 2} if on_layer else {}

    def interrupt(*_):
        if len(model.passes) == failing_pass:
            raise error

    inner[3].register_forward_hook(interrupt)
    before = snapshot(model)
    entry(model, randn(2, 6), target=0, **options)
    last = len(model.passes)
    stages = [(RuntimeError, 1), (KeyboardInterrupt, last // 2), (RuntimeError, last)]
    for error, failing_pass in [*stages, (KeyboardInterrupt, 1)]:  # noqa: B007
        model.passes.clear()
        with pytest.raises(error):
            entry(model, randn(2, 6), target=0, **options)
        assert snapshot(model) == before


@every_entry
def test_the_model_is_restored_after_an_interruption(entry):
    interrupt_at_each_stage(entry, on_layer=False)


@each(ENTRIES, but=["compare"])
def test_a_layer_loses_its_hooks_after_an_interruption(entry):
    interrupt_at_each_stage(entry, on_layer=True)


@every_refusal
def test_training_mode_inside_a_lambda_is_refused_before_it_changes_anything(entry):
    model = training_model()
    before = snapshot(model)
    with pytest.raises(ValueError, match=r"not deterministic.*\.eval\(\)"):
        entry(lambda x: model(x), randn(4, 6), target=0)
    assert snapshot(model) == before


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda x: nn.functional.dropout(x, 0.5).sum(1), "not deterministic.*random on purpose"),
        (lambda x: (x - x.mean(0)).square().sum(1), "rest of the batch.*internal_batch_size=1"),
    ],
)
@pytest.mark.parametrize("batch", [1, 3])
@every_refusal
def test_random_or_batch_dependent_functions_are_refused(entry, model, cause, batch):
    state = torch.get_rng_state()
    with pytest.raises(ValueError, match=cause) as refusal:
        entry(model, randn(batch, 40), torch.arange(40) < 2)
    assert ".eval()" not in str(refusal.value)
    assert torch.equal(state, torch.get_rng_state())


def random_states():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


def run_in_place(entry, removal):
    x, fill, extra, before = table(), torch.zeros(1, 6), torch.ones(2), random_states()

    def model(rows, weight):
        return planted(rows.mul_(2).add_(0.5)) * weight.mul_(3)

    readings = entry(model, x, additional_forward_args=extra, **removal(fill))
    check(readings, lambda rows: 3 * planted(2 * rows + 0.5), table())
    assert torch.equal(x, table()) and (fill == 0).all() and (extra == 1).all()
    assert random_states() == before


@every_entry
def test_a_model_that_works_in_place_changes_nothing_of_the_callers(entry):
    run_in_place(entry, lambda fill: {"baselines": fill})


@each(ENTRIES, but=FANS_BASED)
def test_a_model_that_works_in_place_leaves_a_reference_alone(entry):
    run_in_place(entry, lambda fill: {"reference": references.Marginal(fill)})


@every_entry
def test_inputs_that_require_grad_get_none(entry):
    x = table().requires_grad_()
    assert not any(value.requires_grad for value in entry(planted, x).values())
    assert x.grad is None and x.requires_grad


def removals_for(entry):
    sampled = [] if any(part in entry.name for part in FANS_BASED) else [randn(300, 6, seed=1)]
    return [{}, *({"reference": references.Marginal(rows)} for rows in sampled)]


@each([*EXPLAINERS, DEFAULT_NETWORK])
def test_an_example_gets_the_same_set_alone_and_in_a_batch(entry):
    model, x = mlp(6).double(), randn(3, 6).double()
    for removal in removals_for(entry):
        (method, options), (twin, _) = (
            entry.prepare(model, x, target=0, size=3, **removal) for _ in range(2)
        )
        together = method.explain(x, **options)
        for again in (method, twin):
            assert torch.equal(together.attributions, again.explain(x, **options).attributions)
        assert torch.equal(together.mask[2:], method.explain(x[2:], **options).mask)


@each([*METRICS, *FANS_QUERIES])
def test_an_example_gets_the_same_score_alone_and_in_a_batch(entry):
    model, x = mlp(6).double(), randn(3, 6).double()
    for removal in removals_for(entry):
        # A third feature joins the evidence, so ties must fall alike too.
        together, again, alone = (
            entry(model, rows, target=0, size=3, **removal) for rows in (x, x, x[2:])
        )
        torch.testing.assert_close(together, again, atol=0, rtol=0)
        for name, values in together.items():
            torch.testing.assert_close(as_tuple(values)[0][2:], as_tuple(alone[name])[0])


def test_the_seed_changes_the_draws():
    method, x = SufficientMask(convnet()), randn(1, 3, 16, 16)
    first, second = (method.attribute(x, target=0, seed=seed, robust=False) for seed in (0, 1))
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


@every_entry
def test_the_callers_autocast_reaches_every_pass_and_nothing_else(entry):
    function, images, evidence = planted_image()
    seen = set()

    def model(rows):
        seen.add(torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"))
        return function(rows)

    with torch.autocast("cpu", torch.float16):
        readings = entry(model, images, evidence)
        assert torch.is_autocast_enabled("cpu")
    check(readings, function, images, evidence)
    assert seen == {torch.float16}


@pytest.mark.parametrize("cls", [SufficientMask, UnifiedMask])
def test_a_large_image_under_the_callers_autocast(cls):
    model, x = convnet(), randn(1, 3, 128, 128)
    with torch.autocast("cpu"):
        result = cls(model).explain(x, target=0, size=0.2, solver=solvers.Gumbel(steps=5))
        sufficiency, _ = plain_gaps(lambda rows: model(rows)[:, 0].float(), x, result.mask)
    torch.testing.assert_close(result.sufficiency_gap, sufficiency, atol=1e-3, rtol=0)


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


@every_entry
def test_no_entry_forces_a_memory_layout_on_the_model(entry):
    plain, x, evidence = planted_image()
    conv = seeded(lambda: nn.Conv2d(3, 3, 1, bias=False))
    conv.weight.data = torch.eye(3).view(3, 3, 1, 1)
    readings = entry(lambda rows: plain(conv(rows).view(len(rows), -1).view_as(rows)), x, evidence)
    check(readings, plain, x, evidence)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@every_entry
def test_other_precisions(entry, dtype):
    linear, x = seeded(lambda: nn.Linear(6, 1, bias=False, dtype=dtype)), table().to(dtype)
    linear.weight.data = WEIGHTS[None].to(dtype)
    readings = entry(linear, x)
    check(readings, planted, table())  # these sums are exact at every precision
    for values in readings.values():
        assert all(v.itemsize >= 4 for v in as_tuple(values) if v.is_floating_point())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@each([*AUTOMATIC, AMORTIZED])
def test_attributions_are_at_least_single_precision(entry, dtype):
    x = table().to(dtype)
    method, options = entry.prepare(planted, x)
    assert method.attribute(x, **options).dtype == torch.promote_types(dtype, torch.float32)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("wrap", [torch.jit.script, lambda m: torch.compile(m, backend="eager")])
def test_scripted_and_compiled_models(wrap):
    x = randn(2, 5)
    got = SufficientMask(wrap(mlp(5))).explain(x, target=0, solver="gumbel")
    assert torch.equal(got.mask, SufficientMask(mlp(5)).explain(x, target=0, solver="gumbel").mask)


@pytest.mark.parametrize(
    "solver", [solvers.Gumbel(steps=9), *SOLVERS[1:], solvers.PenalizedGumbel(steps=3)]
)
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

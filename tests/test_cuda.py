"""The CUDA path. These tests are skipped without a GPU."""

import pytest
import torch
from entries import DEFAULT_NETWORK, GUMBEL_SEARCHES, REFINED, each
from torch import nn
from toys import CLASSES, SOLVERS, chosen, convnet, mlp, needs_both, plain_gaps, randn, seeded

from captum_suffnec import (
    AmortizedMask,
    FANSAttribution,
    SufficientMask,
    UnifiedMask,
    metrics,
    references,
    solvers,
)
from captum_suffnec.solvers.gradient import cuda_graph

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def replays(monkeypatch):
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: (calls.append(1), replay(g)))
    return calls


def without_graphs(monkeypatch):
    monkeypatch.setattr(cuda_graph, "_capture", lambda step, stream: None)


@pytest.mark.parametrize("solver", [*SOLVERS, "auto"])
@pytest.mark.parametrize("size", [None, 2])
def test_planted_features(solver, size):
    result = UnifiedMask(needs_both).explain(torch.ones(2, 8).cuda(), solver=solver, size=size)
    assert result.mask.is_cuda
    assert chosen(result.mask) == {1, 3}


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("size", [None, 0.2])
def test_replayed_search_repeats_and_reports_plain_gaps(cls, size, replays):
    model, x = convnet(256).cuda(), randn(3, 3, 64, 64).cuda()
    state = torch.cuda.get_rng_state()
    options = {"target": [0, 1, 2], "size": size, "robust": False}
    first, again = (cls(model).explain(x, **options) for _ in range(2))
    assert len(replays) >= 2 * (solvers.Gumbel().steps - 2)  # all steps but the warm-ups
    assert torch.equal(first.attributions, again.attributions)
    assert torch.equal(state, torch.cuda.get_rng_state())
    sufficiency, _ = plain_gaps(lambda rows: model(rows).diagonal(), x, first.mask)
    torch.testing.assert_close(first.sufficiency_gap, sufficiency, atol=1e-4, rtol=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"feature_mask": torch.arange(40) // 2},
        {"fixed": torch.arange(40) < 5},
        {"reference": references.Marginal(randn(30, 40, seed=1))},
    ],
)
@pytest.mark.parametrize("solver", [solvers.Gumbel(), solvers.PenalizedGumbel(steps=30)])
def test_replay_equals_eager_steps(options, solver, replays, monkeypatch):
    method, x = UnifiedMask(mlp(40).cuda(), activation="softmax"), randn(3, 40).cuda()
    replayed = method.explain(x, target=1, size=5, solver=solver, **options)
    assert replays
    without_graphs(monkeypatch)
    eager = method.explain(x, target=1, size=5, solver=solver, **options)
    assert torch.equal(replayed.attributions, eager.attributions)
    assert torch.equal(replayed.n_evaluations, eager.n_evaluations)


@pytest.mark.parametrize("wait", [lambda x: x.sum().item(), lambda x: torch.cuda.synchronize()])
def test_a_model_that_waits_for_the_device_runs_without_a_graph(wait, replays):
    def model(x):
        wait(x)
        return needs_both(x)

    result = SufficientMask(model).explain(torch.ones(1, 8).cuda(), solver="gumbel")
    assert chosen(result.mask) == {1, 3}
    assert not replays
    assert torch.rand(4, device="cuda").isfinite().all()
    SufficientMask(needs_both).explain(torch.ones(1, 8).cuda(), solver="gumbel")
    assert replays


def test_lstm_in_eval_mode():
    lstm = seeded(lambda: nn.LSTM(3, 8, batch_first=True)).cuda()
    result = SufficientMask(lambda x: lstm(x)[0][:, -1, 0]).explain(
        randn(2, 20, 3).cuda(), solver="gumbel"
    )
    assert result.status == ["found"] * 2
    assert (result.fraction < 0.3).all()
    assert torch.backends.cudnn.enabled


@pytest.mark.parametrize("cut", [{"size": 12}, {}])
def test_swap_search_reports_plain_gaps_for_a_large_model(cut):
    layers = seeded(lambda: nn.Sequential(nn.Linear(120, 10_000), nn.Tanh(), nn.Linear(10_000, 1)))
    model, x = layers.cuda(), randn(3, 120).cuda()
    result = UnifiedMask(model).explain(x, solver="swap", **cut)
    gaps = plain_gaps(lambda rows: model(rows)[:, 0], x, result.mask)
    torch.testing.assert_close(
        (result.sufficiency_gap, result.necessity_gap), gaps, atol=1e-4, rtol=0.02
    )
    assert (result.size <= 12).all()


@each([*GUMBEL_SEARCHES, DEFAULT_NETWORK, REFINED])
def test_every_gradient_method_passes_back_through_an_lstm(entry):
    lstm, x = seeded(lambda: nn.LSTM(3, 8, batch_first=True)).cuda(), randn(2, 20, 3).cuda()

    def model(rows):
        return lstm(rows)[0][:, -1, 0]

    readings = entry(model, x)
    gaps = plain_gaps(model, x, readings[entry.set_reading])
    got = (readings["sufficiency"], readings["necessity"])
    torch.testing.assert_close(got, gaps, atol=1e-3, rtol=0.02)
    assert torch.backends.cudnn.enabled


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_models(dtype):
    model, x = convnet().to("cuda", dtype), randn(2, 3, 32, 32).to("cuda", dtype)
    result = SufficientMask(model).explain(x, target=0, robust=False)
    assert result.attributions.dtype == torch.float32
    assert result.status == ["found"] * 2


@pytest.mark.parametrize("solver", SOLVERS)
def test_references_and_metrics_agree_with_the_cpu(solver):
    model, x = mlp(6), randn(3, 6)
    options = {"target": 0, "reference": references.Gaussian.fit(randn(50, 6, seed=1))}
    result = SufficientMask(mlp(6).cuda()).explain(x.cuda(), size=2, solver=solver, **options)
    on_cpu = metrics.sufficiency_gap(model, x, result.mask.cpu(), **options)
    torch.testing.assert_close(result.sufficiency_gap.cpu(), on_cpu, atol=1e-4, rtol=1e-3)


def test_blur_small_chunks_and_the_other_queries():
    model, x = convnet().cuda(), randn(2, 3, 32, 32).cuda()
    options = {"target": 0, "reference": references.Blur()}
    result = UnifiedMask(model).explain(x, internal_batch_size=1, robust=False, **options)
    assert result.status == ["found"] * 2
    assert not metrics.super_sufficiency(model, x, result.mask, max_sets=8, **options).exact.any()
    assert len(SufficientMask(needs_both).alternatives(torch.ones(1, 5).cuda())) == 1


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("given", [False, True])
def test_fans_agrees_with_the_cpu(solver, given, replays):
    x = torch.full((2, 6), 2.0)
    pool = {"samples": 2 + 0.3 * randn(200, 6), "resample_size": 50} if given else {}
    method = FANSAttribution(needs_both)
    result = method.explain(x.cuda(), size=2, solver=solver, **pool)
    assert chosen(result.mask) == {1, 3} and bool(replays) == (solver == "gumbel")
    torch.testing.assert_close(result.pns.cpu(), method.score(x, result.mask.cpu(), **pool).pns)
    gains = method.feature_scores(x.cuda(), **pool).cpu()
    torch.testing.assert_close(gains, method.feature_scores(x, **pool), atol=0.02, rtol=0)


def test_compare_curves_and_audit_agree_with_the_cpu(tmp_path):
    x, scores, results = randn(5, 3, 16, 16), randn(5, 3, 16, 16, seed=1), []
    for device in ("cpu", "cuda"):
        model, rows = convnet().double().to(device), x.double().to(device)
        folder = tmp_path / device
        compared = metrics.compare(model, x.double(), {"given": scores}, output_dir=folder)
        audit = metrics.audit(model, rows, scores, target=0)
        sizes = metrics.smallest_size(model, rows, scores, target=0)
        results.append((compared.values, audit.sufficiency, sizes))
    torch.testing.assert_close(*results, check_device=False)


def bright_square(x):
    return torch.nn.functional.avg_pool2d(x, 8, 1).mean(1).flatten(1).amax(1)


@pytest.mark.parametrize("cls", CLASSES)
def test_a_robust_image_search_is_replayed_and_finds_the_object(cls, replays):
    x = 0.05 * randn(2, 3, 64, 64).cuda()
    x[:, :, 20:28, 36:44] += 1
    result = cls(bright_square).explain(x)
    assert replays and result.checks and result.robust.all()
    assert result.mask[:, :, 20:28, 36:44].float().mean() > 0.5
    assert (result.fraction < 0.15).all()


def test_a_robust_image_search_repeats(replays):
    method, x = SufficientMask(convnet(256).cuda(), activation="softmax"), randn(2, 3, 64, 64)
    first, again = (method.explain(90 * x.cuda(), target=0, size=0.1) for _ in range(2))
    assert replays and torch.equal(first.attributions, again.attributions)


def test_a_compiled_model_is_replayed(replays):
    model = torch.compile(mlp(40).cuda(), backend="aot_eager")
    SufficientMask(model).explain(randn(2, 40).cuda(), target=0, size=5, solver="gumbel")
    assert replays


def test_a_network_fitted_on_the_gpu_serves_on_the_cpu(tmp_path):
    x, explainer = 30 * randn(40, 3, 16, 16), AmortizedMask(convnet().cuda(), activation="softmax")
    explainer.fit(x, steps=5, checkpoint=tmp_path / "fit.npz").save(tmp_path / "network.npz")
    on_gpu = explainer.attribute(x.cuda(), target=1, size=0.2) > 0.5
    on_cpu = AmortizedMask.load(tmp_path / "network.npz", convnet()).attribute(
        x, target=1, size=0.2
    )
    assert (on_gpu.cpu() == (on_cpu > 0.5)).float().mean() > 0.98


def test_memory_does_not_grow_over_calls():
    method, x = SufficientMask(convnet(256).cuda()), randn(1, 3, 64, 64).cuda()
    reserved = []
    for _ in range(6):
        method.explain(x, target=0, size=0.1)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= 1.1 * reserved[1]

"""Whole calls on a simulated device, which has the limits of both a GPU and Apple's MPS."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from entries import ENTRIES, EVIDENCE, check, each, planted, table
from simulated_device import DEVICE, DeviceError, runs_on_mps, simulation
from torch import nn
from torch.utils._pytree import tree_map_only
from toys import convnet, mlp, plain_gaps, randn, seeded

from captum_suffnec import (
    AmortizedMask,
    FANSAttribution,
    NecessaryMask,
    SufficientMask,
    UnifiedMask,
    metrics,
    references,
    solvers,
)
from captum_suffnec.solvers.gradient import descent
from captum_suffnec.solvers.gradient.cuda_graph import HostWatch

SHORT = solvers.Gumbel(steps=4)
PENALIZED = solvers.PenalizedGumbel(steps=3, draws=2)
REFERENCES = {
    "marginal": references.Marginal(randn(12, 6, seed=1)),
    "gaussian": references.Gaussian.fit(randn(30, 6, seed=1)),
}


def on_cpu(values):
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, values)


@pytest.fixture
def device():
    with simulation() as running:
        yield running


@pytest.fixture
def steps(device, monkeypatch):
    """For each gradient step that a CUDA graph would hold, the operations that wait in it."""
    seen, repeat = [], descent.repeat_step

    def watched(step, n, where, model, tick):
        def one():
            device.waits.clear()
            with nullcontext(HostWatch()) if seen else HostWatch() as watch:  # it is slow
                step()
            seen.append(device.waits + watch.waits)

        step()  # the warm-up, which may fill caches
        repeat(step if model is None else one, n - 1, where, model, tick)

    monkeypatch.setattr(descent, "repeat_step", watched)
    return seen


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.double(),
        lambda x: x.numpy(),
        lambda x: x.take(x.long()),
        lambda x: torch.special.ndtri(x),
        lambda x: torch.linalg.eigvals(x.diag()),
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_simulation_refuses_what_a_device_would(fault, device):
    with pytest.raises(DeviceError):
        fault(torch.ones(3, device=DEVICE))


def test_the_dispatch_table_is_read():
    assert runs_on_mps("add.Tensor") and runs_on_mps("convolution") and runs_on_mps("sort.stable")
    assert not runs_on_mps("linalg_eig") and not runs_on_mps("special_airy_ai")


@each(ENTRIES)
def test_every_class_and_metric_finds_the_truth_on_the_device(entry, device):
    readings = entry(planted, table().to(DEVICE), EVIDENCE.to(DEVICE))
    check(on_cpu(readings), planted, table())


@pytest.mark.parametrize("solver", [SHORT, PENALIZED], ids=lambda solver: solver.name)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": 2},
        {"feature_mask": torch.arange(6) // 2},
        {"fixed": torch.arange(6) < 2},
        {"reference": REFERENCES["marginal"]},
    ],
    ids=lambda options: "".join(options),
)
def test_a_step_on_a_table_never_waits(solver, options, steps):
    method = UnifiedMask(mlp(6).to(DEVICE), activation="softmax")
    method.explain(randn(2, 6).to(DEVICE), target=[0, 1], solver=solver, **options)
    assert steps and not any(steps)


@pytest.mark.parametrize(
    "cls, options",
    [
        (SufficientMask, {}),
        (NecessaryMask, {"solver": SHORT, "size": 0.2}),
        (UnifiedMask, {"solver": SHORT}),
        (UnifiedMask, {"solver": SHORT, "robust": False}),
        (UnifiedMask, {"solver": PENALIZED}),
        (SufficientMask, {"solver": SHORT, "reference": references.Blur()}),
    ],
)
def test_a_step_on_an_image_never_waits(cls, options, steps):
    x = 30 * randn(1, 3, 16, 16)
    result = cls(convnet(4).to(DEVICE)).explain(x.to(DEVICE), target=0, **options)
    assert steps and not any(steps)
    assert result.mask.device == DEVICE
    if "reference" not in options:
        gaps = plain_gaps(lambda rows: convnet(4)(rows)[:, 0], x, result.mask.cpu())
        torch.testing.assert_close(on_cpu((result.sufficiency_gap, result.necessity_gap)), gaps)


@pytest.mark.parametrize("given", [False, True])
def test_a_step_of_fans_never_waits(given, steps):
    pool = {"samples": 2 + 0.3 * randn(40, 6), "resample_size": 10} if given else {}
    method = FANSAttribution(mlp(6).to(DEVICE))
    method.explain(table().to(DEVICE), target=0, size=2, solver=SHORT, **pool)
    assert steps and not any(steps)


@pytest.mark.parametrize("solver", [SHORT, solvers.Swap(rounds=2), "beam", "exhaustive"], ids=str)
@pytest.mark.parametrize("name", REFERENCES)
def test_sampled_references_agree_with_the_cpu(solver, name, device):
    options = {"target": 0, "reference": REFERENCES[name], "n_samples": 4, "size": 2}
    result = SufficientMask(mlp(6).to(DEVICE)).explain(
        randn(2, 6).to(DEVICE), solver=solver, **options
    )
    gap = metrics.sufficiency_gap(
        mlp(6), randn(2, 6), result.mask.cpu(), **options | {"size": None}
    )
    torch.testing.assert_close(result.sufficiency_gap.cpu(), gap)


@pytest.mark.parametrize(
    "reference", [references.Blur(), references.Interpolate()], ids=lambda one: type(one).__name__
)
@pytest.mark.parametrize("shape", [(2, 12), (2, 8, 6), (1, 4, 5, 6)], ids=str)
def test_smooth_fills_and_checks_agree_with_the_cpu(reference, shape, device):
    def audit(where):
        weights, x = randn(*shape, seed=1).to(where), randn(1, *shape).to(where)
        result = metrics.audit(
            lambda rows: (rows * weights).flatten(1).sum(1),
            x,
            x * weights,
            size=0.3,
            reference=reference,
            smooth_dims=tuple(range(2, x.dim())),
        )
        return on_cpu((result.sufficiency, result.necessity))

    torch.testing.assert_close(audit(DEVICE), audit("cpu"), equal_nan=True)


def test_a_step_of_fans_on_an_image_never_waits(steps):
    method, x = FANSAttribution(convnet(4).to(DEVICE)), 30 * randn(1, 3, 16, 16)
    method.explain(x.to(DEVICE), target=0, size=0.2, solver=SHORT)
    assert steps and not any(steps)


@pytest.mark.parametrize("cls", [SufficientMask, FANSAttribution])
def test_an_interpolated_fill_never_waits(cls, device, monkeypatch):
    waits, fill = [], references.Interpolate.fill

    def watched(*args):
        device.waits.clear()
        values = fill(*args)
        waits.append(list(device.waits))
        return values

    monkeypatch.setattr(references.Interpolate, "fill", watched)
    options = {"size": 0.2, "solver": SHORT, "reference": references.Interpolate()}
    cls(convnet(4).to(DEVICE)).explain(30 * randn(1, 3, 9, 9).to(DEVICE), target=0, **options)
    assert waits and not any(waits)


def test_in_painting_agrees_with_the_cpu(device):
    import diffusers

    def gap(where):
        blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
        sizes = {"block_out_channels": [4], "norm_num_groups": 2, "layers_per_block": 1}
        unet = seeded(lambda: diffusers.UNet2DModel(8, add_attention=False, **blocks, **sizes))
        pipeline = SimpleNamespace(unet=unet.to(where), scheduler=diffusers.DDPMScheduler())
        reference, x = references.Inpainting(pipeline, steps=2), randn(1, 3, 8, 8).tanh().to(where)
        options = {"target": 0, "reference": reference, "n_samples": 2}
        return metrics.sufficiency_gap(convnet(4).to(where), x, x[:, :1] > 0, **options).cpu()

    torch.testing.assert_close(gap(DEVICE), gap("cpu"))


def test_a_step_through_a_layer_never_waits(steps):
    model = seeded(lambda: nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(12, 2)))
    method = SufficientMask(model.to(DEVICE), activation="softmax", layer=model[0])
    result = method.explain(torch.arange(1, 7, device=DEVICE)[None], solver=SHORT)
    assert steps and not any(steps)
    assert result.kept_decision.device == DEVICE


def test_a_network_fitted_to_images_on_the_device_serves_on_the_cpu(device, tmp_path):
    x, explainer = 30 * randn(4, 3, 16, 16), AmortizedMask(convnet(4).to(DEVICE))
    explainer.fit(x, steps=2, batch_size=2, show_progress=False).save(tmp_path / "network.npz")
    there = explainer.attribute(x.to(DEVICE), target=1, size=0.2)
    here = AmortizedMask.load(tmp_path / "network.npz", convnet(4)).attribute(x, target=1, size=0.2)
    assert ((there.cpu() > 0.5) == (here > 0.5)).float().mean() > 0.98

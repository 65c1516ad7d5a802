"""In-painting, against Gaussian images whose conditionals are known, and on a tiny network."""

import copy
import sys
from types import SimpleNamespace

import diffusers
import matplotlib.pyplot as plt
import pytest
import torch
from torch import nn
from toys import seeded

from captum_suffnec import SufficientMask, UnifiedMask, metrics
from captum_suffnec.references import Inpainting, Marginal
from captum_suffnec.references.diffusion import store
from captum_suffnec.visualization import plot_samples

SIDE, MEAN, SPREAD = 8, 0.1, 0.25
PLACES = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).double()
LEFT, CORNER = (side.view(1, 1, SIDE, SIDE) < 4 for side in (PLACES[:, 1], PLACES.amax(1)))
SCATTERED = torch.arange(SIDE**2).view(1, 1, SIDE, SIDE) % 7 == 0


def tiles(side):
    row, column = (PLACES // side).long().T
    return (row * SIDE + column).view(1, 1, SIDE, SIDE)


def covariance(reach):
    return SPREAD**2 * torch.exp(-torch.cdist(PLACES, PLACES) / reach)


class GaussianUNet(nn.Module):
    """The exact denoiser of Gaussian images. It records the size of each batch."""

    config = SimpleNamespace(sample_size=SIDE, in_channels=1, out_channels=1)

    def __init__(self, scheduler, reach):
        super().__init__()
        self.scheduler, self.covariance, self.batches = scheduler, covariance(reach), []

    def forward(self, x, t):
        self.batches.append(len(x))
        level = self.scheduler.alphas_cumprod[t].double()
        a, b, rows = level.sqrt(), (1 - level).sqrt(), x.flatten(1).double()
        noisy = a**2 * self.covariance + b**2 * torch.eye(SIDE**2)
        clean = MEAN + (rows - a * MEAN) @ torch.linalg.solve(noisy, a * self.covariance)
        noise = (rows - a * clean) / b
        outputs = {"epsilon": noise, "sample": clean, "v_prediction": a * noise - b * clean}
        return SimpleNamespace(sample=outputs[self.scheduler.config.prediction_type].view_as(x))


def gaussian_pipeline(reach=4.0, **schedule):
    scheduler = diffusers.DDPMScheduler(**schedule)
    return SimpleNamespace(unet=GaussianUNet(scheduler, reach), scheduler=scheduler)


def gaussian_images(n, reach=4.0):
    noise = torch.randn(n, SIDE**2, generator=torch.Generator().manual_seed(3)).double()
    images = MEAN + noise @ torch.linalg.cholesky(covariance(reach)).T
    return images.float().view(n, 1, SIDE, SIDE)


def conditional(x, keep, reach=4.0):
    """The mean and standard deviation of the removed pixels, by the textbook formula."""
    full, keep = covariance(reach), keep.flatten()
    weights = torch.linalg.solve(full[keep][:, keep], full[keep][:, ~keep])
    variance = (full[~keep][:, ~keep] - full[~keep][:, keep] @ weights).diagonal()
    return MEAN + (x.flatten()[keep].double() - MEAN) @ weights, variance.sqrt()


def tiny_pipeline(**config):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    sizes = {"block_out_channels": [8], "norm_num_groups": 2, "layers_per_block": 1}
    config = {"sample_size": SIDE, "dropout": 0.5, **blocks, **sizes, **config}
    unet = seeded(lambda: diffusers.UNet2DModel(**config)).train()
    return diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())


def photos(n=2):
    return torch.rand(n, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0)) * 2 - 1


def fill(reference, x, keep, n=3):
    draws = reference.draw(n, torch.Generator().manual_seed(0))
    return reference.fill(x, keep.expand_as(x), draws)


def corner(x):
    return x[:, :, :4, :4].mean((1, 2, 3))


@pytest.mark.parametrize("reach", [4.0, 0.01], ids=["smooth", "independent"])
@pytest.mark.parametrize("keep", [LEFT, SCATTERED, LEFT & False], ids=["half", "dots", "none"])
def test_samples_have_the_conditional_mean_and_spread(keep, reach):
    x = gaussian_images(1, reach) - 0.3
    samples = fill(Inpainting(gaussian_pipeline(reach)), x, keep, 512)[0][:, ~keep[0]]
    mean, spread = conditional(x, keep, reach)
    assert (samples.mean(0) - mean).square().mean().sqrt() < 0.15 * SPREAD
    assert (samples.std(0) / spread).mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("kind", ["sample", "v_prediction"])
def test_every_prediction_type_gives_the_same_samples(kind):
    x = gaussian_images(2)
    other = fill(Inpainting(gaussian_pipeline(prediction_type=kind)), x, LEFT)
    assert torch.allclose(other, fill(Inpainting(gaussian_pipeline()), x, LEFT), atol=1e-3)


@pytest.mark.parametrize(
    "schedule",
    [
        {"beta_schedule": "squaredcos_cap_v2"},
        {"rescale_betas_zero_snr": True, "prediction_type": "v_prediction"},
    ],
)
def test_other_noise_schedules_give_nearly_the_same_samples(schedule):
    x = gaussian_images(2)
    other = fill(Inpainting(gaussian_pipeline(**schedule)), x, LEFT)
    assert torch.allclose(other, fill(Inpainting(gaussian_pipeline()), x, LEFT), atol=0.03)


def test_the_gap_of_a_linear_model_is_that_of_the_conditional_mean():
    x = gaussian_images(1) - 0.3
    gap = metrics.sufficiency_gap(
        lambda rows: rows[:, ~LEFT[0]].mean(1),
        x,
        LEFT,
        reference=Inpainting(gaussian_pipeline()),
        n_samples=512,
    )
    expected = (x[~LEFT].mean() - conditional(x, LEFT)[0].mean()).abs()
    assert gap.item() == pytest.approx(expected.item(), abs=0.025)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_kept_values_are_exact_and_the_rest_vary_within_the_range(dtype):
    x = ((photos() + 1) / 2).to(dtype)
    keep = photos().flip(0) > 0  # differs by example and by channel
    samples = fill(Inpainting(tiny_pipeline(), value_range=(0, 1), steps=3), x, keep)
    assert samples.dtype == dtype and samples.min() >= 0 and samples.max() <= 1
    assert all(torch.equal(one[keep], x[keep]) for one in samples.unbind(1))
    assert not torch.equal(samples[:, 0], samples[:, 1])


def test_removed_values_do_not_reach_the_samples():
    x = photos()
    first, second = (
        fill(Inpainting(tiny_pipeline(), steps=3), one, LEFT) for one in (x, x.where(LEFT, -x))
    )
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    ("scale", "mean", "std"),
    [
        ({"value_range": (0, 1)}, 0.0, 1.0),
        ({"value_range": (0, 255)}, 0.0, 1 / 255),
        ({"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.25]}, [0.5, 0.4, 0.3], [0.2, 0.3, 0.25]),
    ],
)
def test_each_scale_gives_the_same_pictures(scale, mean, std):
    mean, std = (torch.tensor(value).view(-1, 1, 1) for value in (mean, std))
    x = ((photos() + 1) / 2 - mean) / std
    scaled = fill(Inpainting(tiny_pipeline(), steps=2, **scale), x, LEFT) * std + mean
    native = fill(Inpainting(tiny_pipeline(), steps=2), photos(), LEFT)
    assert torch.allclose(scaled, (native + 1) / 2, atol=1e-3)


@pytest.mark.parametrize(
    ("x", "scale", "message"),
    [
        (photos() * 2.5, {}, "mean= and std="),
        (photos().abs(), {}, r"value_range=\(0, 1\) if so"),
        (photos(), {"value_range": (0, 1)}, "expects 0 for black"),
        (photos() * 255, {"mean": 0.5, "std": 0.25}, "expects -2 for black"),
        (photos().log(), {}, "finite floats"),
        (photos()[:, :1], {}, r"\(3, 8, 8\), but one input has shape \(1, 8, 8\)"),
        (photos()[..., :4], {}, "resize or permute"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(x, scale, message):
    reference = Inpainting(tiny_pipeline(), steps=2, **scale)
    with pytest.raises(ValueError, match=message):
        metrics.unified_gap(lambda rows: corner(rows.nan_to_num()), x, x > 0, reference=reference)


def test_unscaled_inputs_inside_a_wide_range_get_a_warning():
    reference = Inpainting(tiny_pipeline(), mean=0.45, std=0.22, steps=2)
    with pytest.warns(UserWarning, match="another scale"):
        metrics.unified_gap(corner, photos().abs(), LEFT, reference=reference)


def test_a_bright_image_has_one_gap_in_any_batch_and_any_chunks():
    x = gaussian_images(3)
    x[1] = x[1].abs()

    def gaps(inputs, rows=None, **options):
        reference = Inpainting(gaussian_pipeline(), **options)
        return metrics.unified_gap(
            corner, inputs, SCATTERED, reference=reference, n_samples=4, internal_batch_size=rows
        )

    together = gaps(x)
    assert torch.allclose(gaps(x, rows=3, batch_size=2), together, atol=1e-5)
    assert torch.allclose(gaps(x[1:2], value_range=(-1, 1)), together[1], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value_range": (1, 0)}, "value_range must be"),
        ({"value_range": 255}, "value_range must be"),
        ({"mean": 0.5}, "both mean and std"),
        ({"value_range": (0, 1), "mean": 0.5, "std": 0.5}, "either value_range"),
        ({"mean": [0.5, 0.5], "std": 1}, "mean must be"),
        ({"mean": 0.5, "std": 0}, "std must be above 0"),
        ({"steps": 1}, "steps must be"),
        ({"batch_size": 2.5}, "batch_size must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Inpainting(gaussian_pipeline(), **options)


def test_unsuitable_pipelines_are_refused():
    parts = tiny_pipeline().components
    cases = {
        "latents": diffusers.LDMPipeline(vqvae=diffusers.VQModel(), **parts),
        "text or a class": SimpleNamespace(text_encoder=nn.Identity(), **parts),
        "a class": tiny_pipeline(num_class_embeds=10),
        "maps 7 channels to 3": tiny_pipeline(in_channels=7),
        "sample_size": tiny_pipeline(sample_size=None),
        "alphas_cumprod": diffusers.DDPMPipeline(parts["unet"], diffusers.ScoreSdeVeScheduler()),
    }
    for message, pipeline in cases.items():
        with pytest.raises(ValueError, match=message):
            Inpainting(pipeline)
    with pytest.raises(TypeError, match="got UNet2DModel"):
        Inpainting(parts["unet"])


def test_a_broken_network_is_named():
    pipeline = tiny_pipeline()
    nn.init.constant_(pipeline.unet.conv_out.bias, torch.inf)
    with pytest.raises(ValueError, match="unet returned NaN or infinity"):
        fill(Inpainting(pipeline), photos(), LEFT)


def test_learned_variance_oblong_images_and_bfloat16_work():
    pipeline = tiny_pipeline(out_channels=6, sample_size=(SIDE, 4))
    x, keep = photos()[..., :4], SCATTERED[..., :4]
    precise = fill(Inpainting(pipeline, steps=2), x, keep)
    rough = fill(Inpainting(pipeline.to(torch.bfloat16), steps=2), x, keep)
    assert rough.shape == (2, 3, 3, SIDE, 4) and 0 < (rough - precise).abs().mean() < 0.05


def test_a_folder_is_loaded_and_a_missing_extra_is_named(tmp_path, monkeypatch):
    tiny_pipeline().save_pretrained(tmp_path)
    state = torch.get_rng_state()
    loaded, given = (Inpainting(one, steps=2) for one in (tmp_path, tiny_pipeline()))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.allclose(fill(loaded, photos(), LEFT), fill(given, photos(), LEFT), atol=1e-4)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(ImportError, match=r"captum_suffnec\[inpainting\]"):
        Inpainting(tmp_path)


def test_the_pipeline_and_the_global_generator_are_left_alone():
    pipeline, state = tiny_pipeline(), torch.get_rng_state()
    timesteps = pipeline.scheduler.timesteps.clone()
    plain = fill(Inpainting(pipeline, steps=2), photos(), LEFT)
    with torch.autocast("cpu"):
        assert torch.equal(fill(Inpainting(pipeline, steps=2), photos(), LEFT), plain)
    assert not plain.requires_grad and torch.equal(torch.get_rng_state(), state)
    assert all(module.training for module in pipeline.unet.modules())
    assert torch.equal(pipeline.scheduler.timesteps, timesteps)


def test_no_sample_is_made_twice_or_for_a_full_set():
    pipeline, x = gaussian_pipeline(), gaussian_images(5)
    reference, batches = Inpainting(pipeline, steps=4, batch_size=2), pipeline.unet.batches
    assert torch.equal(fill(reference, x, LEFT | True)[:, 0], x) and not batches
    fill(reference, x, LEFT & False, n=3)
    fill(reference, x[2:], LEFT & False, n=3)
    assert sum(batches) == 3 * 4
    fill(reference, x, LEFT)
    assert max(batches) == 2


def test_old_samples_are_forgotten(monkeypatch):
    monkeypatch.setattr(store, "_MOST_SAMPLES", 3)
    pipeline, x = gaussian_pipeline(), gaussian_images(1)
    reference = Inpainting(pipeline, steps=2)
    first = fill(reference, x, LEFT)
    fill(reference, x, SCATTERED)
    pipeline.unet.batches.clear()
    assert torch.equal(fill(reference, x, LEFT), first) and sum(pipeline.unet.batches) == 3 * 2


def test_new_weights_give_new_samples():
    pipeline = tiny_pipeline()
    reference = Inpainting(pipeline, steps=2)
    before = fill(reference, photos(), LEFT)
    pipeline.unet.conv_out.bias.data += 1
    after = fill(reference, photos(), LEFT)
    assert not torch.equal(after, before)
    assert torch.equal(after, fill(Inpainting(pipeline, steps=2), photos(), LEFT))
    assert torch.equal(after, fill(copy.deepcopy(reference), photos(), LEFT))


@pytest.mark.parametrize(("side", "size", "solver"), [(4, 1, "exhaustive"), (2, 4, "beam")])
def test_a_search_over_regions_finds_the_planted_one_with_few_draws(side, size, solver):
    x = gaussian_images(1, 0.01)
    x[..., :4, :4] = -0.6
    reference = Inpainting(gaussian_pipeline(0.01), steps=3)
    result = UnifiedMask(corner).explain(
        x, reference=reference, feature_mask=tiles(side), size=size
    )
    assert torch.equal(result.mask, CORNER)
    assert (result.solver, result.status) == ([solver], ["found"])
    assert result.n_evaluations.item() < 500 * size


def test_a_search_over_pixels_is_refused_unless_a_solver_is_named():
    pipeline, x = gaussian_pipeline(0.01), gaussian_images(1, 0.01)
    x[..., :4, :4] = -0.6
    reference = Inpainting(pipeline, steps=2)
    with pytest.raises(ValueError, match=r"there are 64\. Group them .* with feature_mask"):
        SufficientMask(corner).explain(x, reference=reference)
    assert sum(pipeline.unet.batches) <= 17 * 2
    result = SufficientMask(corner).explain(x, reference=reference, size=16, solver="gumbel")
    assert torch.equal(result.mask, CORNER)


def test_the_audit_takes_it_in_either_place():
    x, reference = gaussian_images(2), Inpainting(gaussian_pipeline(), steps=3)
    gap = metrics.sufficiency_gap(corner, x, SCATTERED, reference=reference)
    main = metrics.audit(corner, x, SCATTERED, reference=reference, shared_dims=1)
    other = metrics.audit(corner, x, SCATTERED, other_reference=reference)
    assert torch.allclose(main.sufficiency["set"], gap, atol=1e-5)
    assert torch.allclose(other.sufficiency["other reference"], gap, atol=1e-5)
    assert torch.allclose(main.sufficiency["other reference"], other.sufficiency["set"])
    with pytest.raises(ValueError, match="value_range"):
        metrics.audit(corner, x.abs(), SCATTERED, other_reference=reference)


def test_a_comparison_resumes_only_under_the_same_reference(tmp_path):
    def run(reference):
        methods = {"planted": CORNER.float().expand(2, 3, -1, -1)}
        options = {"size": 0.25, "sizes": [0.5], "thresholds": [0.5], "n_samples": 2}
        return metrics.compare(
            corner, photos(), methods, reference=reference, output_dir=tmp_path, **options
        )

    used, retrained = Inpainting(tiny_pipeline(), steps=2), tiny_pipeline()
    gaps = run(used).values["sufficiency_gap"]
    assert gaps[0].max() < 1e-6 < gaps[1].min()  # the planted set, then the random control
    assert (run(used).values["sufficiency_gap"] == gaps).all()
    retrained.unet.conv_out.bias.data += 1
    for other in (
        Inpainting(retrained, steps=2),
        Inpainting(tiny_pipeline(), steps=3),
        Inpainting(tiny_pipeline(), steps=2, value_range=(-1, 1.01)),
    ):
        with pytest.raises(ValueError, match="settings"):
            run(other)


@pytest.mark.parametrize("kind", ["inpainting", "marginal"])
def test_the_plot_labels_each_sample_with_its_own_prediction(kind):
    x = photos()
    reference = Marginal(photos(9)) if kind == "marginal" else Inpainting(tiny_pipeline(), steps=2)
    figure = plot_samples(corner, x, SCATTERED, 1, reference=reference, mean=0.5, std=0.5)
    plt.close(figure)
    shown = torch.stack([torch.tensor(axis.images[0].get_array().data) for axis in figure.axes])
    images = (shown.movedim(-1, 1).float() * 2 - 1)[1:].unflatten(0, (2, 5))[:, 1:]
    labels = torch.tensor([float(axis.get_title().split()[-1]) for axis in figure.axes])
    means, each = labels[1:].view(2, 5).split([1, 4], 1)
    assert labels[0].item() == pytest.approx(corner(x)[1].item(), abs=1e-3)
    assert torch.allclose(each, corner(images.flatten(0, 1)).view(2, 4), atol=1e-3)
    assert torch.allclose(means, each.mean(1, keepdim=True), atol=1e-3)
    for side, keep in zip(images, (SCATTERED, ~SCATTERED), strict=True):
        assert ((side - x[1]) * keep).abs().max() < 1e-5 < (side - x[1]).abs().max()


def test_the_plot_takes_vector_outputs_and_many_draws_and_names_bad_arguments():
    x, reference = photos(), Marginal(photos(30))
    figure = plot_samples(lambda v: v.mean((2, 3)), x, LEFT, reference=reference, n_samples=20)
    plt.close(figure)
    assert len(figure.axes) == 1 + 2 * 9 and "moved by" in figure.axes[-1].get_title()
    with pytest.raises(ValueError, match="index must be"):
        plot_samples(corner, x, LEFT, 2, reference=reference)
    with pytest.raises(ValueError, match="one tensor"):
        plot_samples(corner, (x,), (LEFT,), reference=(reference,))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_pipeline_on_the_gpu_serves_inputs_on_either_device(device):
    def gaps(pipeline, x):
        reference = Inpainting(pipeline, steps=2)
        return metrics.unified_gap(corner, x, SCATTERED.to(x.device), reference=reference)

    found = gaps(tiny_pipeline().to("cuda"), photos().to(device))
    assert found.device.type == device
    assert torch.allclose(found.cpu(), gaps(tiny_pipeline(), photos()), atol=0.02)

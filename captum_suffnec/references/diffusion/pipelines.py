"""Loading a diffusers pipeline, and checking that it is a model of the pixels alone."""

from os import PathLike, fspath
from typing import Any

import torch
from torch import Tensor, nn

_CURE = "Use an unconditional pixel-space pipeline, such as 'google/ddpm-cifar10-32'."
_PREDICTIONS = ("epsilon", "sample", "v_prediction")


def read_pipeline(pipeline: Any) -> Any:
    """Return a usable pipeline, from itself, its name or its folder."""
    if isinstance(pipeline, str | PathLike):
        pipeline = _load(fspath(pipeline))
    if _has(pipeline, "vae", "vqvae", "movq"):
        raise ValueError(f"pipeline works on latents, which cannot keep single pixels. {_CURE}")
    unet, scheduler = getattr(pipeline, "unet", None), getattr(pipeline, "scheduler", None)
    if not isinstance(unet, nn.Module) or not _has(unet, "config") or scheduler is None:
        raise TypeError(
            "pipeline must be a diffusers pipeline with a unet and a scheduler, or its name, "
            f"got {type(pipeline).__name__}. {_CURE}"
        )
    labelled = _has(unet, "class_embedding") or _has(unet.config, "cross_attention_dim")
    if labelled or _has(pipeline, "text_encoder"):
        raise ValueError(f"pipeline is conditioned on a text or a class. {_CURE}")
    _check_scheduler(scheduler)
    _check_image(unet.config)
    return pipeline


def prediction_type(scheduler: Any) -> str:
    return getattr(scheduler.config, "prediction_type", "epsilon")


def _load(name: str) -> Any:
    try:
        from diffusers import DiffusionPipeline
    except ImportError as error:
        raise ImportError(
            "Inpainting needs diffusers: pip install 'captum_suffnec[inpainting]'."
        ) from error
    with torch.random.fork_rng([]):  # building the network draws its initial weights
        return DiffusionPipeline.from_pretrained(name)


def _has(owner: Any, *names: str) -> bool:
    return any(getattr(owner, name, None) is not None for name in names)


def _check_scheduler(scheduler: Any) -> None:
    scheduled = isinstance(getattr(scheduler, "alphas_cumprod", None), Tensor)
    if not scheduled or prediction_type(scheduler) not in _PREDICTIONS:
        raise ValueError(
            f"pipeline's {type(scheduler).__name__} must have alphas_cumprod and a prediction_type "
            f"among {_PREDICTIONS}, as DDPMScheduler and DDIMScheduler do. {_CURE}"
        )


def _check_image(config: Any) -> None:
    if not _has(config, "sample_size"):
        raise ValueError(
            "pipeline's unet does not say which image size it was trained on. "
            "Call pipeline.unet.register_to_config(sample_size=...)."
        )
    # Twice as many outputs are a learned variance; more inputs are a conditioning image.
    if config.out_channels not in (config.in_channels, 2 * config.in_channels):
        raise ValueError(
            f"pipeline's unet maps {config.in_channels} channels to {config.out_channels}, "
            f"so it needs more than the noisy image. {_CURE}"
        )

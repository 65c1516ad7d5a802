"""From the user's arguments to a game."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from captum_suffnec.core.arguments import Tensors, format_inputs
from captum_suffnec.core.distance import Distance, DistanceFunction
from captum_suffnec.core.features import Features, format_dims, format_whole_numbers
from captum_suffnec.core.game import Game
from captum_suffnec.core.model.calling import Model, borrowed, format_extra_args, outside_autocast
from captum_suffnec.core.model.finite import check_finite
from captum_suffnec.core.model.inspection import check_stable, profile_row
from captum_suffnec.core.model.layer import dense_outputs, from_layer, layer_output
from captum_suffnec.core.model.readout import Activation, Readout
from captum_suffnec.core.removal import Fill, Removal, format_fills
from captum_suffnec.validation import check_count


@contextmanager
def open_game(
    forward_func: Callable[..., Any],
    inputs: Any,
    *,
    baselines: Any = None,
    target: Any = None,
    additional_forward_args: Any = None,
    feature_mask: Any = None,
    activation: Activation = None,
    distance: DistanceFunction | None = None,
    layer: nn.Module | None = None,
    reference: Any = None,
    n_samples: int | None = None,
    fixed: Any = None,
    shared_dims: Any = None,
    smooth_dims: Any = None,
    internal_batch_size: int | None = None,
    seed: int = 0,
    **unknown: Any,
) -> Iterator[Game]:
    """Borrow the model and yield its game, with gradients off.

    The keywords are those of ``UnifiedMask`` and its ``explain``.
    """
    if unknown:
        raise TypeError(f"Unknown keyword {', '.join(unknown)}: remove it, or check its spelling.")
    tensors = format_inputs(inputs)
    _check_numbers(n_samples, internal_batch_size, seed)
    device, per_token = tensors[0].device, layer is not None
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        borrowed(forward_func, device),
        dense_outputs(layer),
        outside_autocast(device) as precision,
    ):
        counts = torch.zeros(len(tensors[0]), dtype=torch.long, device=device)
        model = Model(forward_func, format_extra_args(additional_forward_args), counts, precision)
        readout = Readout(activation, target, len(counts), device)
        if layer is None:
            dims = format_dims(shared_dims, smooth_dims, tensors, per_token)
            fills = format_fills(baselines, reference, tensors, [smooth for _, smooth in dims])
        else:
            model, tensors, fills = _at_layer(
                model, layer, tensors, baselines, reference, internal_batch_size
            )
            dims = format_dims(shared_dims, smooth_dims, tensors, per_token)
        groups = format_whole_numbers(feature_mask, tensors, "feature_mask", per_token)
        held = format_whole_numbers(fixed, tensors, "fixed", per_token)
        features = Features(tensors, groups, held, dims, per_token)
        removals = tuple(map(Removal, tensors, fills, held))
        game = _start(
            model, readout, distance, features, removals, internal_batch_size, n_samples, int(seed)
        )
        # A distance of the user's own may compare whole distributions.
        classifies = activation == "softmax" and target is None and distance is None
        yield _on_predicted_class(game) if classifies else game


def _on_predicted_class(game: Game) -> Game:
    prediction, classes = game.prediction.max(1, keepdim=True)
    readout = game.readout.on_columns(classes.squeeze(1))
    return replace(game, readout=readout, distance=Distance(None, ()), prediction=prediction)


def _check_numbers(n_samples: Any, internal_batch_size: Any, seed: Any) -> None:
    if internal_batch_size is not None:
        check_count(internal_batch_size, "internal_batch_size")
    if n_samples is not None:
        check_count(n_samples, "n_samples")
    if not isinstance(seed, Integral):
        raise TypeError(f"seed must be an integer, got {seed!r}.")


def _at_layer(
    model: Model,
    layer: nn.Module,
    inputs: Tensors,
    baselines: Any,
    reference: Any,
    rows: int | None,
) -> tuple[Model, Tensors, list[Fill]]:
    smooth_dims = [smooth for _, smooth in format_dims(None, None, inputs, False)]
    removed = []
    for fill, x in zip(
        format_fills(baselines, reference, inputs, smooth_dims), inputs, strict=True
    ):
        if not isinstance(fill, Tensor):
            raise ValueError(
                "layer cannot be combined with a sampled reference. Pass baselines, or explain "
                "the part of the model after the layer, with a reference over its outputs."
            )
        removed.append(fill.expand_as(x))
    hidden = layer_output(model, layer, inputs, rows)
    hidden_baseline = layer_output(model, layer, tuple(removed), rows)
    return from_layer(model, layer, inputs), (hidden,), [hidden_baseline]


def _start(
    model: Model,
    readout: Readout,
    distance: DistanceFunction | None,
    features: Features,
    removals: tuple[Removal, ...],
    rows: int | None,
    n_samples: int | None,
    seed: int,
) -> Game:
    """Inspect the model on the first example, and take f(x) for all."""
    inputs = tuple(removal.inputs for removal in removals)
    everyone = torch.arange(len(inputs[0]), device=inputs[0].device)
    first, row = everyone[:1], tuple(x[:1] for x in inputs)
    profile, output = profile_row(model, row, first)
    readout.check(output)
    model.rows_per_pass = int(rows or profile.rows_per_pass(first.device))

    def predict(chunk: Tensor) -> Tensor:
        return readout(model(tuple(x[chunk] for x in inputs), chunk), chunk)

    prediction = torch.cat([readout(output, first), *model.in_passes(predict, everyone[1:])])
    check_finite(prediction, everyone, "as it was given; check the inputs")
    other = tuple(_companion(removal, first) for removal in removals)
    model.within_memory(lambda: check_stable(model, readout, row, other, first))
    shape = tuple(prediction.shape[1:]) if prediction[0].numel() > 1 else ()
    flat = prediction.reshape(len(everyone), -1)
    rho = Distance(distance, shape)
    return Game(model, readout, rho, features, removals, profile, flat, n_samples, seed)


def _companion(removal: Removal, first: Tensor) -> Tensor:
    """A row that differs from the first example, and that the model must accept anyway."""
    removed = removal.emptied(first, torch.Generator())
    return removed.where(removed.isfinite(), removal.inputs[first])

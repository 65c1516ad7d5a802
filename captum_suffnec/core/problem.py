"""From the user's arguments to a game."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from captum_suffnec.core.arguments import Tensors, format_inputs
from captum_suffnec.core.columns import by_name
from captum_suffnec.core.distance import Distance, DistanceFunction
from captum_suffnec.core.features import Features, format_whole_numbers
from captum_suffnec.core.game import Game
from captum_suffnec.core.layouts import format_dims
from captum_suffnec.core.model.agreement import Settled, settle
from captum_suffnec.core.model.calling import Model, borrowed, outside_autocast
from captum_suffnec.core.model.decision import Decision, decide, join_decisions
from captum_suffnec.core.model.extras import format_extra_args
from captum_suffnec.core.model.finite import check_finite
from captum_suffnec.core.model.layer import from_layer, hookable, layer_output
from captum_suffnec.core.model.probabilities import check_logits
from captum_suffnec.core.model.readout import Activation, Readout
from captum_suffnec.core.removal import Removal, format_fills
from captum_suffnec.validation import check_count

_Reading = tuple[Tensor, Decision | None]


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
    layout: Any = None,
    shared_dims: Any = None,
    smooth_dims: Any = None,
    internal_batch_size: int | None = None,
    seed: int = 0,
    feature_names: Sequence[str] | None = None,
) -> Iterator[Game]:
    """Borrow the model and yield its game, with gradients off.

    The keywords are those of ``UnifiedMask`` and its ``explain``.
    """
    tensors = format_inputs(inputs)
    _check_numbers(n_samples, internal_batch_size, seed)
    device, per_token = tensors[0].device, layer is not None
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        borrowed(forward_func, device),
        hookable(layer),
        outside_autocast(device) as precision,
    ):
        counts = torch.zeros(len(tensors[0]), dtype=torch.long, device=device)
        model = Model(forward_func, format_extra_args(additional_forward_args), counts, precision)
        readout = Readout(activation, target, len(counts), device)
        if layer is not None:
            model, settled, tensors, removed = _at_layer(
                model, layer, tensors, baselines, reference, activation, internal_batch_size
            )
        dims = format_dims(shared_dims, smooth_dims, tensors, per_token, layout)
        groups = format_whole_numbers(feature_mask, tensors, "feature_mask", per_token)
        held = format_whole_numbers(fixed, tensors, "fixed", per_token)
        features = Features(tensors, groups, held, dims, per_token)
        if layer is None:
            baselines = by_name(baselines, "baselines", features, feature_names)
            reference = by_name(reference, "reference", features, feature_names)
            fills = format_fills(baselines, reference, tensors, [smooth for _, smooth in dims])
            removals = tuple(map(Removal, tensors, fills, held))
            settled = _settle(model, features, removals, activation, internal_batch_size)
        else:
            removals = (Removal(tensors[0], removed, held[0]),)
        readout.check(settled.pair)
        prediction, decision = _predict(model, readout, tensors, settled.plain)
        shape = tuple(prediction.shape[1:]) if prediction[0].numel() > 1 else ()
        rho, flat = Distance(distance, shape), prediction.reshape(len(counts), -1)
        game = Game(
            model, readout, rho, features, removals, settled.profile, flat, n_samples, int(seed)
        )
        game = replace(game, decision=decision)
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


def _settle(
    model: Model,
    features: Features,
    removals: tuple[Removal, ...],
    activation: Activation,
    rows: int | None,
) -> Settled:
    """Inspect the model on rows that it must accept anyway."""
    inputs = tuple(removal.inputs for removal in removals)
    first = model.counts.new_zeros(1)
    emptied = [removal.emptied(first, torch.Generator()) for removal in removals]

    def keeping(keep: Tensor) -> Tensors:
        parts = zip(inputs, features.expand(keep.view(1, 1, -1), first), emptied, strict=True)
        return tuple(x[:1].where(mask[:, 0] | ~fill.isfinite(), fill) for x, mask, fill in parts)

    odd = torch.arange(features.count, device=first.device) % 2 == 1
    settled = settle(model, inputs, keeping(odd), rows)
    _check_logits(model, activation, settled, lambda: [keeping(odd | True), keeping(odd & False)])
    return settled


def _check_logits(
    model: Model, activation: Activation, settled: Settled, first_rows: Callable[[], list[Tensors]]
) -> None:
    if isinstance(activation, str):
        known = settled.pair if settled.plain is None else torch.cat([settled.pair, settled.plain])
        check_logits(model, activation, known, first_rows)


def _at_layer(
    model: Model,
    layer: nn.Module,
    inputs: Tensors,
    baselines: Any,
    reference: Any,
    activation: Activation,
    rows: int | None,
) -> tuple[Model, Settled, Tensors, Tensor]:
    """Return the model after the layer, and the layer's output for the inputs and the baselines."""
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
    given, emptied = tuple(x[:1] for x in inputs), tuple(x[:1] for x in removed)
    settled = settle(model, inputs, emptied, rows)
    _check_logits(model, activation, settled, lambda: [given, emptied])
    hidden, baseline = (layer_output(model, layer, x) for x in (inputs, tuple(removed)))
    settled.profile.allow_for((hidden[:1],))
    model.rows_per_pass = min(
        model.rows_per_pass, rows or settled.profile.rows_per_pass(hidden.device)
    )
    return from_layer(model, layer, inputs, hidden), settled, (hidden,), baseline


def _predict(model: Model, readout: Readout, inputs: Tensors, plain: Tensor | None) -> _Reading:
    """f(x) and the decision, from the plain call if there was one."""
    everyone = torch.arange(len(inputs[0]), device=inputs[0].device)

    def read(output: Tensor, chunk: Tensor) -> _Reading:
        decision = decide(output, readout, chunk)
        return readout(output, chunk).clone(), decision

    def run(chunk: Tensor) -> _Reading:
        return read(model(tuple(x[chunk] for x in inputs), chunk), chunk)

    parts = model.in_passes(run, everyone) if plain is None else [read(plain, everyone)]
    prediction = torch.cat([values for values, _ in parts])
    check_finite(prediction, everyone, "as it was given; check the inputs")
    return prediction, join_decisions([decision for _, decision in parts])

"""Cutting attributions down to a set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.arguments import TensorOrTuple, Tensors, broadcastable, per_input
from captum_suffnec.core.constraints import (
    DEFAULT_SIZE,
    Size,
)
from captum_suffnec.core.game import Game
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.ranking import rank_features
from captum_suffnec.core.scores import pooled, toward_prediction

_SATURATED_SHARE = 0.01


@contextmanager
def open_sets(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: Any,
    split_features: bool = True,
    *,
    size: int | float | None = None,
    threshold: float | None = None,
    absolute: bool = False,
    normalize: bool = False,
    **problem: Any,
) -> Iterator[tuple[Game, Tensor]]:
    """Yield the game and ``(B, features)`` sets.

    With ``split_features``, a bool set may hold part of a group or of a pixel's channels.
    """
    _check_cut(size, threshold, normalize)
    constraint = Size(DEFAULT_SIZE if size is None else size)
    parts = read_attributions(attributions)
    is_set = all(part.dtype == torch.bool for part in parts)
    with open_game(forward_func, inputs, **problem) as game:
        game = game.elementwise() if is_set and split_features else game
        scores, available = feature_scores(game, parts, absolute), game.features.available
        if is_set and ((scores > 0) & (scores < 1)).any():
            raise ValueError(
                "attributions holds part of a feature. Pass the feature_mask and "
                "shared_dims that the set was made with."
            )
        if is_set:
            yield game, scores > 0
        elif threshold is None:
            most = constraint.max_size(available.sum(1))
            yield game, ranked(game, scores) < most.unsqueeze(1)
        else:
            yield game, ((normalized(scores) if normalize else scores) > threshold) & available


def read_attributions(attributions: Any, name: str = "attributions") -> Tensors:
    given = attributions if isinstance(attributions, tuple) else (attributions,)
    if not all(hasattr(part, "dtype") for part in given):
        raise TypeError(
            f"{name} must be a tensor or a tuple of tensors. "
            "For an Explanation, pass its .mask or its .attributions."
        )
    return tuple(map(torch.as_tensor, given))


def feature_scores(
    game: Game, attributions: Any, absolute: bool, name: str = "attributions"
) -> Tensor:
    """Return ``(B, features)`` scores that are highest for the prediction's evidence."""
    scores = given_scores(game, attributions, absolute, name)
    return toward_prediction(game, scores)


def given_scores(
    game: Game, attributions: Any, absolute: bool, name: str = "attributions"
) -> Tensor:
    """Return ``(B, features)`` scores with their own signs. A set's are the shares it holds."""
    parts = _aligned(game, read_attributions(attributions, name), name, len(game.everyone))
    is_set = all(part.dtype == torch.bool for part in parts)
    scores = game.features.mean(parts) if is_set else pooled(game, parts)
    _check_finite(scores, name)
    return scores.abs() if absolute else scores


def mean_scores(game: Game, scores: Any, name: str, examples: Tensor) -> Tensor:
    """Return these examples' ``(E, features)`` means over elements, with their gradient."""
    parts = _aligned(game, read_attributions(scores, name), name, len(examples))
    return _check_finite(game.features.mean(parts, examples), name)


def _check_finite(scores: Tensor, name: str) -> Tensor:
    if not scores.isfinite().all():
        raise ValueError(f"{name} has NaN or infinite values, which cannot be ranked.")
    return scores


def ranked(game: Game, scores: Tensor) -> Tensor:
    return rank_features(scores, game.features.available, game.generator("ties"))


def _check_cut(size: Any, threshold: Any, normalize: bool) -> None:
    if size is not None and threshold is not None:
        raise ValueError("Pass size or threshold, not both.")
    if threshold is not None and not (isinstance(threshold, Real) and threshold == threshold):
        raise ValueError(f"threshold must be a number, got {threshold!r}.")
    if normalize and threshold is None:
        raise ValueError("normalize=True only sets the scale of threshold: pass one too.")


def _aligned(game: Game, parts: Tensors, name: str, n: int) -> Tensors:
    aligned = []
    entries = per_input(parts, len(game.removals), name)
    for part, removal in zip(entries, game.removals, strict=True):
        x = removal.inputs[:n]
        # Broadcast from the right, a (B, H, W) map would put its examples on the channels.
        if x.dim() >= 4 and part.shape == (len(x), *x.shape[2:]):
            part = part.unsqueeze(1)
        aligned.append(broadcastable(part, x, name, game.features.per_token))
    return tuple(aligned)


def normalized(scores: Tensor) -> Tensor:
    """Scale so that the top 1% of each example's non-zero scores reach 1."""
    count = ((scores != 0).sum(1, keepdim=True) * _SATURATED_SHARE).ceil().long().clamp_min(1)
    count = count.minimum((scores > 0).sum(1, keepdim=True).clamp_min(1))
    unit = scores.topk(int(count.max())).values.gather(1, count - 1)
    return (scores / unit.where(unit > 0, 1)).clamp(0, 1)

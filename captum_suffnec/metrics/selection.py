"""Cutting attributions down to a set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.arguments import TensorOrTuple, Tensors, align, per_input
from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import DEFAULT_SIZE, Constraint
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.ranking import rank_features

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
    constraint = Constraint(DEFAULT_SIZE if size is None else size)
    given = attributions if isinstance(attributions, tuple) else (attributions,)
    if not all(hasattr(part, "dtype") for part in given):
        raise TypeError(
            "attributions must be a tensor or a tuple of tensors. "
            "For an Explanation, pass its .mask or its .attributions."
        )
    parts = tuple(map(torch.as_tensor, given))
    is_set = all(part.dtype == torch.bool for part in parts)
    with open_game(forward_func, inputs, elementwise=is_set and split_features, **problem) as game:
        scores = game.features.mean(_aligned(game, parts, problem.get("layer") is not None))
        available = game.features.available
        if not scores.where(available, 0).isfinite().all():
            raise ValueError("attributions has NaN or infinite values, which cannot be ranked.")
        if is_set:
            if ((scores > 0) & (scores < 1)).any():
                raise ValueError(
                    "attributions holds part of a feature. Pass the feature_mask and "
                    "shared_dims that the set was made with."
                )
            yield game, scores > 0
            return
        scores = scores.abs() if absolute else scores
        if threshold is None:
            ranks = rank_features(scores, available, game.generator("ties"))
            yield game, ranks < constraint.most_features(available.sum(1)).unsqueeze(1)
        else:
            yield game, ((_normalized(scores) if normalize else scores) > threshold) & available


def _check_cut(size: Any, threshold: Any, normalize: bool) -> None:
    if size is not None and threshold is not None:
        raise ValueError("Pass size or threshold, not both.")
    if threshold is not None and not (isinstance(threshold, Real) and threshold == threshold):
        raise ValueError(f"threshold must be a number, got {threshold!r}.")
    if normalize and threshold is None:
        raise ValueError("normalize=True only sets the scale of threshold: pass one too.")


def _aligned(game: Game, parts: Tensors, per_token: bool) -> Tensors:
    aligned = []
    entries = per_input(parts, len(game.removals), "attributions")
    for part, removal in zip(entries, game.removals, strict=True):
        x = removal.inputs
        # Broadcast from the right, a (B, H, W) map would put its examples on the channels.
        if x.dim() >= 4 and part.shape == (len(x), *x.shape[2:]):
            part = part.unsqueeze(1)
        aligned.append(align(part, x, "attributions", per_token))
    return tuple(aligned)


def _normalized(scores: Tensor) -> Tensor:
    """Scale so that the top 1% of each example's non-zero scores reach 1."""
    count = ((scores != 0).sum(1, keepdim=True) * _SATURATED_SHARE).ceil().long().clamp_min(1)
    count = count.minimum((scores > 0).sum(1, keepdim=True).clamp_min(1))
    unit = scores.sort(1, descending=True).values.gather(1, count - 1)
    return (scores / unit.where(unit > 0, 1)).clamp(0, 1)

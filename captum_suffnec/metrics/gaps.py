"""The three gaps, for any attribution."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.measurement import measure
from captum_suffnec.core.objective import check_alpha, weigh, weighted_sides
from captum_suffnec.core.selection import open_sets


def unified_gap(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    alpha: float = 0.5,
    return_stderr: bool = False,
    **options: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    """Return ``alpha * sufficiency gap + (1 - alpha) * necessity gap`` for each example.

    Args:
        forward_func: The model.
        inputs: A tensor or a tuple of tensors, batch first.
        attributions: Scores that broadcast to the inputs; a feature's score is the mean over
            its elements. Bool tensors are the set itself, and are not cut.
        alpha: The weight of sufficiency.
        return_stderr: Also return the standard error under a sampled reference. For two
            sides it is their weighted sum, an upper bound.
        **options: The problem, as for ``UnifiedMask`` and its ``explain`` (``target``,
            ``baselines``, ``activation``, ...), and how scores become a set:

            - ``size``: the top features, as a count or a fraction. Default: 0.1.
            - ``threshold``: instead, the features that score above it.
            - ``absolute``: rank by magnitude, not by signed score.
            - ``normalize``: apply ``threshold`` where the top 1% of non-zero scores are 1.

    Example:
        >>> ig = IntegratedGradients(model).attribute(x, target=3)
        >>> unified_gap(model, x, ig, target=3, size=0.1, activation="softmax")
    """
    alpha = check_alpha(alpha)
    with open_sets(forward_func, inputs, attributions, **options) as (game, sets):
        measured = measure(game, sets, game.everyone, weighted_sides(alpha))
    gaps = weigh(measured.gaps, alpha)
    return (gaps, weigh(measured.stderr, alpha)) if return_stderr else gaps


def sufficiency_gap(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    **options: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    """Return how far the prediction moves when only the top features are kept.

    Lower is better. The arguments are those of :func:`unified_gap`, less ``alpha``.
    """
    return unified_gap(forward_func, inputs, attributions, alpha=1.0, **options)


def necessity_gap(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    **options: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    """Return how far the prediction stays from f_empty when the top features are removed.

    Lower is better. The arguments are those of :func:`unified_gap`, less ``alpha``.
    """
    return unified_gap(forward_func, inputs, attributions, alpha=0.0, **options)

"""The three gaps, for any attribution."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.measurement import measure
from captum_suffnec.core.selection import open_sets
from captum_suffnec.core.sides import check_alpha
from captum_suffnec.interface.keywords import SetKeywords
from captum_suffnec.interface.signatures import public


@public()
def unified_gap(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    alpha: float = 0.5,
    return_stderr: bool = False,
    **options: Unpack[SetKeywords],
) -> Tensor | tuple[Tensor, Tensor]:
    """Return ``alpha * sufficiency gap + (1 - alpha) * necessity gap`` for each example.

    Args:
        return_stderr: Also return the standard error under a sampled reference. For two
            sides it is their weighted sum, an upper bound.

    Returns:
        The ``(B,)`` gaps, where lower is better; with ``return_stderr``, a pair of them and
        their standard errors.

    Example:
        >>> ig = IntegratedGradients(model).attribute(x, target=3)
        >>> unified_gap(model, x, ig, target=3, size=0.1, activation="softmax")
    """
    alpha = check_alpha(alpha)
    with open_sets(forward_func, inputs, attributions, **options) as (game, sets):
        goal = Goal(game, game.everyone, alpha)
        measured = measure(goal, sets, goal.sides)
    gaps = goal.weigh(measured.gaps)
    return (gaps, goal.weigh(measured.stderr)) if return_stderr else gaps


@public()
def sufficiency_gap(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    return_stderr: bool = False,
    **options: Unpack[SetKeywords],
) -> Tensor | tuple[Tensor, Tensor]:
    """Return how far the prediction moves when only the top features are kept.

    Returns:
        The ``(B,)`` gaps, where lower is better; with ``return_stderr``, a pair of them and
        their standard errors.
    """
    return unified_gap(
        forward_func, inputs, attributions, alpha=1.0, return_stderr=return_stderr, **options
    )


@public()
def necessity_gap(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    return_stderr: bool = False,
    **options: Unpack[SetKeywords],
) -> Tensor | tuple[Tensor, Tensor]:
    """Return how far the prediction stays from f_empty when the top features are removed.

    Returns:
        The ``(B,)`` gaps, where lower is better; with ``return_stderr``, a pair of them and
        their standard errors.
    """
    return unified_gap(
        forward_func, inputs, attributions, alpha=0.0, return_stderr=return_stderr, **options
    )

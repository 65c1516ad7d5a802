"""The Shapley value of a set, in the game against its complement."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.measurement import measure
from captum_suffnec.core.selection import open_sets
from captum_suffnec.core.sides import KEPT, REMOVED
from captum_suffnec.interface.keywords import SetKeywords
from captum_suffnec.interface.signatures import public


class TwoPlayerShapley(NamedTuple):
    """A set's worth against its complement.

    Attributes:
        value: ``(B,)``; the Shapley value.
        lower_bound: ``(B,)``; the bound on it that the unified gap gives.
    """

    value: Tensor
    lower_bound: Tensor


@public()
def two_player_shapley(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    **options: Unpack[SetKeywords],
) -> TwoPlayerShapley:
    """Return the set's Shapley value for the payoff ``v(S) = -rho(f(x), f_S(x))``.

    The bound is ``rho(f(x), f_empty)`` less the unified gap (Bharti et al., Theorem 5.1).
    It holds for a metric at ``alpha = 1/2`` only, so there is no ``alpha`` to pass.

    Returns:
        The ``(B,)`` values and their lower bounds.
    """
    with open_sets(forward_func, inputs, attributions, **options) as (game, sets):
        goal = Goal(game, game.everyone)
        measured = measure(goal, sets)
        joining_first = game.scale - measured.gaps[:, KEPT]
        joining_last = game.distance(game.prediction, measured.predictions[:, REMOVED])
        bound = game.scale - goal.weigh(measured.gaps)
    return TwoPlayerShapley((joining_first + joining_last) / 2, bound)

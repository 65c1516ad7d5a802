"""Further tests of a ranking's top set: against the optimum, and by FANS."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.constraints import (
    DEFAULT_SIZE,
    Size,
)
from captum_suffnec.core.selection import open_sets
from captum_suffnec.core.sides import check_alpha
from captum_suffnec.fans.dual_stage import DualStageTest, split_pool_options
from captum_suffnec.interface.keywords import (
    PoolKeywords,
    ProblemKeywords,
    RankingKeywords,
    TopKeywords,
)
from captum_suffnec.interface.signatures import public
from captum_suffnec.solvers import Solver
from captum_suffnec.solvers.auto import read_solver
from captum_suffnec.solvers.pipeline import find_sets


class PNSKeywords(TopKeywords, PoolKeywords, ProblemKeywords, total=False):
    """A top set, and the pool to test it on."""


@public()
def optimal_agreement(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    alpha: float = 0.5,
    size: int | float = DEFAULT_SIZE,
    solver: str | Solver = "exhaustive",
    **options: Unpack[RankingKeywords],
) -> Tensor:
    """Return the Jaccard index between the top features and the best set within ``size``.

    Args:
        size: Of both sets: a count (int), or a fraction, rounded up (float).
        solver: What finds the best set. Where there are too many sets to try, another solver
            gives a stand-in for the optimum.

    Returns:
        ``(B,)`` values from 0, for disjoint sets, to 1, for equal ones.

    Raises:
        ValueError: There are too many sets for an exhaustive search.
    """
    alphas, chosen = [check_alpha(alpha)], read_solver(solver)
    with open_sets(forward_func, inputs, attributions, False, size=size, **options) as (game, sets):
        (best,) = find_sets(game, Size(size), alphas, game.features.available, chosen, None)
    both, either = sets & best.solution.sets, sets | best.solution.sets
    return (both.sum(1) / either.sum(1)).nan_to_num(1)


@public()
def pns(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    **options: Unpack[PNSKeywords],
) -> Tensor:
    """Return the probability of necessity and sufficiency of the top ``size`` features.

    This is the test of ``FANSAttribution``, so ``threshold`` is not a cut of the scores here.

    Returns:
        ``(B,)`` values in [0, 1]. NaN means too few neighbours.
    """
    pool, others = split_pool_options(options)
    with open_sets(forward_func, inputs, attributions, **others) as (game, sets):
        return DualStageTest(game, **pool).score(sets).pns

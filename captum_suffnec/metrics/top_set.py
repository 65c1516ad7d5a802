"""Further tests of a ranking's top set: against the optimum, and by FANS."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.objective import DEFAULT_SIZE, Constraint, check_alpha
from captum_suffnec.core.selection import open_sets
from captum_suffnec.fans.dual_stage import DualStageTest, take_pool_options
from captum_suffnec.solvers import Solver
from captum_suffnec.solvers.auto import read_solver
from captum_suffnec.solvers.pipeline import find_sets


def optimal_agreement(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    alpha: float = 0.5,
    size: int | float = DEFAULT_SIZE,
    solver: str | Solver = "exhaustive",
    **options: Any,
) -> Tensor:
    """Return the Jaccard index between the top features and the best set within ``size``.

    Where there are too many sets to try, another ``solver`` gives a stand-in for the
    optimum. The other arguments are those of :func:`unified_gap`.
    """
    alphas, chosen = [check_alpha(alpha)], read_solver(solver)
    with open_sets(forward_func, inputs, attributions, False, size=size, **options) as (game, sets):
        (best,) = find_sets(game, Constraint(size), alphas, game.features.available, chosen, None)
    both, either = sets & best.solution.sets, sets | best.solution.sets
    return (both.sum(1) / either.sum(1)).nan_to_num(1)


def pns(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    **options: Any,
) -> Tensor:
    """Return the probability of necessity and sufficiency of the top ``size`` features.

    It takes the pool's keywords of ``FANSAttribution``, so ``threshold`` here is the least
    change of the output, not a cut of the scores. NaN means too few neighbours.
    """
    pool = take_pool_options(options)
    with open_sets(forward_func, inputs, attributions, **options) as (game, sets):
        return DualStageTest(game, **pool).score(sets).pns

"""Whether a set stays sufficient, or necessary, whatever is added to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.constraints import Tolerance
from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import make_objective
from captum_suffnec.core.selection import open_sets
from captum_suffnec.interface.keywords import SetKeywords, ToleranceKeywords
from captum_suffnec.interface.signatures import public
from captum_suffnec.validation import check_count

_ELEMENTS_PER_BLOCK = 2**22
_MAX_SETS = 4096


class SupersetKeywords(ToleranceKeywords, SetKeywords, total=False):
    """A set, and the tolerance that its supersets must meet."""


@dataclass(frozen=True, eq=False)
class SupersetCheck:
    """The verdict on each example's supersets.

    Attributes:
        holds: Whether every superset that was tried met the tolerance.
        exact: Whether all supersets were tried, under an exact expectation. If not, a
            True in ``holds`` is evidence, not proof.
        worst_gap: The largest gap seen, the set's own included.
        worst_mask: The superset that gave it, shaped like the attributions.
        tolerance: The gap that had to be met.
        n_supersets: How many were tried.
    """

    holds: Tensor
    exact: Tensor
    worst_gap: Tensor
    worst_mask: TensorOrTuple
    tolerance: Tensor
    n_supersets: Tensor


@public()
def super_sufficiency(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    max_sets: int = _MAX_SETS,
    **options: Unpack[SupersetKeywords],
) -> SupersetCheck:
    """Check that every superset of the set is sufficient.

    Args:
        attributions: A bool set of whole features, or scores to cut.

    Returns:
        Each example's verdict, whether it is proof, and the worst superset.
    """
    return _check(forward_func, inputs, attributions, 1.0, max_sets, **options)


@public()
def super_necessity(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    max_sets: int = _MAX_SETS,
    **options: Unpack[SupersetKeywords],
) -> SupersetCheck:
    """Check that every superset of the set is necessary.

    Args:
        attributions: A bool set of whole features, or scores to cut.

    Returns:
        Each example's verdict, whether it is proof, and the worst superset.
    """
    return _check(forward_func, inputs, attributions, 0.0, max_sets, **options)


def _check(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    alpha: float,
    max_sets: int,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    **options: Any,
) -> SupersetCheck:
    check_count(max_sets, "max_sets")
    constraint = Tolerance(atol, rtol)
    with open_sets(forward_func, inputs, attributions, False, **options) as (game, sets):
        objective = make_objective(game, constraint, alpha, game.features.available)
        free = objective.allowed & ~sets
        every = [2**n for n in free.sum(1).tolist()]
        worst_gap, worst = torch.full_like(game.scale, -torch.inf), sets.clone()
        for i, example in enumerate(game.everyone.split(1)):
            for additions in _additions(game, free[i], min(every[i], max_sets)):
                gap, index = objective[example].gaps((sets[i] | additions)[None])[0].max(0)
                if gap > worst_gap[i]:
                    worst_gap[i], worst[i] = gap, sets[i] | additions[index]
        masks = game.features.to_inputs(worst)
    return SupersetCheck(
        holds=worst_gap <= objective.tolerance,
        exact=sets.new_tensor([n <= max_sets and game.exact for n in every]),
        worst_gap=worst_gap,
        worst_mask=masks if isinstance(attributions, tuple) else masks[0],
        tolerance=objective.tolerance,
        n_supersets=game.everyone.new_tensor([min(n, max_sets) for n in every]),
    )


def _additions(game: Game, free: Tensor, count: int) -> Iterator[Tensor]:
    """Yield blocks of subsets of ``free``, starting with the empty one."""
    n, generator = int(free.sum()), game.generator("solver")
    block = max(1, _ELEMENTS_PER_BLOCK // (len(free) + game.prediction.shape[1]))
    for index in torch.arange(count).split(block):
        if count == 2**n:
            added = (index.unsqueeze(1) >> torch.arange(n)) & 1 == 1
        else:
            added = torch.rand(len(index), n, generator=generator) < index.unsqueeze(1) / count
        yield free.expand(len(index), -1).masked_scatter(free, added.to(free.device))

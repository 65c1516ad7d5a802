"""Checks: the same question under another fill or view, which an artefact of masking fails."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.model.finite import NotFiniteError
from captum_suffnec.core.removal import Fill, Removal
from captum_suffnec.core.views import View
from captum_suffnec.references import Blur
from captum_suffnec.references.interpolate import Extend, Interpolate

HALF_WAY = 0.5  # the share of its own rho(f(x), f_empty) that a check may leave
_SIGMA_PER_LENGTH = 1 / 16
MakeFill = Callable[[Tensor, tuple[int, ...]], Fill]


def _blur(x: Tensor, dims: tuple[int, ...]) -> Fill:
    side = math.prod(x.shape[dim] for dim in dims) ** (1 / len(dims))
    return Blur(max(1.0, side * _SIGMA_PER_LENGTH)).baseline(x, dims)


_FILLS: dict[str, MakeFill] = {
    "interpolate": lambda _x, dims: Interpolate().along(dims),
    "extend": lambda _x, dims: Extend().along(dims),
    "blur": _blur,
}
# Each view, and the fill that it is shown with.
_VIEWS = {
    "shift": (View(zoom=1.06, shift=(0.02,)), "extend"),
    "mirror": (View(mirror=True), "interpolate"),
}


@dataclass(frozen=True, eq=False)
class Check:
    """A game with its own f(x) and f_empty, and the ``(B,)`` examples that it is fair to."""

    name: str
    game: Game
    fair: Tensor

    def side_shares(self, goal: Goal, sets: Tensor, wanted: Tensor | None = None) -> Tensor:
        """``(E, M, sides)``: the share of the way that ``(E or 1, M, F)`` sets leave.

        NaN where the check is not fair, or the ``(E, M)`` set is not ``wanted``.
        """
        sets = sets.expand(len(goal.examples), -1, -1)
        due = self.fair[goal.examples].unsqueeze(1).expand(sets.shape[:2])
        due = due if wanted is None else due & wanted
        shares = goal.scale.new_full((*due.shape, len(goal.sides)), math.nan)
        if due.any():
            own = replace(goal, game=self.game, examples=goal.examples[due.nonzero()[:, 0]])
            predictions = own.predict(sets[due].unsqueeze(1))
            shares[due] = own.as_shares(own.side_shortfalls(predictions)[:, 0])
        return shares

    def shares(self, goal: Goal, sets: Tensor, wanted: Tensor | None = None) -> Tensor:
        """``(E, M)``: the same for the worse side, since one may not make up for the other."""
        return self.side_shares(goal, sets, wanted).amax(2)


def checkable(game: Game) -> list[bool]:
    """Which inputs have values in space or time."""
    pairs = zip(game.inputs, game.features.smooth_dims, strict=True)
    return [x.is_floating_point() and x.numel() > 0 and bool(dims) for x, dims in pairs]


def read_robust(game: Game, robust: Any) -> bool:
    """Whether the user's ``robust`` asks for checks."""
    if robust not in (None, True, False):
        raise TypeError(f"robust must be True, False or None, got {robust!r}.")
    if robust and not any(checkable(game)):
        raise ValueError(
            "robust=True needs float inputs with dimensions in space or time: pass a layout, "
            "such as 'BTC' for a (batch, time, channel) series, or smooth_dims, or no robust."
        )
    return any(checkable(game)) if robust is None else bool(robust)


def make_checks(goal: Goal | Game) -> tuple[Check, ...]:
    """Every check that suits the inputs, with the passes that tell where it is fair."""
    goal = goal if isinstance(goal, Goal) else Goal(goal, goal.everyone)
    made: dict[str, Check] = {}
    return tuple(make_check(goal, name, made) for name in check_names(goal.game))


def check_names(game: Game) -> list[str]:
    """The strictest first, since a search stops at a set's first failure."""
    if not any(checkable(game)):
        return []
    planar = any(len(dims) > 1 for dims in game.features.smooth_dims)
    return [*(name for name, (view, _) in _VIEWS.items() if planar or not view.mirror), *_FILLS]


def make_check(goal: Goal, name: str, fills: dict[str, Check] | None = None) -> Check:
    """One check, at the cost of its own passes. Checks of one game may share their ``fills``."""
    fills = {} if fills is None else fills
    view, fill = _VIEWS.get(name, (None, name))
    if fill not in fills:
        fills[fill] = _fill_check(fill, goal, _FILLS[fill])
    return fills[fill] if view is None else _view_check(name, goal, view, fills[fill])


def measure_checks(checks: tuple[Check, ...], goal: Goal, sets: Tensor) -> dict[str, Tensor]:
    """Each check's ``(E,)`` shares for ``(E, F)`` sets."""
    return {check.name: check.shares(goal, sets.unsqueeze(1))[:, 0] for check in checks}


def mean_with_checks(gaps: Tensor, shares: Tensor, scale: Tensor) -> Tensor:
    """The mean of the reference's gaps and the fair ones of ``(checks, ...)`` shares."""
    mean = (gaps + scale * shares.nansum(0)) / (1 + shares.isfinite().sum(0))
    # The checks cannot redeem a set that does worse than none under the reference.
    return mean.where(gaps <= scale, mean.maximum(gaps))


def all_pass(shares: dict[str, Tensor], examples: Tensor) -> Tensor:
    """``(E,)``: whether every fair check passes."""
    passed = torch.ones_like(examples, dtype=torch.bool)
    for own in shares.values():
        passed &= ~(own > HALF_WAY)
    return passed


def _fill_check(name: str, goal: Goal, make_fill: MakeFill) -> Check:
    """Fair where the fill alone takes the prediction away."""
    game = goal.game
    # What the reference cannot change is in no set, so no other fill may take it.
    unchanged = game.features.available & ~game.removable
    held = game.features.to_inputs(unchanged) if unchanged.any() else [None] * len(game.removals)
    removals = list(game.removals)
    for index, (removal, smooth) in enumerate(zip(removals, checkable(game), strict=True)):
        if smooth:
            fixed, more = removal.fixed, held[index]
            fixed = fixed if more is None else more if fixed is None else fixed | more
            fill = make_fill(removal.inputs, game.features.smooth_dims[index])
            removals[index] = Removal(removal.inputs, fill, fixed)
    other = replace(game, removals=tuple(removals))
    return Check(name, other, _unless_not_finite(lambda: goal.is_removed_by(other), game))


def _view_check(name: str, goal: Goal, view: View, fill: Check) -> Check:
    """Fair where the whole input keeps its prediction in the view.

    Where a flat input keeps it too, that shows nothing: the model may read fixed places, which the
    view fills with others like them. So the fill must be fair as well.
    """
    game, other = goal.game, replace(fill.game, view=view)

    def keeps() -> Tensor:
        nonlocal other
        everything = torch.ones_like(game.features.available[:1]).unsqueeze(1)
        other = replace(other, prediction=other.predict(everything, game.everyone)[:, 0])
        return fill.fair & goal.is_kept_by(other)

    fair = _unless_not_finite(keeps, game) if fill.fair.any() else fill.fair
    return Check(name, other, fair)


def _unless_not_finite(fairness: Callable[[], Tensor], game: Game) -> Tensor:
    """A check that the model cannot answer is fair to none."""
    try:
        return fairness()
    except NotFiniteError:
        return torch.zeros_like(game.everyone, dtype=torch.bool)

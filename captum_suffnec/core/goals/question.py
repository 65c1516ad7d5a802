"""From the user's ``goal``, ``boundary``, ``rival`` and ``precision`` to a goal."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.constraints import Constraint, Size, Tolerance
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals.decision import DEFAULT_PRECISION, Decide
from captum_suffnec.core.goals.match import Goal
from captum_suffnec.core.goals.reach import Reach
from captum_suffnec.core.model.decision import Decision, read_class_names
from captum_suffnec.core.model.labels import read_classes

_IS_PART = ContextVar("is_part", default=False)
_OF_A_DECISION = ("boundary", "rival", "precision")


@dataclass(frozen=True)
class Question:
    """Those four keywords, checked as far as they can be without the model."""

    goal: str = Goal.name
    boundary: float | None = None
    rival: Any = None
    precision: float | None = None

    def __post_init__(self) -> None:
        if self.goal not in (Goal.name, Reach.name, Decide.name):
            raise ValueError(f"goal must be 'match', 'reach' or 'decision', got {self.goal!r}.")
        for name in _OF_A_DECISION:
            if getattr(self, name) is not None and not self.decides:
                raise ValueError(f"{name} is for goal='decision': pass that, or leave {name} out.")
        if not (self.boundary is None or _is_finite(self.boundary)):
            raise ValueError(f"boundary must be a finite number, got {self.boundary!r}.")
        if not (self.precision is None or (_is_finite(self.precision) and 0 < self.precision <= 1)):
            raise ValueError(
                f"precision must be a share above 0 and up to 1, got {self.precision!r}."
            )

    @classmethod
    def split(cls, options: Mapping[str, Any]) -> tuple["Question", dict[str, Any]]:
        """The question that these keywords ask, and the other keywords."""
        own = {name: options[name] for name in ("goal", *_OF_A_DECISION) if name in options}
        return cls(**own), {name: one for name, one in options.items() if name not in own}

    @property
    def decides(self) -> bool:
        return self.goal == Decide.name

    @property
    def keywords(self) -> dict[str, Any]:
        """For a call that asks the same; none for the default."""
        given = {name: one for name, one in vars(self).items() if one is not None}
        return {} if self.goal == Goal.name else given

    def check(self, constraint: Constraint) -> None:
        if self.decides and not isinstance(constraint, Size) and constraint != Tolerance():
            raise ValueError(
                "goal='decision' takes no tolerance: leave atol and rtol out. To ask for more "
                "certainty, raise precision."
            )

    def with_decision(self, game: Game) -> Game:
        """Return the game that reads its decisions as this question does."""
        if not self.decides:
            return game
        single, boundary = not game.distance.shape, self.boundary
        if boundary is None and single and game.readout.is_sigmoid:
            boundary = 0.5
        if boundary is None:
            if game.decision is None:
                raise ValueError(
                    "goal='decision' needs a (batch, classes) output, or one output and the "
                    "boundary between its two decisions: pass boundary=0.5 for a probability, or "
                    "activation='sigmoid' for a logit."
                )
            return game
        if not single:
            raise ValueError("boundary divides one output per example: pass target.")
        if game.is_probability and not 0 < boundary < 1:
            raise ValueError(f"boundary is a probability under this activation, got {boundary!r}.")
        own = game.readout.shape in ((), (1,))  # else the model's classes are not these two sides
        decision = Decision((game.prediction[:, 0] > boundary).long(), 2, own)
        return replace(game, readout=game.readout.with_boundary(float(boundary)), decision=decision)

    def goal_on(self, game: Game, class_names: Mapping[int, str] | None = None) -> Goal:
        """The whole batch's goal, on a game from :meth:`with_decision`."""
        if self.decides:
            names = class_names or read_class_names(game.decision, game.profile.modules, None)
            rivals = None if self.rival is None else _read_rivals(self.rival, game, names)
            return Decide.on(game, rivals, float(self.precision or DEFAULT_PRECISION))
        if self.goal == Reach.name and game.distance.shape:
            raise ValueError("goal='reach' follows one output per example: pass target.")
        return (Reach if self.goal == Reach.name else Goal)(game, game.everyone)


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _read_rivals(rival: Any, game: Game, names: Mapping[int, str] | None) -> Tensor:
    assert game.decision is not None
    own, count = game.decision.classes, game.decision.n_classes
    rivals = read_classes(rival, names or {}, len(own), "rival").to(own)
    if not ((rivals >= 0) & (rivals < count)).all():
        raise ValueError(f"rival must be a class name or an index below {count}, got {rival!r}.")
    return rivals


@contextmanager
def in_a_longer_run() -> Iterator[None]:
    """Inside, a batch that is all of its rival class is no mistake: data may be sorted by class."""
    token = _IS_PART.set(True)
    try:
        yield
    finally:
        _IS_PART.reset(token)


def check_rivals(goal: Goal) -> Goal:
    """Refuse a call in which no example has anything to change to."""
    if isinstance(goal, Decide) and goal.rivals is not None and not _IS_PART.get():
        assert goal.source.decision is not None
        if torch.equal(goal.rivals, goal.source.decision.classes):
            raise ValueError("rival is already the model's decision. Name another class.")
    return goal

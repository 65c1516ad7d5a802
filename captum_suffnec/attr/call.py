"""One call of a mask class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from captum_suffnec.attr.results import Names, to_explanation
from captum_suffnec.core.checks import Check, make_checks
from captum_suffnec.core.constraints import Constraint
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.solvers import Solver
from captum_suffnec.solvers.pipeline import Outcome, find_sets


@dataclass(frozen=True)
class Call:
    """Its game and settings."""

    game: Game
    goal: Goal
    constraint: Constraint
    solver: Solver | None
    start: Tensor | None
    robust: bool
    as_tuple: bool
    names: Names

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return make_checks(self.goal) if self.robust else ()

    def find(self, alphas: Sequence[float], allowed: Tensor | None = None) -> list[Outcome]:
        allowed = self.game.removable if allowed is None else allowed
        return find_sets(
            self.game,
            self.constraint,
            alphas,
            allowed,
            self.solver,
            self.start,
            self.checks,
            self.goal,
        )

    def present(self, outcome: Outcome) -> Explanation:
        return to_explanation(self.game, outcome, self.as_tuple, self.names)

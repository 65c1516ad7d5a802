"""The gradient solvers: relax the set, descend, then settle it by hard passes."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Advance, Solution, Solver, best_of, empty_solution, silently
from captum_suffnec.solvers.cutting import cut_ranking, without
from captum_suffnec.solvers.discrete.beam import Beam
from captum_suffnec.solvers.gradient.area import AreaMask
from captum_suffnec.solvers.gradient.descent import Relaxation, descend
from captum_suffnec.solvers.gradient.penalized import PenalizedMask, Penalties
from captum_suffnec.solvers.gradient.probe import Gradients, group_places, probe_gradients
from captum_suffnec.solvers.gradient.regions import RegionMask
from captum_suffnec.solvers.gradient.sensitivity import first_guess
from captum_suffnec.solvers.gradient.settings import AREA, REGION
from captum_suffnec.validation import check_count, check_weight

_FEATURES_IN_CACHE = 2**19  # a step's own arithmetic slows down once its masks outgrow a CPU's
# What a descent under max_evaluations leaves: so many sets, up to this share of its rows.
_SETS_TO_SETTLE, _SHARE_TO_SETTLE = 16, 0.4


@dataclass(frozen=True, kw_only=True)
class _GradientSolver(Solver):
    steps: int | None
    learning_rate: float
    tuned: bool = True

    def __post_init__(self) -> None:
        if self.steps is not None:
            check_count(self.steps, "steps")
        check_weight(self.learning_rate, "learning_rate", may_be_zero=False)

    @property
    def _masks_per_step(self) -> int:
        return 1

    @abstractmethod
    def _relax(
        self, objective: Objective, start: Solution | None, stream: str, path: FastPath
    ) -> Relaxation: ...

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        examples, solution = objective.goal.examples, empty_solution(objective)
        probed = probe_gradients(objective.game.plain, examples, self.tuned)
        _require_gradients(probed)
        # A start is something to go by, and a derived game has slopes of its own.
        guided = objective.start is not None or objective.game.plain is not objective.game
        paths = (one.path if guided or one.informative else None for one in probed)
        kinds = zip(paths, _is_checked(objective).tolist(), strict=True)
        for (path, checked), places in group_places(kinds, examples).items():
            part = objective[places] if checked else replace(objective[places], checks=())
            # With no slope to follow, a descent's set would be a random one.
            found = (
                Beam().solve(part, advance)
                if path is None
                else self._in_groups(part, path, advance)
            )
            solution[places] = found
        return solution

    def _in_groups(self, objective: Objective, path: FastPath, advance: Advance) -> Solution:
        """Even groups that each finish before the next begins, so memory ignores the batch."""
        game, solution, done = objective.game, empty_solution(objective), 0

        def next_group() -> Solution:
            left, together = len(objective) - done, game.rows_per_pass // self._rows(objective)
            if objective.allowed.is_cpu:
                together = min(together, _FEATURES_IN_CACHE // game.features.count)
            count = math.ceil(left / math.ceil(left / max(1, together)))
            return self._solve(objective[done : done + count], path, advance)

        while done < len(objective):
            part = game.model.within_memory(next_group)
            solution[done : done + len(part.size)] = part
            done += len(part.size)
        return solution

    def _rows(self, objective: Objective) -> int:
        """The rows of one example in one step."""
        game, masks = objective.game, len(objective.goal.sides) * self._masks_per_step
        fills = [one.game for one in objective.checks if one.game.view is None]
        return masks * sum(one.n_step_draws for one in (game, *fills)) * game.rows_per_draw

    def _affordable(self, objective: Objective, steps: int) -> int:
        """Shorten a descent so that it ends, and is settled, within ``max_evaluations``."""
        left, rows = objective.rows_left(), self._rows(objective)
        rows *= 1 + (rows > objective.game.rows_per_pass)  # whose chunks are computed twice
        settling = min(_SETS_TO_SETTLE * objective.rows_per_set, _SHARE_TO_SETTLE * left)
        return max(1, int(min(steps, (left - settling) / rows)))

    def _solve(self, objective: Objective, path: FastPath, advance: Advance) -> Solution:
        start = None if objective.start is None else cut_ranking(objective, objective.start)
        found, poor = self._try(objective, start, "solver", path, advance)
        if start is not None:
            return best_of(objective, found, start)
        if poor.any():
            second, _ = self._try(objective[poor], None, "second try", path, silently)
            found[poor] = best_of(objective[poor], found[poor], second)
        return found

    def _try(
        self,
        objective: Objective,
        start: Solution | None,
        stream: str,
        path: FastPath,
        advance: Advance,
    ) -> tuple[Solution, Tensor]:
        """Return the settled sets of one descent, and which of them fell short."""
        game = objective.game
        # A graph would freeze a user's sampler, cannot hold recomputed chunks, and skips a cap.
        conditional = any(one.conditional and not one.replayable for one in game.references)
        graph = self.tuned and self._rows(objective) <= game.rows_per_pass and not conditional
        graph &= objective.leaders is None
        relaxation = self._relax(objective, start, stream, path)
        felt = descend(relaxation, path, graph, lambda: advance(len(objective) / relaxation.steps))
        found = without(objective, relaxation.finish(path), ~felt)
        return found, relaxation.fell_short(found.size)


def _is_checked(objective: Objective) -> Tensor:
    """``(E,)``: where any check is fair."""
    examples = objective.goal.examples
    return torch.stack([examples < 0, *(one.fair[examples] for one in objective.checks)]).any(0)


def _require_gradients(probed: list[Gradients]) -> None:
    for gradients in probed:
        if gradients.path is None:
            raise ValueError(
                f"solver='gumbel' needs gradients from the output to the inputs, and there are "
                f"none ({gradients.obstacle}). Use solver='beam', or pass layer= for token ids."
            )


@dataclass(frozen=True, kw_only=True)
class Gumbel(_GradientSolver):
    """Gradient descent on a soft mask whose area is held to a budget.

    A robust set is fitted as a few compact regions, to the reference and the checks at once.

    Args:
        steps: Each is a forward and backward pass per side, and for a robust set one more for
            each other fill. Default: 70, or 21 for a robust set.
        learning_rate: Scales Adam's rates.
        tuned: Search in bfloat16, channels last and as a CUDA graph, each where the model
            and hardware allow. Reported gaps never use these.

    Raises:
        ValueError: ``steps`` or ``learning_rate`` is not positive.

    Example:
        >>> SufficientMask(model).explain(x, target=3, solver=Gumbel(steps=300))
    """

    name = "gumbel"
    steps: int | None = None
    learning_rate: float = 0.35

    def _relax(
        self, objective: Objective, start: Solution | None, stream: str, path: FastPath
    ) -> Relaxation:
        if not (objective.checks or objective.compact):
            steps = self._affordable(objective, self.steps or AREA.steps)
            return AreaMask(objective, steps, self.learning_rate, start, stream)
        steps = self._affordable(objective, self.steps or REGION.steps)
        begin = 0.0 if start is None else max(0.0, 1 - steps / REGION.steps)
        start = start or first_guess(objective, path)
        return RegionMask(objective, steps, self.learning_rate, start, begin)


@dataclass(frozen=True, kw_only=True)
class PenalizedGumbel(_GradientSolver, Penalties):
    """The recipe of Bharti et al. (equation 7, appendix A.3.1), with its settings as defaults.

    The learned keep probabilities rank the features; ``size`` or the tolerance cuts them.

    Args:
        steps: Adam steps.
        learning_rate: Adam's rate.
        draws: K, the Bernoulli masks that one step averages.
        l1: The weight of the mean keep probability.
        tv: The weight of the mean total variation along ``smooth_dims``.
        temperature: Of the straight-through Gumbel-Softmax.
        tuned: As for :class:`Gumbel`.
    """

    name = "penalized_gumbel"
    steps: int = 1000
    learning_rate: float = 0.01

    def __post_init__(self) -> None:
        _GradientSolver.__post_init__(self)
        Penalties.__post_init__(self)

    @property
    def _masks_per_step(self) -> int:
        return self.draws

    def _relax(
        self, objective: Objective, start: Solution | None, stream: str, path: FastPath
    ) -> Relaxation:
        steps = self._affordable(objective, self.steps)
        return PenalizedMask(objective, steps, self.learning_rate, self, start)

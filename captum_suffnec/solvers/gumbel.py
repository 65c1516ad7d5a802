"""The gradient solvers: relax the set, descend, then settle it by hard passes."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from captum_suffnec.core.arguments import check_count
from captum_suffnec.core.fast_path import FastPath
from captum_suffnec.core.game import Game
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.ranking import rank_features
from captum_suffnec.solvers.area import AreaMask
from captum_suffnec.solvers.base import Advance, Solution, Solver
from captum_suffnec.solvers.descent import Relaxation, Task, descend
from captum_suffnec.solvers.gradients import probe_gradients
from captum_suffnec.solvers.penalized import PenalizedMask
from captum_suffnec.solvers.prefixes import best_prefix, smallest_prefix


@dataclass(frozen=True, kw_only=True)
class _GradientSolver(Solver):
    steps: int
    learning_rate: float
    tuned: bool = True

    def __post_init__(self) -> None:
        check_count(self.steps, "steps")
        _check_weight(self.learning_rate, "learning_rate", may_be_zero=False)

    @property
    def _masks_per_step(self) -> int:
        return 1

    @abstractmethod
    def _relax(self, task: Task) -> Relaxation: ...

    def solve(
        self, game: Game, objectives: Sequence[Objective], examples: Tensor, advance: Advance
    ) -> list[Solution]:
        gradients = probe_gradients(game.plain, examples[:1], self.tuned)
        if gradients.path is None:
            raise ValueError(
                f"solver='gumbel' needs gradients from the output to the inputs, and there are "
                f"none ({gradients.obstacle}). Use solver='beam', or pass layer= for token ids."
            )
        tick = self.steps * len(objectives)
        solutions = []
        for objective in objectives:
            solutions.append(Solution.blank(len(examples), game))
            masks = len(objective.sides) * self._masks_per_step
            rows = masks * min(game.draws_per_step, game.n_draws) * game.rows_per_draw
            # Even chunks that each finish before the next begins, so memory ignores the batch.
            n_chunks = math.ceil(len(examples) / max(1, game.rows_per_pass // rows))
            step = math.ceil(len(examples) / n_chunks)
            for start in range(0, len(examples), step):
                task = Task(game, objective, examples[start : start + step])
                part = self._solve(task, gradients.path, rows, advance, len(task.examples) / tick)
                solutions[-1].put(slice(start, start + step), part)
        return solutions

    def _solve(
        self, task: Task, path: FastPath, rows: int, advance: Advance, work: float
    ) -> Solution:
        game, objective, examples = task.game, task.objective, task.examples
        # A graph would freeze a user's sampler, and cannot hold recomputed chunks.
        conditional = any(reference.conditional for reference in game.references)
        graph = self.tuned and rows <= game.rows_per_pass and not conditional
        relaxation = self._relax(task)
        descend(relaxation, path, graph, lambda: advance(work))
        drafts = [
            Solution(rank_features(scores, relaxation.allowed, game.generator("ties")), size)
            for scores, size in relaxation.result()
        ]
        settle = best_prefix if objective.tolerance is None else smallest_prefix
        return settle(game, objective, drafts, examples)


@dataclass(frozen=True, kw_only=True)
class Gumbel(_GradientSolver):
    """Gradient descent on a Gumbel-Softmax mask whose area is held to a budget.

    Args:
        steps: Forward and backward passes per side.
        learning_rate: Adam's first rate on the coarsest grid.
        tuned: Search in bfloat16, channels last and as a CUDA graph, each where the model
            and hardware allow. Reported gaps never use these.

    Example:
        >>> SufficientMask(model).explain(x, target=3, solver=Gumbel(steps=300))
    """

    name = "gumbel"
    steps: int = 85
    learning_rate: float = 0.35

    def _relax(self, task: Task) -> Relaxation:
        return AreaMask(task, self.steps, self.learning_rate)


@dataclass(frozen=True, kw_only=True)
class PenalizedGumbel(_GradientSolver):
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
    draws: int = 10
    l1: float = 3.0
    tv: float = 20.0
    temperature: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.draws, "draws")
        _check_weight(self.l1, "l1")
        _check_weight(self.tv, "tv")
        _check_weight(self.temperature, "temperature", may_be_zero=False)

    @property
    def _masks_per_step(self) -> int:
        return self.draws

    def _relax(self, task: Task) -> Relaxation:
        return PenalizedMask(task, self)


def _check_weight(value: float, name: str, may_be_zero: bool = True) -> None:
    if not (0 < value < math.inf or (may_be_zero and value == 0)):
        least = "0 or more" if may_be_zero else "above 0"
        raise ValueError(f"{name} must be a finite number, {least}, got {value!r}.")

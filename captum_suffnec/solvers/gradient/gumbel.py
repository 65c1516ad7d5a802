"""The gradient solvers: relax the set, descend, then settle it by hard passes."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.ranking import rank_features
from captum_suffnec.solvers.base import Advance, Solution, Solver
from captum_suffnec.solvers.gradient.area import AreaMask
from captum_suffnec.solvers.gradient.descent import Relaxation, descend
from captum_suffnec.solvers.gradient.penalized import PenalizedMask, Penalties
from captum_suffnec.solvers.gradient.probe import probe_gradients
from captum_suffnec.solvers.gradient.relaxed import Task
from captum_suffnec.solvers.prefixes import best_prefix, smallest_prefix
from captum_suffnec.solvers.starts import better_of, cut_ranking
from captum_suffnec.validation import check_count, check_weight

_FEATURES_IN_CACHE = 2**19  # a step's own arithmetic slows down once its masks outgrow a CPU's


@dataclass(frozen=True, kw_only=True)
class _GradientSolver(Solver):
    steps: int
    learning_rate: float
    tuned: bool = True

    def __post_init__(self) -> None:
        check_count(self.steps, "steps")
        check_weight(self.learning_rate, "learning_rate", may_be_zero=False)

    @property
    def _masks_per_step(self) -> int:
        return 1

    @abstractmethod
    def _relax(self, task: Task, start: Solution | None) -> Relaxation: ...

    def solve(
        self, game: Game, objectives: Sequence[Objective], examples: Tensor, advance: Advance
    ) -> list[Solution]:
        gradients = probe_gradients(game.plain, examples[:1], self.tuned)
        if gradients.path is None:
            raise ValueError(
                f"solver='gumbel' needs gradients from the output to the inputs, and there are "
                f"none ({gradients.obstacle}). Use solver='beam', or pass layer= for token ids."
            )
        work = 1 / (self.steps * len(objectives))
        return [
            self._in_groups(Task(game, one, examples), gradients.path, lambda n: advance(n * work))
            for one in objectives
        ]

    def _in_groups(self, task: Task, path: FastPath, advance: Advance) -> Solution:
        """Even groups that each finish before the next begins, so memory ignores the batch."""
        game, solution, done = task.game, Solution.blank(len(task.examples), task.game), 0

        def next_group() -> Solution:
            left, together = task.examples[done:], game.rows_per_pass // self._rows(task)
            if left.device.type == "cpu":
                together = min(together, _FEATURES_IN_CACHE // game.features.count)
            n_groups = math.ceil(len(left) / max(1, together))
            return self._solve(replace(task, examples=left.chunk(n_groups)[0]), path, advance)

        while done < len(task.examples):
            part = game.model.within_memory(next_group)
            solution.put(slice(done, done + len(part.size)), part)
            done += len(part.size)
        return solution

    def _rows(self, task: Task) -> int:
        """The rows of one example in one step."""
        game, masks = task.game, len(task.objective.sides) * self._masks_per_step
        return masks * game.n_step_draws * game.rows_per_draw

    def _solve(self, task: Task, path: FastPath, advance: Advance) -> Solution:
        game, objective, examples = task.game, task.objective, task.examples
        start = None
        if objective.start is not None:
            start = cut_ranking(game, objective, objective.start[examples], examples)
        found, poor = self._try(task, start, path, advance)
        if start is not None:
            return better_of(game, objective, found, start, examples)
        if poor.any():
            retry = Task(game, objective, examples[poor], "second try")
            second, _ = self._try(retry, None, path, lambda _work: None)
            found.put(poor, better_of(game, objective, found.at(poor), second, retry.examples))
        return found

    def _try(
        self, task: Task, start: Solution | None, path: FastPath, advance: Advance
    ) -> tuple[Solution, Tensor]:
        """Return the settled sets of one descent, and which of them fell short."""
        game, objective, examples = task.game, task.objective, task.examples
        # A graph would freeze a user's sampler, and cannot hold recomputed chunks.
        conditional = any(reference.conditional for reference in game.references)
        graph = self.tuned and self._rows(task) <= game.rows_per_pass and not conditional
        relaxation = self._relax(task, start)
        descend(relaxation, path, graph, lambda: advance(len(examples)))
        drafts = [
            Solution(rank_features(scores, relaxation.allowed, game.generator("ties")), size)
            for scores, size in relaxation.result()
        ]
        settle = best_prefix if objective.tolerance is None else smallest_prefix
        found = settle(game, objective, drafts, examples)
        return found, relaxation.fell_short(found.size)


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
    steps: int = 70
    learning_rate: float = 0.35

    def _relax(self, task: Task, start: Solution | None) -> Relaxation:
        return AreaMask(task, self.steps, self.learning_rate, start)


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

    def _relax(self, task: Task, start: Solution | None) -> Relaxation:
        return PenalizedMask(task, self.steps, self.learning_rate, self, start)

"""The gradient loop that every relaxed mask runs on."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.model.finite import check_finite
from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.gradient.cuda_graph import repeat_step
from captum_suffnec.solvers.gradient.relaxed import soft_outputs

_NOISE_OFFSETS = 2**14


class Relaxation(ABC):
    """A differentiable stand-in for a set. No method of a step may wait for the device.

    Attributes:
        parameters: ``(E, P)``, updated in place.
        clock: The step's index, as a one-element tensor.
    """

    parameters: Tensor

    def __init__(self, objective: Objective, steps: int) -> None:
        self.objective, self.goal, self.steps = objective, objective.goal, steps
        self.game, self.examples, self.allowed = (
            self.goal.game,
            self.goal.examples,
            objective.allowed,
        )
        self.clock = self.examples.new_zeros(1)

    @abstractmethod
    def sample(self, parameters: Tensor) -> Tensor:
        """Return ``(E, mask draws, features)`` soft sets."""

    def predict(self, sets: Tensor, draws: Tensor, path: FastPath) -> Tensor:
        return soft_outputs(self.goal, sets, draws, path)

    @abstractmethod
    def loss(self, parameters: Tensor, predictions: Tensor) -> Tensor:
        """Return ``(E,)`` losses, given ``(E, all draws, sides, K)`` predictions."""

    @abstractmethod
    def update(self, gradient: Tensor, predictions: Tensor) -> None:
        """Take one step."""

    @abstractmethod
    def finish(self, path: FastPath) -> Solution:
        """Turn the last state into sets, by hard passes."""

    def fell_short(self, size: Tensor) -> Tensor:
        """``(E,)``: where a set of this settled size is so poor that it deserves a second try."""
        return torch.zeros_like(size, dtype=torch.bool)


def descend(
    relaxation: Relaxation, path: FastPath, graph: bool, tick: Callable[[], object]
) -> Tensor:
    """Run all steps, each one batch of examples, draws and sides.

    Returns:
        ``(E, features)`` bool: the features that had a gradient at some step.
    """
    game, examples = relaxation.game, relaxation.examples
    # Steps take turns through the search's draws.
    turn = torch.arange(game.n_step_draws, device=examples.device)
    poison = torch.zeros(len(examples), device=examples.device)
    felt = torch.zeros_like(relaxation.allowed)

    def clean(gradient: Tensor) -> Tensor:
        # Features compete for the area, so one feature's NaN would spread to all.
        gradient = gradient.nan_to_num(0, 0, 0)
        felt.logical_or_(gradient.bool().any(1))
        return gradient

    def step() -> None:
        parameters = relaxation.parameters.detach().requires_grad_()
        draws = (turn + len(turn) * relaxation.clock) % game.n_draws
        sets = relaxation.sample(parameters)
        sets.register_hook(clean)
        predictions = relaxation.predict(sets, draws, path)
        (gradient,) = torch.autograd.grad(
            relaxation.loss(parameters, predictions).sum(), parameters
        )
        with torch.no_grad():
            poison.add_((0 * predictions).flatten(1).sum(1))  # NaN once, NaN for good
            relaxation.update(gradient.nan_to_num(0, 0, 0), predictions)
            relaxation.clock.add_(1)

    with path.searching():
        repeat_step(step, relaxation.steps, examples.device, game.model if graph else None, tick)
    check_finite(poison, examples, "with features partly removed; use solver='beam'")
    return felt


class Adam:
    """Adam with a tensor clock and tensor rates, which a CUDA graph can replay."""

    def __init__(
        self,
        parameters: Tensor,
        betas: tuple[float, float],
        epsilon: float,
        damped: Callable[[Tensor], Tensor] = lambda square: square,
    ) -> None:
        self._damped = damped
        self._parameters, self._betas, self._epsilon = parameters, betas, epsilon
        self._mean, self._square = torch.zeros_like(parameters), torch.zeros_like(parameters)

    def step(self, gradient: Tensor, rate: Tensor | float, clock: Tensor) -> None:
        first, second = ((1 - beta) / (1 - beta ** (clock + 1.0)) for beta in self._betas)
        self._mean.lerp_(gradient, first.to(gradient))
        self._square.lerp_(gradient.square(), second.to(gradient))
        size = self._damped(self._square).sqrt().add_(self._epsilon)
        self._parameters.addcdiv_(self._mean * rate, size, value=-1)


class LogisticNoise:
    """The difference of two Gumbel draws, the same for every example and on every device.

    Each step reads one pool at new offsets, so no generator runs inside a step.
    """

    def __init__(self, shape: tuple[int, int, int], generator: torch.Generator, like: Tensor):
        steps, draws, width = shape
        self._offsets = torch.randint(_NOISE_OFFSETS, (steps, draws, 1), generator=generator)
        self._offsets = self._offsets.to(like.device)
        uniform = torch.rand(_NOISE_OFFSETS + width, generator=generator, dtype=torch.float32)
        self._pool = uniform.logit(1e-4).to(like.device)
        self._places = torch.arange(width, device=like.device)

    def at(self, clock: Tensor) -> Tensor:
        """Return ``(len(clock), draws, width)`` noise."""
        return self._pool[self._offsets[clock] + self._places]

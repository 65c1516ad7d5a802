"""What a batch's labels say about the output to explain."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from captum_suffnec.core.model.readout import ALL
from captum_suffnec.core.problem import open_game
from captum_suffnec.runs.data import Arguments


def are_labels(target: Any) -> bool:
    """Whether a target has the form of one entry per example."""
    return isinstance(target, list | Tensor | np.ndarray)


def has_one_output(forward_func: Callable[..., Any], problem: Arguments) -> bool:
    """Whether the model gives one value per example, so that a label cannot be an index into it.

    ``problem`` holds the inputs and the other arguments of a game.
    """
    activation = problem.get("activation")

    def shaped(output: Tensor) -> Tensor:  # outputs beside the target need not be finite
        return (activation(output) if callable(activation) else output).nan_to_num(0, 0, 0)

    whole: Arguments = problem | {"target": ALL, "activation": shaped}
    with open_game(forward_func, **whole) as game:
        return math.prod(game.readout.shape) == 1


def predicted_classes(forward_func: Callable[..., Any], problem: Arguments) -> Tensor | None:
    """Each example's largest output, or None unless the outputs are ``(batch, classes)``."""
    whole: Arguments = problem | {"target": ALL}
    with open_game(forward_func, **whole) as game:
        return game.prediction.argmax(1) if len(game.readout.shape) == 1 else None

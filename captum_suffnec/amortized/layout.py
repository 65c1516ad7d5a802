"""What a network was trained for, and what it is told about each example."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from captum_suffnec.core.game import Game

_MOST_TARGETS = 4096


class Condition(NamedTuple):
    """What an amortized network is asked, as ``(B,)`` tensors.

    Attributes:
        target: The index of the explained value in the flattened output; 0 throughout if
            ``fit`` was given one target.
        change: f(x) - f_empty there. Below 0, the evidence is against the target.
        size: The wanted share of the features.
    """

    target: Tensor
    change: Tensor
    size: Tensor


@dataclass(frozen=True)
class Layout:
    """The inputs and the output that a network fits. Lists, so that JSON returns them as such.

    Attributes:
        shapes: Of each input, without the batch.
        shared_dims: Of each input.
        smooth_dims: Of each input.
        output: The shape of one example's output.
        columns: The flat indices that a single target covers, or None if any index is served.
    """

    shapes: list[list[int]]
    shared_dims: list[list[int]]
    smooth_dims: list[list[int]]
    output: list[int]
    columns: list[int] | None

    @classmethod
    def of(cls, game: Game, one_target: bool) -> "Layout":
        features, output = game.features, list(game.readout.shape)
        if not one_target and math.prod(output) > _MOST_TARGETS:
            raise ValueError(
                f"One fit serves up to {_MOST_TARGETS:,} targets, and the output has shape "
                f"{tuple(output)}. Pass the target to explain, or reduce it in forward_func."
            )
        return cls(
            [list(x.shape[1:]) for x in game.inputs],
            [list(dims) for dims in features.shared_dims],
            [list(dims) for dims in features.smooth_dims],
            output,
            game.readout.columns(game.everyone[:1])[0].tolist() if one_target else None,
        )

    @property
    def n_targets(self) -> int:
        return math.prod(self.output) if self.columns is None else 1

    def check_shapes(self, shapes: list[torch.Size], name: str) -> None:
        given, fitted = [tuple(one[1:]) for one in shapes], list(map(tuple, self.shapes))
        if given != fitted:
            raise ValueError(
                f"{name} has examples of shape {given}, but the network is for {fitted}. "
                "Resize or pad them to that, or fit another AmortizedMask."
            )

    def check(self, game: Game, name: str) -> None:
        """Refuse a problem that the network was not trained for."""
        self.check_shapes([x.shape for x in game.inputs], name)
        if list(game.readout.shape) != self.output:
            raise ValueError(
                f"forward_func gives outputs of shape {game.readout.shape}, but the network is "
                f"for {tuple(self.output)}. Use the model that it was fitted on, or fit again."
            )
        asked = game.readout.columns(game.everyone).tolist()
        if self.columns is not None and any(row != self.columns for row in asked):
            raise ValueError(
                "target differs from the one that the network was fitted for, which covers the "
                f"flat output indices {self.columns!s:.40}. Pass that one, or fit again with this "
                "target, or with none to serve them all."
            )

    def condition(self, game: Game, examples: Tensor, size: Tensor) -> Condition:
        """Ask for sets of ``(E,)`` features. Of several outputs, the largest stands for all."""
        prediction = game.prediction[examples]
        top = prediction.argmax(1, keepdim=True)
        target = game.readout.columns(examples).gather(1, top).squeeze(1)
        change = (prediction - game.empty[examples]).gather(1, top).squeeze(1)
        share = size.clamp_min(1) / game.features.available[examples].sum(1).clamp_min(1)
        return Condition(target * (self.columns is None), change.float(), share)

"""From a model's output to the prediction that is explained."""

import copy
import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

Activation = str | Callable[[Tensor], Tensor] | None
ALL = "all"  # the target that stands for the whole output


def check_activation(activation: Any) -> None:
    """Refuse anything but None, the two names or a callable."""
    if not (callable(activation) or activation in (None, "softmax", "sigmoid")):
        raise ValueError(
            f"activation must be None, 'softmax', 'sigmoid' or a callable, got {activation!r}."
        )


class Readout:
    """Applies the activation and picks each example's target."""

    def __init__(
        self, activation: Activation, target: Any, batch_size: int, device: torch.device
    ) -> None:
        check_activation(activation)
        self._activation = activation
        self.is_probability = isinstance(activation, str)
        self.is_sigmoid = activation == "sigmoid"
        self._shared, self._each = _format_target(target, batch_size, device)
        self.boundary: float | None = None  # if one output's side of it is the decision
        self.shape: tuple[int, ...] = ()  # of one example's activated output, known after check

    def __call__(self, output: Tensor, examples: Tensor, log_odds: bool = False) -> Tensor:
        """Return ``(rows, ...)``, for rows that cover ``examples`` in equal runs."""
        return self._pick(self._log_odds(output) if log_odds else self.activate(output), examples)

    def columns(self, examples: Tensor) -> Tensor:
        """``(E, K)``: where each example's prediction lies in its flattened output."""
        places = torch.arange(math.prod(self.shape), device=examples.device).view(self.shape)
        return self._pick(places.expand(len(examples), *self.shape), examples).reshape(
            len(examples), -1
        )

    def whole(self) -> "Readout":
        """Return a readout with no target."""
        other = copy.copy(self)
        other._shared, other._each = (), None
        return other

    def with_boundary(self, boundary: float) -> "Readout":
        other = copy.copy(self)
        other.boundary = boundary
        return other

    def on_columns(self, columns: Tensor) -> "Readout":
        """Return a readout of one place in each example's flattened output."""
        other = copy.copy(self)
        if len(self.shape) == 1 == len(columns):  # a view is cheaper than a gather
            other._shared, other._each = (int(columns),), None
        elif self.shape:
            # torch.unravel_index imports SymPy, which takes longer than a small search.
            strides = [math.prod(self.shape[dim + 1 :]) for dim in range(len(self.shape))]
            pairs = zip(strides, self.shape, strict=True)
            other._each = torch.stack([columns // stride % length for stride, length in pairs], 1)
        return other

    def _pick(self, activated: Tensor, examples: Tensor) -> Tensor:
        if self._each is None:
            return activated[(slice(None), *self._shared)]
        columns = self._each[examples].repeat_interleave(len(activated) // len(examples), 0)
        return activated[(torch.arange(len(activated), device=examples.device), *columns.unbind(1))]

    def differs(self, examples: Tensor, others: Tensor) -> Tensor:
        """Whether these examples have other targets than those."""
        if self._each is None:
            return torch.zeros_like(examples, dtype=torch.bool)
        return (self._each[examples] != self._each[others]).any(1)

    def check(self, output: Tensor) -> None:
        """Refuse an activation or a target that does not fit this output, of two rows."""
        if self._activation == "softmax" and (output.dim() != 2 or output.shape[1] < 2):
            raise ValueError(
                "activation='softmax' needs a (batch, classes) output with two or more columns, "
                f"got rows of shape {tuple(output.shape[1:])}. Use 'sigmoid' for one logit, or a "
                "callable."
            )
        activated = self.activate(output)
        if not isinstance(activated, Tensor) or activated.shape[:1] != output.shape[:1]:
            raise ValueError("activation must return a tensor with one row per row of output.")
        if callable(self._activation) and not self._is_rowwise(output, activated):
            raise ValueError(
                "activation for one row depends on the rest of the batch: check its dimension."
            )
        shape = self.shape = tuple(activated.shape[1:])
        targets = [self._shared] if self._each is None else self._each.tolist()
        for target in targets:
            if len(target) > len(shape) or any(
                isinstance(index, int) and not -length <= index < length
                for index, length in zip(target, shape, strict=False)
            ):
                raise ValueError(
                    f"target {tuple(target)} is outside one example's output, of shape {shape}. "
                    "For a model with one output per example, leave target out."
                )

    def _is_rowwise(self, output: Tensor, activated: Tensor) -> bool:
        alone = torch.cat([self.activate(row) for row in output.split(1)])
        return torch.allclose(alone, activated, rtol=1e-3, atol=1e-5, equal_nan=True)

    def activate(self, output: Tensor) -> Tensor:
        if self._activation == "softmax":
            return output.softmax(1)
        if self._activation == "sigmoid":
            return output.sigmoid() + 0 * output  # an infinite logit must not pass as 1
        return self._activation(output) if callable(self._activation) else output

    def _log_odds(self, output: Tensor) -> Tensor:
        """Log-odds keep their gradient where a probability has rounded to 0 or 1."""
        if self._activation == "sigmoid":
            return output
        log_p = output.clamp_min(-1e30).log_softmax(1)
        top = torch.zeros_like(log_p, dtype=torch.bool).scatter_(1, log_p.argmax(1, True), True)
        others = log_p.masked_fill(top, -1e30)
        return log_p - torch.where(top, others.logsumexp(1, True), torch.log1p(-others.exp()))


def _format_target(
    target: Any, batch_size: int, device: torch.device
) -> tuple[tuple[int | slice, ...], Tensor | None]:
    """Return an index that all examples share, or else a ``(B, dims)`` tensor of indices."""
    if target is None or (isinstance(target, str) and target == ALL):
        return (), None
    if isinstance(target, tuple):
        return tuple(index if isinstance(index, slice) else _index(index) for index in target), None
    if isinstance(target, Tensor | np.ndarray):
        target = target.item() if target.reshape(-1).shape[0] == 1 else target.tolist()
    if not isinstance(target, list):
        return (_index(target),), None
    rows = [entry if isinstance(entry, tuple | list) else (entry,) for entry in target]
    if len(rows) != batch_size or len({len(row) for row in rows}) != 1:
        raise ValueError(
            f"target has {len(rows)} entries for a batch of {batch_size}. "
            "Give one target for all examples, or one of the same form for each."
        )
    return (), torch.tensor([[_index(index) for index in row] for row in rows], device=device)


def _index(value: Any) -> int:
    value = value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
    if not isinstance(value, Integral):
        raise TypeError(
            f"target must hold integer indices into the output, or be 'all', got {value!r}."
        )
    return int(value)

"""The map between a flat vector of features and the elements of the inputs."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.arguments import (
    Tensors,
    align,
    follow_repeats,
    per_input,
    rows_of,
    widest_float,
)


@dataclass(frozen=True)
class Grid:
    """A run of features laid out like an input, with shared dimensions of length 1."""

    start: int
    shape: tuple[int, ...]
    smooth_axes: tuple[int, ...] = ()

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)

    def view(self, values: Tensor) -> Tensor:
        """Turn ``(..., features)`` into ``(..., *shape)``."""
        whole = self.stop - self.start == values.shape[-1]  # a slice's gradient is a copy
        own = values if whole else values[..., self.start : self.stop]
        return own.reshape(*values.shape[:-1], *self.shape) if len(self.shape) != 1 else own


class Features:
    """The features of a batch.

    Attributes:
        grids: Consecutive runs that cover all features. Groups, if any, come first.
        smooth: Whether any grid has an axis in space or time.
        is_series: Whether one has, and none has more than one.
        count: The length of a feature vector.
        n_elements: ``(B, count)``; the elements of each feature that are not fixed.
        available: ``(B, count)``; False where an example lacks the feature or it is fixed.
    """

    def __init__(
        self,
        inputs: Tensors,
        groups: tuple[Tensor | None, ...],
        fixed: tuple[Tensor | None, ...],
        dims: list[tuple[tuple[int, ...], tuple[int, ...]]],
        per_token: bool,
    ) -> None:
        self.smooth_dims, self.per_token = [smooth for _, smooth in dims], per_token
        self.shared_dims = [shared for shared, _ in dims]
        self._inputs, self._fixed = inputs, fixed
        indices, n_groups = _number_groups(groups)
        self.grouped = n_groups > 0
        self.grids = [Grid(0, (n_groups,))]
        self._maps: list[Tensor | Grid] = []
        for x, index, (shared, smooth) in zip(inputs, indices, dims, strict=True):
            if index is None:
                shape = tuple(1 if dim in shared else x.shape[dim] for dim in range(1, x.dim()))
                axes = tuple(dim - 1 for dim in smooth if x.shape[dim] > 1)
                self.grids.append(Grid(self.grids[-1].stop, shape, axes))
            self._maps.append(self.grids[-1] if index is None else index)
        self.count = self.grids[-1].stop
        self.grids = [grid for grid in self.grids if grid.stop > grid.start]
        self.smooth = any(grid.smooth_axes for grid in self.grids)
        self.is_series = {len(grid.smooth_axes) for grid in self.grids} - {0} == {1}
        self.n_elements = self._count_elements()
        self.available = self.n_elements > 0
        if self.count == 0:
            raise ValueError("inputs has no elements, so there are no features to choose from.")

    def _count_elements(self) -> Tensor:
        first = self._inputs[0]
        if len(self._inputs) > 1 or self.grouped or self._fixed[0] is not None:
            return self._total(tuple(x.new_ones((), dtype=torch.bool) for x in self._inputs))
        each = math.prod(first.shape[1:]) / max(1, self.count)
        return first.new_full((len(first), self.count), each, dtype=widest_float(first.device))

    def elementwise(self) -> "Features":
        """Return features that are single elements."""
        dims: list[Any] = [((), smooth) for smooth in self.smooth_dims]
        return Features(self._inputs, (None,) * len(dims), self._fixed, dims, self.per_token)

    def expand(self, values: Tensor, examples: Tensor) -> Tensors:
        """Spread ``(E or 1, M, count)`` to tensors that broadcast to ``(E, M, *shape)``."""
        return tuple(
            where.view(values)
            if isinstance(where, Grid)
            else _look_up(values[..., : self.grids[0].stop], rows_of(where, examples))
            for where in self._maps
        )

    def to_inputs(self, values: Tensor) -> Tensors:
        """Turn ``(B, count)`` into tensors shaped like the inputs, zero where fixed."""
        everyone = torch.arange(len(values), device=values.device)
        spread = self.expand(values.unsqueeze(1), everyone)
        return tuple(
            _zero_fixed(part.squeeze(1).expand(x.shape), fixed).contiguous()
            for part, x, fixed in zip(spread, self._inputs, self._fixed, strict=True)
        )

    def mean(self, scores: Tensors, examples: Tensor | None = None) -> Tensor:
        """Average the element scores of all examples, or of these, to ``(E, count)``."""
        return self._total(scores, examples) / rows_of(self.n_elements, examples).clamp_min(1)

    def _total(self, scores: Tensors, examples: Tensor | None = None) -> Tensor:
        # In double precision, equal scores stay equal whatever their groups' sizes.
        first = self._inputs[0]
        dtype = widest_float(first.device)
        total = first.new_zeros(
            len(first if examples is None else examples), self.count, dtype=dtype
        )
        for score, x, fixed, where in zip(
            scores, self._inputs, self._fixed, self._maps, strict=True
        ):
            if x.numel() == 0:
                continue
            own = None if fixed is None else rows_of(fixed, examples)
            shape = where.shape if isinstance(where, Grid) else where.shape[1:]
            pooled = _pool(_zero_fixed(score, own).to(dtype), x.shape, shape)
            if isinstance(where, Grid):
                total[:, where.start : where.stop] = pooled
            else:
                index = rows_of(where.reshape(len(where), -1), examples).expand(len(total), -1)
                total.scatter_add_(1, index, pooled.expand(len(total), -1))
        return total


def _pool(values: Tensor, full: torch.Size, shape: tuple[int, ...]) -> Tensor:
    """Sum ``values``, as if broadcast to ``full``, down to ``(B or 1, prod(shape))``."""
    rows = len(values) if values.dim() else 1
    return values.expand(rows, *full[1:]).sum_to_size(rows, *shape).reshape(rows, -1)


def _zero_fixed(values: Tensor, fixed: Tensor | None) -> Tensor:
    return values if fixed is None else torch.where(fixed, values.new_zeros(()), values)


def _look_up(values: Tensor, index: Tensor) -> Tensor:
    rows, sets = max(len(values), len(index)), values.shape[1]
    flat = index.reshape(len(index), 1, -1).expand(rows, sets, -1)
    # CUDA sums this gradient in any order; in double precision the order does not show.
    source = values.double() if values.is_cuda and values.requires_grad else values
    picked = source.expand(rows, -1, -1).gather(2, flat).to(values.dtype)
    return picked.view(rows, sets, *index.shape[1:])


def _number_groups(groups: tuple[Tensor | None, ...]) -> tuple[list[Tensor | None], int]:
    """Renumber each example's ids from 0, so that they do not depend on its batch."""
    given = [ids for ids in groups if ids is not None]
    if not any(ids.numel() for ids in given):
        return [None] * len(groups), 0
    rows = max(len(ids) for ids in given)
    flat = [ids.reshape(len(ids), math.prod(ids.shape[1:])).expand(rows, -1) for ids in given]
    ordered, order = torch.cat(flat, 1).sort(1)
    dense = (ordered.diff(dim=1, prepend=ordered[:, :1]) != 0).cumsum(1)
    numbered = torch.empty_like(dense).scatter_(1, order, dense)
    parts = iter(numbered.split([part.shape[1] for part in flat], 1))
    indices = [None if ids is None else next(parts).reshape(rows, *ids.shape[1:]) for ids in groups]
    return indices, int(dense.max()) + 1


def format_whole_numbers(
    value: Any, inputs: Tensors, name: str, per_token: bool
) -> tuple[Tensor | None, ...]:
    """Align ``feature_mask`` (to int64) or ``fixed`` (to bool) with each input."""
    dtype, kind = (torch.bool, "True and False") if name == "fixed" else (torch.long, "integer ids")

    def convert(entry: Any, x: Tensor) -> Tensor:
        tensor = align(follow_repeats(entry, x, per_token), x, name, per_token)
        if not (tensor.to(dtype) == tensor).all():
            raise ValueError(f"{name} must hold only {kind}, got other {tensor.dtype} values.")
        return tensor.to(dtype)

    entries = zip(per_input(value, len(inputs), name), inputs, strict=True)
    return tuple(None if entry is None else convert(entry, x) for entry, x in entries)

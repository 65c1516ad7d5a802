"""Building the rows that the model sees: kept features, and a fill for the rest."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.arguments import Tensors, align, cast_like, moved, per_input, rows_of
from captum_suffnec.references import FixedReference, Interpolate, SampledReference

Fill = Tensor | SampledReference
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_FEW_VALUES = 2**11


@dataclass(frozen=True)
class Removal:
    """How one input loses features."""

    inputs: Tensor
    fill: Fill
    fixed: Tensor | None

    def apply(self, keep: Tensor, examples: Tensor, draws: Tensor | None) -> Tensor:
        """Turn a hard or soft ``(E or 1, M, ...)`` mask into ``(E, M, draws or 1, ...)`` rows."""
        if self.fixed is not None:
            keep = torch.where(rows_of(self.fixed, examples).unsqueeze(1), True, keep)
        x = self.kept_values(examples, draws)
        fill = self._values(x if x.shape[1] == 1 else x[:, :1], keep, examples, draws)
        x, keep = x.unsqueeze(1), keep.unsqueeze(2)
        if keep.dtype == torch.bool or not x.is_floating_point():
            return select(_hardened(keep), x, fill)
        if self.finite:
            return _blend(x, fill, keep)
        # There is nothing between a number and NaN, so such elements switch instead.
        blended = _blend(x.nan_to_num(0, 0, 0), fill.nan_to_num(0, 0, 0), keep)
        return torch.where(x.isfinite() & fill.isfinite(), blended, select(keep > 0.5, x, fill))

    def with_inputs(self, inputs: Tensor) -> "Removal":
        """Keep features of other inputs. Fixed ones stay, as the extra arguments describe them."""
        inputs = inputs.to(self.inputs)
        own = inputs if self.fixed is None else self.inputs.where(self.fixed, inputs)
        return replace(self, inputs=own)

    @property
    def population(self) -> int | None:
        """The number of equally likely draws, if finite."""
        return 1 if isinstance(self.fill, Tensor) else self.fill.population

    @property
    def changes(self) -> Tensor:
        """Bool, broadcast to the inputs: the elements that removal may change."""
        if isinstance(self.fill, Tensor):
            return self.inputs != self.fill
        return self.inputs.new_ones((), dtype=torch.bool)

    @property
    def empties_alike(self) -> bool:
        """Whether all examples become the same rows once every feature is removed."""
        shared = len(self.fill) == 1 if isinstance(self.fill, Tensor) else not self.fill.conditional
        return shared and self.fixed is None

    def fixed_fill(self, examples: Tensor) -> Tensor:
        """``(E or 1, ...)``: the baseline, where the fill is one."""
        assert isinstance(self.fill, Tensor)
        return rows_of(self.fill, examples)

    def kept_values(self, examples: Tensor, draws: Tensor | None) -> Tensor:
        """``(E, draws or 1, ...)``: what a kept feature holds."""
        return _entries(self._kept_rows, examples)

    def emptied(self, examples: Tensor, generator: torch.Generator) -> Tensor:
        """Return the examples with every feature removed, by one draw if the fill is sampled."""
        nothing = examples.new_zeros((1,) * (self.inputs.dim() + 1), dtype=torch.bool)
        return self.apply(nothing, examples, self.draw(1, generator))[:, 0, 0]

    @cached_property
    def finite(self) -> bool:
        fill = self.inputs if isinstance(self.fill, Interpolate) else self.fill
        return isinstance(fill, Tensor) and bool(self.inputs.sum().add(fill.sum()).isfinite())

    @cached_property
    def _kept_rows(self) -> Tensor:
        return self.inputs.unsqueeze(1)

    @cached_property
    def _fill_rows(self) -> Tensor:
        assert isinstance(self.fill, Tensor)
        return self.fill[:, None, None]

    def _values(self, x: Tensor, keep: Tensor, examples: Tensor, draws: Tensor | None) -> Tensor:
        if isinstance(self.fill, Tensor):
            return rows_of(self._fill_rows, examples)
        assert draws is not None
        if not self.fill.conditional:
            return draws[None, None]
        shape = (len(x), keep.shape[1], *x.shape[2:])
        rows = self.fill.fill(
            x.expand(shape).flatten(0, 1), _hardened(keep).expand(shape).flatten(0, 1), draws
        )
        wanted = (len(draws), *shape[2:])
        if rows.shape[1:] != wanted or len(rows) not in (1, shape[0] * shape[1]):
            raise ValueError(
                f"reference.fill returned shape {tuple(rows.shape)}; "
                f"it must return (rows, draws, ...) = {(shape[0] * shape[1], *wanted)}."
            )
        rows = cast_like(rows, x, "reference")
        return rows.unsqueeze(0) if len(rows) == 1 else rows.unflatten(0, shape[:2])

    def draw(self, n_samples: int, generator: torch.Generator) -> Tensor | None:
        """Return the reference's draws on the inputs' device, or None for a baseline."""
        if isinstance(self.fill, Tensor):
            return None
        draws = self.fill.draw(min(n_samples, self.fill.population or n_samples), generator)
        # Beside a reference that needs more draws, a small population goes round again.
        draws = draws.detach()[torch.arange(n_samples) % len(draws)]
        if self.fill.conditional:
            return moved(draws, self.inputs.device)
        if draws.shape[1:] != self.inputs.shape[1:]:
            raise ValueError(
                f"reference has rows of shape {tuple(draws.shape[1:])}, but one input has shape "
                f"{tuple(self.inputs.shape[1:])}. Give it rows like the inputs."
            )
        return cast_like(draws, self.inputs, "reference").to(self.inputs.device)


def select(keep: Tensor, x: Tensor, fill: Tensor) -> Tensor:
    """``torch.where`` on the values' bits: as exact, and faster on a CPU but for a few."""
    if math.prod(map(max, keep.shape, x.shape, fill.shape)) < _FEW_VALUES:
        return torch.where(keep, x, fill)
    bits = _INTEGERS[x.element_size()]
    return (keep * (x.view(bits) ^ fill.view(bits))).bitwise_xor_(fill.view(bits)).view(x.dtype)


def _entries(values: Tensor, examples: Tensor) -> Tensor:
    return values if values.shape[0] == 1 == examples.numel() else values[examples]


def _hardened(keep: Tensor) -> Tensor:
    return keep if keep.dtype == torch.bool else keep > 0.5


def _blend(x: Tensor, fill: Tensor, keep: Tensor) -> Tensor:
    if x.dtype == keep.dtype:
        return torch.lerp(fill, x, keep)
    precise = torch.promote_types(x.dtype, keep.dtype)
    return torch.lerp(fill.to(precise), x.to(precise), keep.to(precise)).to(x.dtype)


def format_fills(
    baselines: Any, reference: Any, inputs: Tensors, smooth_dims: list[tuple[int, ...]]
) -> list[Fill]:
    """Return each input's baseline tensor or sampled reference."""
    if isinstance(baselines, Real):
        baselines = (baselines,) * len(inputs)
    entries = zip(
        per_input(baselines, len(inputs), "baselines"),
        per_input(reference, len(inputs), "reference"),
        inputs,
        smooth_dims,
        strict=True,
    )
    return [_format_fill(*entry) for entry in entries]


def _format_fill(baseline: Any, reference: Any, x: Tensor, smooth_dims: tuple[int, ...]) -> Fill:
    if reference is None:
        return _format_baseline(0 if baseline is None else baseline, x, "baselines")
    if baseline is not None:
        raise ValueError("Pass baselines or reference for an input, not both.")
    if isinstance(reference, FixedReference):
        return _format_baseline(reference.baseline(x, smooth_dims), x, "reference")
    if not isinstance(reference, SampledReference):
        raise TypeError(
            f"reference must be an object from captum_suffnec.references, got {reference!r:.60}. "
            "Use references.Blur() or references.Marginal(rows), or pass a tensor as baselines."
        )
    return reference.along(smooth_dims)


def _format_baseline(baseline: Any, x: Tensor, name: str) -> Tensor:
    if not isinstance(baseline, Tensor | Real) and not hasattr(baseline, "dtype"):
        raise TypeError(
            f"{name} must be a number, a tensor or a tuple of them, got {type(baseline).__name__}. "
            "Pass an object from captum_suffnec.references as reference."
        )
    if isinstance(baseline, int) and baseline == 0:
        return x.new_zeros((1,) * x.dim())
    tensor = baseline if isinstance(baseline, Tensor) else torch.tensor(np.array(baseline))
    return align(cast_like(tensor, x, name), x, name)

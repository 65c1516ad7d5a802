"""Removal by draws from a Gaussian, conditional on the kept values."""

from typing import Any

import torch
from torch import Tensor

from captum_suffnec.references.base import SampledReference
from captum_suffnec.references.rows import column_names, places_of, read_numbers, read_rows

# Added to unit variances, so that singular systems give the pseudo-inverse's answer.
_RIDGE = 1e-10
_MATRIX_ELEMENTS = 2**23


class Gaussian(SampledReference):
    """Draw the removed features from their exact conditional, given the kept ones.

    Draws come in mirrored pairs, so a linear model's expectation has no sampling error.

    Args:
        mean: Shaped like one input, with ``d`` elements.
        covariance: ``(d, d)``, positive semi-definite. It may be singular.

    Raises:
        ValueError: The moments are not finite, or ``covariance`` is not such a matrix.

    Example:
        >>> NecessaryMask(model).explain(x, reference=Gaussian.fit(training_rows))
    """

    antithetic = True

    def __init__(self, mean: Any, covariance: Any) -> None:
        self.feature_names = column_names(covariance)
        if self.feature_names and column_names(mean):
            mean = mean.iloc[places_of(self.feature_names, column_names(mean), "mean")]
        self.mean = read_numbers(mean, "mean").cpu().double()
        self.covariance = read_numbers(covariance, "covariance").cpu().double()
        _check_moments(self.mean, self.covariance)
        # Work in standard units: columns of a table differ by many orders of magnitude.
        self._spread = self.covariance.diagonal().abs().sqrt()
        self._unit = self._spread.where(self._spread > 0, 1.0)
        self._root = _square_root(self.covariance / self._unit.outer(self._unit))
        self._correlation = self._root @ self._root.T

    @classmethod
    def fit(cls, rows: Any) -> "Gaussian":
        """Estimate the mean and covariance from examples.

        Args:
            rows: A tensor, array or DataFrame of two or more, each shaped like one input.

        Returns:
            The reference with these moments.

        Raises:
            ValueError: There are fewer than two rows, or a value is NaN or infinite.
        """
        table = read_rows(rows, at_least=2).cpu().double()
        if not table.isfinite().all():
            raise ValueError("rows has NaN or infinite values: drop or impute them first.")
        columns = table.reshape(len(table), -1).T
        fitted = cls(table.mean(0), torch.atleast_2d(columns.cov()))
        fitted.feature_names = column_names(rows)
        return fitted

    def on_columns(self, places: list[int]) -> "Gaussian":
        """Return the distribution of some of a table's columns.

        Args:
            places: The columns' indices, in the wanted order.

        Returns:
            A new reference.
        """
        return Gaussian(self.mean[places], self.covariance[places][:, places])

    def draw(self, n_samples: int, generator: torch.Generator) -> Tensor:
        shape = ((n_samples + 1) // 2, len(self._root))
        noise = torch.randn(shape, generator=generator, dtype=torch.float64) @ self._root.T
        pairs = torch.stack([noise, -noise], 1).flatten(0, 1)[:n_samples]
        return self.mean + (pairs * self._spread).view(n_samples, *self.mean.shape)

    def fill(self, inputs: Tensor, keep: Tensor, draws: Tensor) -> Tensor:
        if inputs.shape[1:] != self.mean.shape:
            raise ValueError(
                f"reference has a mean of shape {tuple(self.mean.shape)}, but one input has "
                f"shape {tuple(inputs.shape[1:])}. Build it from rows like the inputs."
            )
        place = inputs.device if inputs.is_cuda else "cpu"  # the solve needs double precision
        rows = inputs.reshape(len(inputs), -1).to(place)
        free = draws.reshape(len(draws), -1).to(place).double()
        # A missing value says nothing about the other features.
        known = keep.reshape(rows.shape).to(place) & rows.isfinite()
        step = max(1, _MATRIX_ELEMENTS // self._correlation.numel())
        parts = zip(rows.split(step), known.split(step), strict=True)
        filled = torch.cat([self._condition(part, given, free) for part, given in parts])
        return filled.view(len(inputs), *draws.shape).to(draws.dtype).to(draws.device)

    def _condition(self, rows: Tensor, known: Tensor, draws: Tensor) -> Tensor:
        """Move each free draw by the regression on its error at the known features."""
        correlation, unit = self._correlation.to(rows.device), self._unit.to(rows.device)
        # Unknown features get identity rows, so sets of any size share one batched solve.
        system = correlation * (known.unsqueeze(1) & known.unsqueeze(2))
        system.diagonal(dim1=1, dim2=2).add_(~known).add_(_RIDGE)
        factor = torch.linalg.cholesky(system)
        error = torch.where(known.unsqueeze(1), (rows.unsqueeze(1) - draws) / unit, 0.0)
        weights = torch.cholesky_solve(error.mT, factor).mT
        return draws + weights @ (correlation * unit)


def _check_moments(mean: Tensor, covariance: Tensor) -> None:
    side = mean.numel()
    if covariance.shape != (side, side):
        raise ValueError(
            f"covariance must have shape ({side}, {side}) to match mean, "
            f"got {tuple(covariance.shape)}."
        )
    if not (mean.isfinite().all() and covariance.isfinite().all()):
        raise ValueError("mean and covariance must be finite: drop or impute missing values.")


def _square_root(correlation: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(correlation)
    slack = 1e-5 * max(1.0, float(values[-1]))  # room for a covariance rounded to float32
    if values[0] < -slack or not torch.allclose(correlation, correlation.T, atol=1e-5):
        raise ValueError(
            "covariance must be symmetric and positive semi-definite. "
            "Gaussian.fit(rows) estimates one that is."
        )
    return vectors * values.clamp_min(0).sqrt()

"""Means of skewed values, with intervals that hold for few examples."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

_RESAMPLES, _STUDENT_DRAWS = 1000, 200_000
_BLOCK = 2**20  # values that are resampled at once
_LEAST_SPREAD = 0.1  # of a resample, as a share of the sample's: one of equal values has none


class Estimate(NamedTuple):
    """A mean over ``n`` examples, and its 95% interval."""

    mean: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        if not self.n:
            return "-"
        # The same digits for all three, and enough to tell the ends apart.
        width = self.high - self.low
        finer = math.log10(abs(self.mean) / width) if width > 0 and self.mean else 0
        form = f".{min(max(3, math.ceil(finer) + 2), 8)}g"
        return f"{self.mean:{form}} [{self.low:{form}}, {self.high:{form}}]"


def estimate_mean(values: np.ndarray, least: float = -math.inf) -> Estimate:
    """A studentised bootstrap interval, widened to Student's where that reaches further.

    NaN values are left out. ``least`` bounds the values from below.
    """
    known, generator = values[~np.isnan(values)], np.random.default_rng(0)
    n = len(known)
    if n < 2:
        return Estimate(float(known[0]) if n else math.nan, math.nan, math.nan, n)
    mean, spread = float(known.mean()), float(known.std(ddof=1))
    if spread == 0:
        return Estimate(mean, mean, mean, n)
    blocks = np.array_split(range(_RESAMPLES), min(_RESAMPLES, 1 + _RESAMPLES * n // _BLOCK))
    resamples = (generator.choice(known, (len(block), n)) for block in blocks)
    floor = _LEAST_SPREAD * spread
    pivots = np.concatenate([(r.mean(1) - mean) / r.std(1, ddof=1).clip(floor) for r in resamples])
    below, above = np.quantile(pivots, [0.025, 0.975]).tolist()
    student = _student_quantile(n - 1) / math.sqrt(n)
    low = max(mean - max(above, student) * spread, min(least, mean))
    return Estimate(mean, low, mean + max(-below, student) * spread, n)


@cache
def _student_quantile(degrees: int) -> float:
    draws = np.random.default_rng(0).standard_t(degrees, _STUDENT_DRAWS)
    return float(np.quantile(abs(draws), 0.95))

"""Many attribution methods on much data: one call, one table."""

from captum_suffnec.metrics.comparison.result import Comparison
from captum_suffnec.metrics.comparison.run import compare

__all__ = ["Comparison", "compare"]

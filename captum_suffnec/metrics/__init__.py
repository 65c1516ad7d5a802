"""Scoring any attribution by the tests that the masks must pass."""

from captum_suffnec.metrics.audits import Audit, audit
from captum_suffnec.metrics.comparison import Comparison, compare
from captum_suffnec.metrics.curves import (
    GapCurves,
    PredictionCurve,
    deletion_curve,
    insertion_curve,
    size_curves,
    smallest_size,
    threshold_curves,
)
from captum_suffnec.metrics.gaps import necessity_gap, sufficiency_gap, unified_gap
from captum_suffnec.metrics.shapley import TwoPlayerShapley, two_player_shapley
from captum_suffnec.metrics.supersets import SupersetCheck, super_necessity, super_sufficiency
from captum_suffnec.metrics.top_set import optimal_agreement, pns

__all__ = [
    "Audit",
    "Comparison",
    "GapCurves",
    "PredictionCurve",
    "SupersetCheck",
    "TwoPlayerShapley",
    "audit",
    "compare",
    "deletion_curve",
    "insertion_curve",
    "necessity_gap",
    "optimal_agreement",
    "pns",
    "size_curves",
    "smallest_size",
    "sufficiency_gap",
    "super_necessity",
    "super_sufficiency",
    "threshold_curves",
    "two_player_shapley",
    "unified_gap",
]

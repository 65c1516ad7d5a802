"""Scoring any attribution by the tests that the masks must pass."""

from captum_suffnec.metrics.gaps import necessity_gap, sufficiency_gap, unified_gap
from captum_suffnec.metrics.shapley import TwoPlayerShapley, two_player_shapley
from captum_suffnec.metrics.supersets import SupersetCheck, super_necessity, super_sufficiency

__all__ = [
    "SupersetCheck",
    "TwoPlayerShapley",
    "necessity_gap",
    "sufficiency_gap",
    "super_necessity",
    "super_sufficiency",
    "two_player_shapley",
    "unified_gap",
]

"""Small, verified sets of sufficient and necessary features, for Captum."""

from captum_suffnec import metrics, references, solvers, text, visualization
from captum_suffnec.attr import NecessaryMask, SufficientMask, UnifiedMask
from captum_suffnec.core.explanation import Explanation

__version__ = "0.1.0"
__all__ = [
    "Explanation",
    "NecessaryMask",
    "SufficientMask",
    "UnifiedMask",
    "metrics",
    "references",
    "solvers",
    "text",
    "visualization",
]

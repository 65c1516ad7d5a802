"""Small, verified sets of sufficient and necessary features, for Captum."""

from captum_suffnec import graph, image, metrics, references, solvers, tabular, text, visualization
from captum_suffnec.amortized.layout import Condition
from captum_suffnec.attr import (
    AmortizedMask,
    FANSAttribution,
    FANSExplanation,
    NecessaryMask,
    SufficientMask,
    UnifiedMask,
)
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.fans.score import FANSScore
from captum_suffnec.frontends.quantus import quantus_explain
from captum_suffnec.surveys.result import Survey
from captum_suffnec.surveys.run import survey

__version__ = "0.1.0"
__all__ = [
    "AmortizedMask",
    "Condition",
    "Explanation",
    "FANSAttribution",
    "FANSExplanation",
    "FANSScore",
    "NecessaryMask",
    "SufficientMask",
    "Survey",
    "UnifiedMask",
    "graph",
    "image",
    "metrics",
    "quantus_explain",
    "references",
    "solvers",
    "survey",
    "tabular",
    "text",
    "visualization",
]

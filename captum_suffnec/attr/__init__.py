"""The Captum attribution classes."""

from captum_suffnec.attr.amortized import AmortizedMask
from captum_suffnec.attr.fans import FANSAttribution, FANSExplanation
from captum_suffnec.attr.masks import NecessaryMask, SufficientMask, UnifiedMask

__all__ = [
    "AmortizedMask",
    "FANSAttribution",
    "FANSExplanation",
    "NecessaryMask",
    "SufficientMask",
    "UnifiedMask",
]

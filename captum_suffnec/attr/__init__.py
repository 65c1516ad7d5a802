"""The Captum attribution classes."""

from captum_suffnec.attr.fans import FANSAttribution, FANSExplanation
from captum_suffnec.attr.masks import NecessaryMask, SufficientMask, UnifiedMask

__all__ = ["FANSAttribution", "FANSExplanation", "NecessaryMask", "SufficientMask", "UnifiedMask"]

"""The Captum attribution classes."""

from captum_suffnec.attr.masks import NecessaryMask, SufficientMask, UnifiedMask

__all__ = ["NecessaryMask", "SufficientMask", "UnifiedMask"]

"""Explanations of Hugging Face image classifiers."""

from captum_suffnec.frontends.image.result import ImageExplanation
from captum_suffnec.frontends.image.search import explain

__all__ = ["ImageExplanation", "explain"]

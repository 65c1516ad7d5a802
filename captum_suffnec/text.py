"""Explanations of Hugging Face text models."""

from captum_suffnec.frontends.text.result import TextExplanation
from captum_suffnec.frontends.text.search import explain

__all__ = ["TextExplanation", "explain"]

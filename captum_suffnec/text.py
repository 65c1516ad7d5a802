"""Explanations of Hugging Face text models."""

from captum_suffnec.frontends.text import TextExplanation, explain

__all__ = ["TextExplanation", "explain"]

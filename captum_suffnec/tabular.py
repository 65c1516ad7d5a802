"""Explanations of models on data frames."""

from captum_suffnec.frontends.tabular.result import TableExplanation
from captum_suffnec.frontends.tabular.search import explain

__all__ = ["TableExplanation", "explain"]

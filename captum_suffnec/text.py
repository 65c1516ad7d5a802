"""Explanations of Hugging Face text classifiers, and of generated answers."""

from captum_suffnec.frontends.answers.llm_attribution import LLMAttribution
from captum_suffnec.frontends.answers.result import AnswerExplanation
from captum_suffnec.frontends.answers.search import explain_answer
from captum_suffnec.frontends.text.result import TextExplanation
from captum_suffnec.frontends.text.search import explain

__all__ = ["AnswerExplanation", "LLMAttribution", "TextExplanation", "explain", "explain_answer"]

"""Explanations of Hugging Face image classifiers."""

__all__: list[str] = []

"""Explanations of models on data frames."""

__all__: list[str] = []

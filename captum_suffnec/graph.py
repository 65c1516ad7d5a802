"""Explanations of PyTorch Geometric models."""

__all__: list[str] = []

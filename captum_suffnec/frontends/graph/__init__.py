"""Explanations of PyTorch Geometric models. Only `algorithm` imports that package."""

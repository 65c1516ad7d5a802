"""Explanations of PyTorch Geometric models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from captum_suffnec.frontends.graph.algorithm import SuffNecExplainer

__all__ = ["SuffNecExplainer"]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Import PyG, which takes seconds and may be missing, only once the class is asked for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        import_module("torch_geometric")
    except ImportError as error:
        raise ImportError(
            f'graph.{name} needs PyTorch Geometric: pip install "captum_suffnec[graph]".'
        ) from error
    return getattr(import_module("captum_suffnec.frontends.graph.algorithm"), name)

"""Letting other libraries call the attribution classes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from captum_suffnec.attr import UnifiedMask
from captum_suffnec.attr.base import SetAttribution


def quantus_explain(
    model: nn.Module,
    inputs: Any,
    targets: Any,
    *,
    method: Callable[..., SetAttribution] = UnifiedMask,
    activation: Any = None,
    device: Any = None,
    **options: Any,
) -> np.ndarray:
    """An ``explain_func`` for Quantus: arrays in, and an array with one channel out.

    Args:
        model: The model, as Quantus passes it.
        inputs: A channels-first batch.
        targets: One class per example.
        method: One of the attribution classes, or a ``partial`` of one.
        activation: For its constructor.
        device: Where to run. Default: where the model is.
        **options: For its ``attribute``.

    Example:
        >>> metric(model=model, x_batch=x, y_batch=y, explain_func=quantus_explain,
        ...        explain_func_kwargs={"method": SufficientMask, "size": 0.1})
    """
    x = torch.as_tensor(inputs)
    like = next(model.parameters(), x)
    x = x.to(device or like.device, like.dtype if x.is_floating_point() else x.dtype)
    target = torch.as_tensor(targets).long().reshape(-1)
    scores = method(model, activation=activation).attribute(x, target=target, **options)
    return (scores.mean(1, keepdim=True) if x.dim() >= 4 else scores).numpy(force=True)

"""Letting other libraries call the attribution classes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from typing_extensions import Unpack

from captum_suffnec.attr import FANSAttribution, NecessaryMask, SufficientMask, UnifiedMask
from captum_suffnec.attr.base import SetAttribution
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.interface.keywords import ExplainKeywords, PoolKeywords
from captum_suffnec.interface.signatures import public
from captum_suffnec.runs.targets import has_one_output

Explainer = Callable[..., SetAttribution]
_BY_NAME = {c.__name__: c for c in (SufficientMask, NecessaryMask, UnifiedMask, FANSAttribution)}
_PROBLEM = ("baselines", "additional_forward_args", "reference", "internal_batch_size")


class QuantusKeywords(ExplainKeywords, PoolKeywords, total=False):
    """The keywords of a class's ``attribute``."""


@public()
def quantus_explain(
    model: nn.Module,
    inputs: Any,
    targets: Any,
    *,
    explainer: Explainer | None = None,
    method: Explainer | str = UnifiedMask,
    activation: Activation = None,
    device: torch.device | str | None = None,
    baselines: Any = None,
    additional_forward_args: Any = None,
    feature_mask: Any = None,
    **options: Unpack[QuantusKeywords],
) -> np.ndarray:
    """An ``explain_func`` for Quantus: arrays in, and an array with one channel out.

    Args:
        model: The model, as Quantus passes it.
        inputs: A channels-first batch.
        targets: One class per example. They are ignored if the model has one output.
        explainer: One of the attribution classes, or a ``partial`` of one. Default: ``method``.
        method: The same, but ``quantus.evaluate`` overwrites it with the method's label. A label
            that is a class's name selects that class, and any other ``UnifiedMask``.
        device: Where to run. Default: where the model is.

    Returns:
        The class's attributions, shaped like ``inputs``; for images, with one channel.

    Example:
        >>> metric(model=model, x_batch=x, y_batch=y, explain_func=quantus_explain,
        ...        explain_func_kwargs={"explainer": SufficientMask, "size": 0.1})
    """
    x = torch.as_tensor(inputs)
    like = next(model.parameters(), x)
    x = x.to(device or like.device, like.dtype if x.is_floating_point() else x.dtype)
    named = _BY_NAME.get(method, UnifiedMask) if isinstance(method, str) else method
    call: dict[str, Any] = {"baselines": baselines, "feature_mask": feature_mask, **options}
    call["additional_forward_args"] = additional_forward_args
    problem = {name: call.get(name) for name in _PROBLEM} | {"inputs": x, "activation": activation}
    if not has_one_output(model, problem):
        call["target"] = torch.as_tensor(targets).long().reshape(-1)
    scores = (explainer or named)(model, activation=activation).attribute(x, **call)
    return (scores.mean(1, keepdim=True) if x.dim() >= 4 else scores).numpy(force=True)

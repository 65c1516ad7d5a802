"""Captum objects, callables and ready tensors behind one call."""

import copy
import inspect
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from captum.attr import Attribution, NoiseTunnel
from torch import Tensor

from captum_suffnec.attr import AmortizedMask
from captum_suffnec.attr.base import SetAttribution
from captum_suffnec.core.arguments import Tensors, align, format_inputs, per_input
from captum_suffnec.core.model.calling import borrowed
from captum_suffnec.core.model.extras import unwrapped
from captum_suffnec.core.seeding import seeded
from captum_suffnec.core.selection import read_attributions
from captum_suffnec.interface.keywords import GoalKeywords
from captum_suffnec.runs.data import Table
from captum_suffnec.runs.reader import Batch

CONTROL = "random"
_IN_SET = 0.5
_LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}


class Found(NamedTuple):
    """Attributions. If the method chose a set, its features score above ``floor``."""

    attributions: Tensors
    floor: float | None = None


@dataclass(frozen=True)
class Attempt:
    """What a method found for a batch, zero where it failed, and why it failed there."""

    found: Found
    errors: dict[int, str]
    seconds: float
    singly: bool


@dataclass(frozen=True)
class Method:
    """``source`` is a Captum object, a callable, ready tensors, or None for the control."""

    source: Any
    keywords: dict[str, Any]

    @property
    def is_ready(self) -> bool:
        return isinstance(self.source, Tensor | np.ndarray | tuple)

    @property
    def _inner(self) -> Any:
        tunnel = isinstance(self.source, NoiseTunnel)
        return self.source.attribution_method if tunnel else self.source

    def asked(self, question: Mapping[str, Any], is_scored: Callable[[Any], bool]) -> "Method":
        """Give one of our classes the ``activation`` and ``distance`` that it lacks.

        Only if its model ``is_scored``: another may apply them itself. A fitted network keeps
        the question that it was trained for.
        """
        if not isinstance(self._inner, SetAttribution) or isinstance(self._inner, AmortizedMask):
            return self
        inner, source = copy.copy(self._inner), copy.copy(self.source)
        lacking = {name: one for name, one in question.items() if getattr(inner, name) is None}
        if not lacking or not is_scored(inner.forward_func):
            return self
        for name, value in lacking.items():
            setattr(inner, name, value)
        if not isinstance(source, NoiseTunnel):
            return replace(self, source=inner)
        source.attribution_method = inner
        return replace(self, source=source)

    def attempt(self, batch: Batch, shared: dict[str, Any], seed: int, singly: bool) -> Attempt:
        """Run on the batch; if that fails, on each example, so one fault costs one example."""
        inputs, start = format_inputs(batch.arguments["inputs"]), time.perf_counter()
        errors: dict[int, str] = {}
        whole = None
        with suppress(Exception):
            whole = None if singly else self._run(batch, shared, seed)
        parts, floor = whole or self._run_singly(batch, shared, seed, errors)
        flat = [part.reshape(len(part), part[0].numel()) for part in parts]
        finite = torch.cat([one.isfinite() for one in flat], 1).all(1).tolist()  # waits for a GPU
        seconds = time.perf_counter() - start
        errors |= {
            i: "the attributions are NaN or infinite" for i, ok in enumerate(finite) if not ok
        }
        clean = (
            part.nan_to_num(0, 0, 0).expand_as(x) for part, x in zip(parts, inputs, strict=True)
        )
        return Attempt(Found(tuple(clean), floor), errors, seconds, whole is None)

    def _run_singly(
        self, batch: Batch, shared: dict[str, Any], seed: int, errors: dict[int, str]
    ) -> Found:
        inputs, floor = format_inputs(batch.arguments["inputs"]), None
        parts, table = tuple(x.new_zeros(x.shape).float() for x in inputs), Table(batch.arguments)
        for i in range(len(batch)):
            own = table.take(slice(i, i + 1))
            try:
                rows, floor = self._run(Batch(batch.index, batch.start + i, own), shared, seed)
            except Exception as error:
                errors[i] = f"{type(error).__name__}: {error}"[:300]
                continue
            for part, row in zip(parts, rows, strict=True):
                part[i] = row[0]
        return Found(parts, floor)

    def _run(self, batch: Batch, shared: dict[str, Any], seed: int) -> Found:
        inputs, model = (
            format_inputs(batch.arguments["inputs"]),
            getattr(self._inner, "forward_func", None),
        )
        # Seeded by the batch, so that no result depends on who ran what.
        with borrowed(model, inputs[0].device), seeded(seed, batch.start):
            found = read_attributions(self._attribute(batch, inputs, shared))
        ours = isinstance(self.source, SetAttribution)
        pairs = zip(per_input(found, len(inputs), "attributions"), inputs, strict=True)
        pool = torch.mean if ours else torch.sum  # ours repeat a feature's score over a layer
        parts = tuple(_fit(part.detach().to(x.device), x, pool) for part, x in pairs)
        if all(part.dtype == torch.bool for part in found):
            return Found(parts, 0.0)
        return Found(parts, _IN_SET if ours else None)

    def _attribute(self, batch: Batch, inputs: Tensors, shared: dict[str, Any]) -> Any:
        if self.source is None:
            return tuple(torch.rand(x.shape) for x in inputs)
        if self.is_ready:
            rows = slice(batch.start, batch.start + len(batch))
            return tuple(part[rows] for part in read_attributions(self.source))
        offered = {k: v for k, v in batch.arguments.items() if k != "inputs" and v is not None}
        if isinstance(self._inner, SetAttribution):
            withheld = {"size"} if self.keywords.keys() & {"atol", "rtol"} else set()
            withheld |= shared.keys() - inspect.signature(self._inner.attribute).parameters.keys()
            withheld |= GoalKeywords.__annotations__.keys() if "goal" in self.keywords else set()
            offered |= {k: v for k, v in shared.items() if k not in withheld}
        else:
            if isinstance(offered.get("target"), str):  # Captum has no word for the whole output
                del offered["target"]
            offered = {name: unwrapped(value) for name, value in offered.items()}
            function = getattr(self._inner, "attribute", self._inner)
            offered = _accepted(function, offered, self.keywords)
        # Copies, since Captum sets requires_grad and a callable may work in place.
        copies = tuple(x.clone() for x in inputs)
        given = copies if isinstance(batch.arguments["inputs"], tuple) else copies[0]
        with torch.enable_grad():
            return getattr(self.source, "attribute", self.source)(given, **offered | self.keywords)


def _accepted(function: Any, offered: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a function names. Its second one is the target, unless named otherwise."""
    _, *parameters = inspect.signature(function).parameters.values()
    names = [one.name for one in parameters]
    accepted = {name: value for name, value in offered.items() if name in names}
    if "target" in names or any(one.kind is one.VAR_KEYWORD for one in parameters):
        accepted["target"] = offered.get("target")
    elif names and names[0] not in accepted | own and parameters[0].default is parameters[0].empty:
        accepted[names[0]] = offered.get("target")
    return accepted


def read_methods(methods: Any) -> dict[str, Method]:
    """Return the methods by name, with the random control last."""
    if isinstance(methods, list):
        pairs = [(_default_name(entry), entry) for entry in methods]
    elif isinstance(methods, Mapping):
        pairs = [(str(name), entry) for name, entry in methods.items()]
    else:
        raise TypeError("methods must be a dict from names to methods, or a list of methods.")
    names = [name for name, _ in pairs] + [CONTROL]
    if len(set(names)) < len(names):
        raise ValueError(
            f"methods needs distinct names, other than {CONTROL!r}, and got {names[:-1]}. "
            "Pass a dict to name them."
        )
    return {name: _read_method(name, entry) for name, entry in pairs} | {CONTROL: Method(None, {})}


def _split(entry: Any) -> tuple[Any, dict[str, Any]]:
    with_keywords = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], Mapping)
    return (entry[0], dict(entry[1])) if with_keywords else (entry, {})


def _default_name(entry: Any) -> str:
    source, _ = _split(entry)
    return getattr(source, "__name__", type(source).__name__)


def _read_method(name: str, entry: Any) -> Method:
    method = Method(*_split(entry))
    usable = method.is_ready or isinstance(method.source, Attribution) or callable(method.source)
    if not usable or isinstance(method.source, type):
        raise TypeError(
            f"methods[{name!r}] must be a Captum object such as Saliency(model), a callable, "
            "a pair of either with its keywords, or a tensor of attributions."
        )
    return method


def _fit(scores: Tensor, x: Tensor, pool: Callable[..., Tensor]) -> Tensor:
    """Bring a layer's attributions to the input's shape."""
    if scores.shape[:1] != x.shape[:1]:
        raise ValueError(f"got attributions of shape {tuple(scores.shape)} for {len(x)} examples")
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    if scores.shape[:-1] == x.shape:  # one embedding per token
        return pool(scores, -1)
    channels = -1 if x.dim() >= 4 and x.shape[-1] <= 4 < x.shape[1] else 1
    if x.dim() >= 4 and scores.dim() == x.dim() - 1:  # a map without channels
        scores = scores.unsqueeze(channels if scores.shape == x.shape[:-1] else 1)
    if scores.dim() != x.dim():
        raise ValueError(f"attributions of shape {tuple(scores.shape)} do not fit {tuple(x.shape)}")
    fits = all(have in (1, want) for have, want in zip(scores.shape, x.shape, strict=True))
    if not fits and (x.dim() in (4, 5) or (x.dim() == 3 and scores.shape[1] == 1)):
        coarse, size = pool(scores, 1, keepdim=True), x.movedim(channels, 1).shape[2:]
        fine = torch.nn.functional.interpolate(coarse, size, mode=_LINEAR[x.dim()])
        return fine.movedim(1, channels)
    return align(scores, x, "attributions")

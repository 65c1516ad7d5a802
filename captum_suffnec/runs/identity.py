"""What makes two runs the same: digests of their parts, and what their model predicts."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from captum.attr import Attribution
from PIL import Image
from torch import Tensor, nn

from captum_suffnec.core.game import Game
from captum_suffnec.core.model.calling import owner_of
from captum_suffnec.core.model.inspection import Profile

_DEPTH = 8
_COLUMNS = 16
# Rounding, as a share of the largest value. Accelerators and half precision have far more.
_FINE, _COARSE = 1e-4, 1e-2
_SETTINGS = (
    "forward_func",
    "layer",
    "attribution_method",
    "multiplies_by_inputs",
    "alpha",
    "activation",
    "distance",
)


@dataclass(frozen=True)
class Identity:
    """What is stored with a run, and checked before it resumes.

    Attributes:
        fingerprints: A digest for each part, by the name that a refusal gives it.
        predictions: On some examples. They show what no digest can: an activation function, a
            tree ensemble's weights, or a setting that the model reads.
        slack: The share by which rounding may move this run's numbers.
    """

    fingerprints: dict[str, str]
    predictions: list[list[float]] | None = None
    slack: float = 0.0

    @classmethod
    def of(cls, game: Game, parts: Mapping[str, Any]) -> "Identity":
        fine = game.prediction.is_cpu and game.model.epsilon <= torch.finfo(torch.float32).eps
        digests = {name: fingerprint(part) for name, part in parts.items()}
        return cls(digests, game.prediction[:, :_COLUMNS].tolist(), _FINE if fine else _COARSE)

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Identity":
        """What an older format lacks is not compared."""
        return cls(
            stored.get("fingerprints", {}), stored.get("predictions"), stored.get("slack", 0)
        )

    def differences(self, stored: "Identity", model: str) -> list[str]:
        """Name the parts that differ. Other predictions for equal parts blame the ``model``."""
        digests = self.fingerprints.items()
        names = [name for name, own in digests if stored.fingerprints.get(name, own) != own]
        return names or ([] if self.predicts_like(stored) else [model])

    def predicts_like(self, other: "Identity") -> bool:
        if self.predictions is None or other.predictions is None:
            return True
        return are_close(self.predictions, other.predictions, max(self.slack, other.slack))


def are_close(first: Any, second: Any, slack: float, unit: float = 0.0) -> bool:
    """Whether two arrays differ by at most ``slack`` of their largest value, or of ``unit``."""
    a, b = np.array(first, float), np.array(second, float)
    reach = slack * np.abs(a[np.isfinite(a)]).max(initial=unit)
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=reach, equal_nan=True)


def fingerprint(value: Any) -> str:
    """A digest that is equal in every process that has the same value."""
    digest = hashlib.sha256()
    for piece in _pieces(value, _DEPTH):
        digest.update(piece.encode(errors="backslashreplace") if isinstance(piece, str) else piece)
        digest.update(b"\0")
    return digest.hexdigest()


def modules_of(forward_func: Callable[..., Any], profile: Profile) -> list[nn.Module]:
    """The model, and the modules that it was seen to run, also inside a lambda."""
    return [one for one in (owner_of(forward_func), *profile.modules) if one is not None]


def weights_of(forward_func: Callable[..., Any], profile: Profile) -> list[Tensor]:
    modules = modules_of(forward_func, profile)
    return list(dict.fromkeys(t for m in modules for t in (*m.parameters(), *m.buffers())))


def _pieces(value: Any, depth: int) -> Iterator[str | bytes]:
    if isinstance(value, Tensor):
        dense = value.dequantize() if value.is_quantized else value.detach().to_dense()
        yield f"{value.dtype}{tuple(value.shape)}"
        yield dense.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from (f"{value.dtype}{value.shape}", value.tobytes())
    elif value is None or isinstance(value, str | bytes | int | float | slice | np.generic):
        yield repr(value)
    else:
        yield type(value).__qualname__
        for part in _parts(value) if depth else ():
            yield from _pieces(part, depth - 1)


def _parts(value: Any) -> list[Any]:
    """What defines an object. Private attributes are left out, since they hold caches."""
    if isinstance(value, nn.Module):
        return list(value.state_dict().values())
    if isinstance(value, Attribution):
        return _attribution_parts(value)
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=str) for part in (key, value[key])]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Path):
        return [value.name, value.read_bytes() if value.is_file() else None]
    if isinstance(value, Image.Image):
        return [np.asarray(value), value.getpalette(), dict(value.getexif())]
    if isinstance(value, np.ndarray):  # of objects
        return list(map(str, value.flat))
    if hasattr(value, "columns") and hasattr(value, "to_numpy"):
        return [list(value.columns), value.to_numpy()]
    if hasattr(value, "save_pretrained"):  # a tokenizer keeps notes on its last use
        return [getattr(value, "name_or_path", None)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__name__, value.__self__]
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    public = getattr(value, "__dict__", {}).items()
    return [{name: part for name, part in public if not name.startswith("_")}]


def _attribution_parts(method: Attribution) -> list[Any]:
    """Only its settings: Captum's objects also keep hooks and fitted models from their last use."""
    model, layer = owner_of(method.forward_func), getattr(method, "layer", None)
    names = [name for name, module in model.named_modules() if module is layer] if model else []
    learned = [method.network] if hasattr(method, "network") else []
    return [names, *(getattr(method, name, None) for name in _SETTINGS), *learned]


def _function_parts(function: FunctionType) -> list[Any]:
    """Its code, and the values that it refers to, less containers, which serve as state."""
    seen = inspect.getclosurevars(function)
    referred = {**seen.globals, **seen.nonlocals}
    settings = {
        name: value
        for name, value in referred.items()
        if isinstance(
            value, str | int | float | tuple | Tensor | np.ndarray | nn.Module | Attribution
        )
    }
    return [function.__code__, function.__defaults__, function.__kwdefaults__, settings]

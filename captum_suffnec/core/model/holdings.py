"""Whether a forward function holds data of its own that could have an entry per example."""

import gc
import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

_DEPTH, _WIDTH, _MOST = 5, 256, 4096  # bound the walk: in levels, parts of one, and parts of all
_MODULE_STATE = frozenset(vars(nn.Module()))


def holds_length(value: Any, n: int) -> bool:
    """Whether ``value`` has ``n`` entries, or refers to something that has."""
    level = [value]
    for _ in range(_DEPTH):
        if any(_length(one) == n for one in level):
            return True
        parts = (part for one in level for part in islice(_referred(one), _WIDTH))
        level = list({id(part): part for part in parts}.values())[:_MOST]
    return False


def _length(value: Any) -> int | None:
    is_array = hasattr(type(value), "ndim") and value.ndim > 0
    return len(value) if is_array or isinstance(value, list | tuple | Mapping) else None


def _referred(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | Mapping):
        yield from value.values() if isinstance(value, Mapping) else value
    elif isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, FunctionType):
        yield from _seen_by(value)
    elif isinstance(value, nn.Module):
        for module in value.modules():
            if not type(module).__module__.startswith("torch."):  # whose layers share all
                yield from (*module.buffers(recurse=False), type(module).forward)
                yield from (v for k, v in vars(module).items() if k not in _MODULE_STATE)
    elif not isinstance(value, type | ModuleType):
        yield from getattr(value, "__dict__", {}).values()


def _seen_by(function: FunctionType) -> Iterator[Any]:
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    codes = [function.__code__]
    for code in codes:  # a comprehension has code of its own
        codes += filter(inspect.iscode, code.co_consts)
        yield from map(function.__globals__.get, code.co_names)
    for cell in function.__closure__ or ():
        yield from gc.get_referents(cell)  # which, unlike cell_contents, allows an empty cell

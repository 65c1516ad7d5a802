"""Repeating a step, as a CUDA graph where the step allows it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

Step = Callable[[], object]
_WARM_UPS = 2
# Whether a graph can hold a model's steps, so that later groups neither look nor fail again.
_CAPTURABLE: WeakKeyDictionary[object, bool] = WeakKeyDictionary()

_aten = torch.ops.aten
_COPIES = (_aten._to_copy, _aten.copy_)
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)
# These wait without a tag that says so. The first marks a tensor made from Python numbers.
_WAITING = (_aten.lift_fresh, _aten._linalg_check_errors)
# Their gradients look for zeros on the host, but not while they are watched.
_WAITING_BACKWARD = (_aten.prod, _aten.cumprod)


def repeat_step(step: Step, n: int, device: torch.device, model: object | None, tick: Step) -> None:
    """Run ``step`` ``n`` times. It must change its state only in place, and only at its end.

    ``model`` is what the step calls, or None to rule a graph out.
    """
    wanted = model is not None and _CAPTURABLE.get(model, True)
    if not (wanted and device.type == "cuda" and n > _WARM_UPS):
        _repeat(step, n, tick)
        return
    with _on_capture_stream(device) as stream:
        # A plain step comes first, since torch.compile may give up on code that is being watched.
        _repeat(step, 1, tick)
        left = n - 1
        if model not in _CAPTURABLE:
            ran, _CAPTURABLE[model] = _watch(step, tick)
            left -= ran
        replay = _capture(step, stream) if _CAPTURABLE[model] else None
        _CAPTURABLE[model] = replay is not None
        _repeat(replay or step, left, tick)


class HostWatch(TorchDispatchMode):
    """Notes the operations of this thread that wait for a device, which no graph can hold."""

    def __init__(self) -> None:
        super().__init__()
        self.waits: list[str] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, Tensor)]
        if not all(t.is_cpu for t in tensors) and _waits(func, args, tensors):
            self.waits.append(str(func))
        return result


def _waits(func: Any, args: Any, tensors: list[Tensor]) -> bool:
    family = func.overloadpacket
    # A kernel takes a scalar from the host as an argument, with no copy.
    placed = [t for t in tensors if t.dim() or not t.is_cpu or family in _COPIES]
    if len({t.device for t in placed}) > 1 or family in _WAITING:
        return True
    if family in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if family in _WAITING_BACKWARD:
        return bool(args[0].requires_grad)
    tags = func.tags
    return torch.Tag.data_dependent_output in tags or torch.Tag.dynamic_output_shape in tags


def _repeat(step: Step, n: int, tick: Step) -> None:
    for _ in range(n):
        step()
        tick()


@cache
def _capture_stream(device: torch.device) -> "torch.cuda.Stream":
    # One stream for good: cuBLAS keeps a workspace for every stream that it has seen.
    return torch.cuda.Stream(device)


@contextmanager
def _on_capture_stream(device: torch.device) -> Iterator["torch.cuda.Stream"]:
    with torch.cuda.device(device):
        stream = _capture_stream(device)
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(stream):
                yield stream
        finally:
            stream.synchronize()


def _watch(step: Step, tick: Step) -> tuple[bool, bool]:
    """Take one step. Return whether it ran, and whether it did so without waiting."""
    watch = HostWatch()
    try:
        with watch:
            step()
    except RuntimeError:  # torch.cond and its like refuse to be watched; a real fault comes back
        return False, False
    tick()
    return True, not watch.waits


def _capture(step: Step, stream: "torch.cuda.Stream") -> Step | None:
    """Return the replay of a step, or None if it does what a graph forbids."""
    generator, graph = torch.cuda.default_generators[stream.device.index], torch.cuda.CUDAGraph()
    # A failed capture leaves the generator's state unusable, so it is lent a copy.
    state = generator.graphsafe_get_state()
    generator.graphsafe_set_state(generator.clone_state())
    try:
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
    except RuntimeError:
        return None
    finally:
        generator.graphsafe_set_state(state)
    return graph.replay

"""Repeating a step, as a CUDA graph where the step allows it."""

import warnings
from collections.abc import Callable
from functools import cache

import torch


def repeat_step(
    step: Callable[[], None], n: int, device: torch.device, graph: bool, tick: Callable[[], object]
) -> None:
    """Run ``step`` ``n`` times. It must change its state only in place, and only at its end."""
    if not (graph and device.type == "cuda" and n > 2):
        _repeat(step, n, tick)
        return
    with torch.cuda.device(device):
        caller, stream = torch.cuda.current_stream(), _capture_stream(device)
        stream.wait_stream(caller)
        try:
            with torch.cuda.stream(stream):
                if _runs_without_waiting(step):
                    tick()
                    _repeat(_capture(step, stream), n - 1, tick)
                else:
                    _repeat(step, n, tick)
        finally:
            stream.synchronize()


def _repeat(step: Callable[[], None], n: int, tick: Callable[[], object]) -> None:
    for _ in range(n):
        step()
        tick()


@cache
def _capture_stream(device: torch.device) -> "torch.cuda.Stream":
    # One stream for good: cuBLAS keeps a workspace for every stream that it has seen.
    return torch.cuda.Stream(device)


def _runs_without_waiting(step: Callable[[], None]) -> bool:
    """Take the warm-up step, unless the model reads a value on the host, which no graph can."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    except RuntimeError:  # any other fault comes back in the eager steps
        return False
    finally:
        torch.cuda.set_sync_debug_mode(before)
    return True


def _capture(step: Callable[[], None], stream: "torch.cuda.Stream") -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
    except RuntimeError:
        # A failed capture leaves CUDA's generator in capture mode; a clean one ends that.
        with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
            torch.zeros(1, device=stream.device)
        return step
    return graph.replay

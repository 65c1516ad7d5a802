"""The processes that share a run under torchrun."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")
# A worker with nothing left to do waits for the slowest.
_PATIENCE = timedelta(days=30)


@dataclass
class Workers:
    """This process among all. It owns every batch whose index it contains."""

    rank: int = 0
    count: int = 1
    group: Any = None

    def __contains__(self, index: Any) -> bool:
        return index % self.count == self.rank

    def gather(self, own: T) -> list[T]:
        if self.count == 1:
            return [own]
        everyones: list[Any] = [None] * self.count
        dist.all_gather_object(everyones, own, self.group)
        return everyones

    def lead(self, read: Callable[[], T]) -> T:
        """Give every worker the first one's result, or its refusal."""
        results: list[T] = []
        self.agree(lambda: None if self.rank else results.append(read()))
        return self.gather(results)[0][0]

    def agree(self, check: Callable[[], object]) -> None:
        """Raise on all workers if the check fails on any, so that none goes on alone."""
        message = None
        try:
            check()
        except ValueError as error:
            message = str(error)
        for failure in filter(None, self.gather(message)):
            raise ValueError(failure)


@contextmanager
def join_workers() -> Iterator[Workers]:
    """Use the script's processes, or connect them if torchrun launched several."""
    launched = int(os.environ.get("WORLD_SIZE", "1")) > 1
    if dist.is_available() and launched and not dist.is_initialized():
        dist.init_process_group("gloo")
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    if not (dist.is_available() and dist.is_initialized()):
        yield Workers()
        return
    # Gloo carries small CPU objects, whichever backend the script uses for its GPUs.
    workers = Workers(
        dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=_PATIENCE)
    )
    try:
        yield workers
    finally:
        # Only dropping the last reference joins Gloo's threads. One that is still releasing
        # tensors when Python exits aborts the process.
        dist.destroy_process_group(workers.group)
        workers.group = None

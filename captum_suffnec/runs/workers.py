"""The processes that share a run under torchrun."""

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")
# A worker with nothing left to do waits for the slowest.
_PATIENCE = timedelta(days=30)
# Whether the other processes will make the same call at all shows only by waiting.
_SECONDS_TO_ARRIVE = 20.0


@dataclass
class Workers:
    """This process among all. It owns every batch whose index it contains.

    ``stranded`` says that it works alone because the others of its launch did not come.
    """

    rank: int = 0
    count: int = 1
    group: Any = None
    stranded: bool = False

    def __contains__(self, index: Any) -> bool:
        return index % self.count == self.rank

    def gather(self, own: T) -> list[T]:
        if self.count == 1:
            return [own]
        everyones: list[Any] = [None] * self.count
        dist.all_gather_object(everyones, own, self.group)
        return everyones

    def copy_first(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite these with the first worker's."""
        for tensor in tensors if self.count > 1 else ():
            dist.broadcast(tensor, 0, self.group)

    def lead(self, read: Callable[[], T]) -> T:
        """Give every worker the first one's result, or its refusal."""
        return self.gather(self.agree(lambda: [] if self.rank else [read()]))[0][0]

    def agree(self, check: Callable[[], T]) -> T:
        """Return this worker's result. If any fails, raise on all, so that none goes on alone."""
        try:
            result = check()
        except Exception as error:
            self.gather(str(error) or repr(error))
            raise
        for failure in filter(None, self.gather("")):
            raise ValueError(failure)
        return result


@contextmanager
def join_workers(call: str, distributed: bool | None = None) -> Iterator[Workers]:
    """Work with the launch's other processes if they all make this ``call``, and else alone.

    ``distributed`` says so beforehand. The script's process group, or its lack of one, is left
    as it was.
    """
    rank, size = _place()
    if size == 1 or distributed is False:
        yield Workers()
        return
    own_group = not dist.is_initialized()
    store = _launch_store(rank, size) if own_group else dist.distributed_c10d._get_default_store()
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    seconds = _PATIENCE.total_seconds() if distributed else _SECONDS_TO_ARRIVE
    meeting = _meet(dist.PrefixStore(f"captum_suffnec/{attempt}/{call}", store), size, seconds)
    if meeting is None:
        warnings.warn(
            f"Not all {size} processes made this call within {seconds:g} s, so this one does all "
            "of its work. Pass distributed=False if that is meant, or True to wait for them.",
            stacklevel=5,
        )
        yield Workers(stranded=True)
        return
    # Gloo carries small CPU objects, whichever backend the script uses for its GPUs.
    if own_group:
        dist.init_process_group("gloo", None, _PATIENCE, size, rank, meeting)
    group = dist.group.WORLD if own_group else dist.new_group(backend="gloo", timeout=_PATIENCE)
    workers = Workers(rank, size, group)
    del group
    try:
        yield workers
    finally:
        # Only dropping the last reference joins Gloo's threads. One that is still releasing
        # tensors when Python exits aborts the process.
        dist.destroy_process_group(workers.group)
        workers.group = None


def _place() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    if dist.is_available() and {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


@cache
def _launch_store(rank: int, size: int) -> Any:
    """The store that ``env://`` uses, reached without waiting for the other processes."""
    hosted = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    hosts = rank == 0 and not hosted
    return dist.TCPStore(address, port, size, hosts, wait_for_workers=False, multi_tenant=True)


def _meet(store: Any, size: int, seconds: float) -> Any:
    """Return a fresh store if all processes arrive in time. They all get the same verdict."""
    turn = next(turn for turn in count() if not store.check([f"{turn}/verdict"]))
    meeting, deadline = dist.PrefixStore(str(turn), store), time.monotonic() + seconds
    complete = meeting.add("arrived", 1) == size
    while not complete and time.monotonic() < deadline and not meeting.check(["verdict"]):
        time.sleep(0.02)
    verdict = meeting.compare_set("verdict", "", "together" if complete else "alone")
    return meeting if verdict == b"together" else None

"""One run at a time in a folder or a checkpoint."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from captum_suffnec.runs.workers import Workers


@contextmanager
def exclusively(file: Path, name: str, workers: Workers) -> Iterator[None]:
    """Hold a lock beside ``file``, through the first worker. It ends with its process."""
    marker = file.with_name(f".{file.name}.lock")

    def acquire() -> None:
        marker.parent.mkdir(parents=True, exist_ok=True)
        try:
            # Processes of one launch that missed each other take turns.
            stack.enter_context(FileLock(marker, timeout=-1 if workers.stranded else 0))
        except Timeout:
            raise ValueError(
                f"{name} is in use by another run. Wait for that one to end, or choose another "
                "path. Nothing in it was changed."
            ) from None
        stack.callback(_remove, marker)

    with ExitStack() as stack:
        workers.lead(acquire)
        yield


def _remove(marker: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that is open
        marker.unlink()

"""One progress bar for a public call and for everything that it calls in turn."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")
PATIENCE = 2.0  # seconds before a bar that nobody asked for appears
_INTERVAL = 0.2  # seconds between drawings
_WITH_TOTAL = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_WITHOUT_TOTAL = "{desc}: {elapsed}{postfix}"


class _Bar:
    """The state of a call's work. Nothing is built or drawn until it is due."""

    def __init__(self, label: str, show: bool | None) -> None:
        self.label, self.show = label, show
        self.passes, self.note = 0, ""
        self.total: float | None = None
        self.done = self.resumed = 0.0
        self.claimed = False  # whether some loop's steps move the bar
        self._began = time.monotonic()
        self._due = self._began + (0 if show else PATIENCE)
        self._meter: Any = None

    def tick(self) -> None:
        if self.show is not False and (now := time.monotonic()) >= self._due:
            self._due = now + _INTERVAL
            self._draw(now)

    def close(self) -> None:
        if self._meter is not None:
            self._draw(time.monotonic())
            self._meter.close()

    def _draw(self, now: float) -> None:
        meter = self._meter = self._open() if self._meter is None else self._meter
        if meter is None:
            self.show = False
            return
        meter.start_t = time.time() - (now - self._began)
        meter.total, meter.n, meter.initial = self.total, self.done, self.resumed
        meter.bar_format = _WITH_TOTAL if self.total else _WITHOUT_TOTAL
        meter.set_postfix_str(", ".join(filter(None, [f"{self.passes:,} passes", self.note])))

    def _open(self) -> Any:
        """A bar that was asked for stays. Any other is for a person who waits, and leaves."""
        cell = _Cell() if _in_notebook() else None
        if not (self.show or cell or getattr(sys.stderr, "isatty", bool)()):
            return None
        # On its own, tqdm draws nothing in a terminal that gives its size as 0.
        columns, lines = shutil.get_terminal_size()
        meter = tqdm(
            desc=self.label,
            file=cell or sys.stderr,
            leave=bool(self.show),
            bar_format=_WITHOUT_TOTAL,
            ncols=80 if cell else (columns or 80) - 1,
            nrows=lines or 24,
            ascii=False if cell else None,
            smoothing=0,
        )
        return None if meter.disable else meter  # by TQDM_DISABLE


class _Cell:
    """A line in a notebook that is redrawn in place. Unlike a stream, it can be taken back."""

    def __init__(self) -> None:
        self._handle = sys.modules["IPython"].display.DisplayHandle()
        self._show = self._handle.display

    def write(self, text: str) -> None:
        if line := text.strip("\r\n"):
            self._show({"text/plain": line.rstrip()} if line.strip() else {}, raw=True)
            self._show = self._handle.update

    def flush(self) -> None:
        pass


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


_BAR: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def following(label: str, show: Any) -> Iterator[None]:
    """Follow a public call. Inside another, it adds to that one's bar, or shares its silence."""
    if show not in (None, True, False):
        raise TypeError(f"show_progress must be True, False or None, got {show!r}.")
    outer = _BAR.get()
    if outer is not None and not (show and outer.show is False):
        yield
        return
    bar = _Bar(label, None if show is None else bool(show))
    token = _BAR.set(bar)
    try:
        yield
    finally:
        _BAR.reset(token)
        bar.close()


@contextmanager
def steps(total: float | None, done: float = 0) -> Iterator[Callable[[float], None]]:
    """Yield what moves the bar towards ``total``. Only the outermost of nested loops moves it."""
    bar = _BAR.get()
    if bar is None or bar.claimed:
        yield lambda _work: count_passes(0)
        return

    def advance(work: float) -> None:
        bar.done = min(bar.done + work, total or 0)
        bar.tick()

    bar.total, bar.done, bar.resumed, bar.claimed = total, done, done, True
    try:
        yield advance
        bar.done = total or 0
    finally:
        bar.claimed = False


def through(parts: Sequence[T]) -> Iterator[T]:
    """Move the bar by one step for each part. A lone part is left to show its own steps."""
    with steps(len(parts)) if len(parts) > 1 else nullcontext(bool) as advance:
        for part in parts:
            yield part
            advance(1)


def count_passes(rows: int) -> None:
    """Count rows that the model has answered."""
    if bar := _BAR.get():
        bar.passes += rows
        bar.tick()


def note(text: str) -> None:
    """Show a few words at the end of the bar."""
    if bar := _BAR.get():
        bar.note = text


def hide() -> None:
    """Draw no more of this call's bar, as when another process shows it."""
    if bar := _BAR.get():
        bar.show = False

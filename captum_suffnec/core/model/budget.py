"""The account behind ``max_evaluations``: how many rows each example may still cost."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor


class _Spent(BaseException):
    """Ends a search. Like an interrupt, it must pass a solver's ``except Exception``."""


class Budget:
    """A cap on ``counts``, the ``(B,)`` rows that the model has been given.

    Attributes:
        most: The cap.
        draws: The most draws of a sampled reference in a search, and in a validation or report.
        held: Rows that a search must leave to what comes after it.
        spent: ``(B,)``; the examples that were denied rows in the latest attempt.
    """

    def __init__(self, most: int, counts: Tensor, draws: tuple[int, int]) -> None:
        self.most, self.draws, self.held = most, draws, 0
        self.spent = torch.zeros_like(counts, dtype=torch.bool)
        self._counts = counts
        self._searched: Tensor | None = None

    @property
    def left(self) -> Tensor:
        """``(B,)``: the rows that a search may still use."""
        return self.most - self.held - self._counts

    @contextmanager
    def holding(self, rows: int) -> Iterator[None]:
        """Keep this many more rows from any search inside."""
        self.held += rows
        try:
            yield
        finally:
            self.held -= rows

    def holding_share(self, rows: float, share: float) -> AbstractContextManager[None]:
        """Keep this many rows, but no more than a share of those that every example has left."""
        return self.holding(int(min(rows, share * max(0, int(self.left.min())))))

    @contextmanager
    def attempt(self, examples: Tensor) -> Iterator[None]:
        """Run a search of these examples, which may be ended before its last line."""
        self.spent, self._searched = torch.zeros_like(self.spent), examples
        try:
            yield
        except _Spent:
            pass
        finally:
            self._searched = None

    def denied(self, examples: Tensor, rows: int) -> Tensor | None:
        """``(E,)``: the entries that cannot have so many rows each, or None if all can.

        A search can then go on with the others, so that no example depends on its batch.
        """
        if self._searched is None:
            return None
        self.spent |= self._beyond(examples, rows, self.left)
        if not (denied := self.spent[examples]).any():
            return None
        if self.spent[self._searched].all():
            raise _Spent
        return denied

    def guard(self, examples: Tensor, rows: int) -> None:
        """Stop a pass of so many rows for each entry, if it would break the cap."""
        searching = self._searched is not None
        beyond = self._beyond(examples, rows, self.left + (0 if searching else self.held))
        if not beyond.any():
            return
        if searching:
            self.spent |= beyond
            raise _Spent
        raise ValueError(
            f"max_evaluations={self.most} ran out while the result was measured, as when passes "
            "are repeated for lack of memory. Raise it, or lower internal_batch_size."
        )

    def _beyond(self, examples: Tensor, rows: int, left: Tensor) -> Tensor:
        wanted = torch.zeros_like(left).index_add_(0, examples, torch.full_like(examples, rows))
        return wanted > left.clamp_min(0)

"""Remembering the model's output for rows that recur, as they do where columns have few values."""

from collections.abc import Callable

import numpy as np

_MOST_VALUES = 2**23
_TRIAL_ROWS = 8  # calls this small test whether the model is deterministic, so it must answer them


class Memo:
    """A direct-mapped cache in front of a function from rows of integers to ``(rows, ...)``.

    One random hash picks a row's slot, and an independent one of 64 bits identifies it there.
    """

    def __init__(
        self, function: Callable[[np.ndarray], np.ndarray], like: np.ndarray, expected_rows: int
    ) -> None:
        self._function = function
        self._bits = min(expected_rows, _MOST_VALUES // (1 + like[0].size)).bit_length()
        self._keys = np.zeros(2**self._bits, np.uint64)
        self._outputs = np.zeros((len(self._keys), *like.shape[1:]), like.dtype)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if len(rows) <= _TRIAL_ROWS:
            return self._function(rows)
        weights = np.random.default_rng(0).integers(2**64, size=(2, rows.shape[1] + 1), dtype="u8")
        slots, keys = np.einsum("ij,kj->ki", rows.view("u8"), weights[:, 1:]) + weights[:, :1]
        slots = (slots >> np.uint64(64 - self._bits)).view("i8")
        outputs = self._outputs.take(slots, 0)
        missing = np.flatnonzero(self._keys.take(slots) != keys)
        if len(missing):
            _, first, same = np.unique(keys[missing], return_index=True, return_inverse=True)
            new = missing[first]
            found = self._function(rows[new])
            outputs[missing] = found[same]
            self._keys[slots[new]] = keys[new]
            stored = self._keys[slots[new]] == keys[new]  # of rows that share a slot, one stays
            self._outputs[slots[new[stored]]] = found[stored]
        return outputs

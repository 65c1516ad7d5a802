"""Checks of plain numbers, which every layer's settings need."""

import math
from numbers import Integral
from typing import Any


def check_count(value: Any, name: str, least: int = 1) -> None:
    """Require an integer of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of {least} or more, got {value!r}.")


def check_weight(value: float, name: str, may_be_zero: bool = True) -> None:
    """Require a finite number above 0, or perhaps at it."""
    if not (0 < value < math.inf or (may_be_zero and value == 0)):
        least = "0 or more" if may_be_zero else "above 0"
        raise ValueError(f"{name} must be a finite number, {least}, got {value!r}.")

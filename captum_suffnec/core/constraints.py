"""The two ways to ask for a set: within a size, or within a tolerance."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar

from torch import Tensor

from captum_suffnec.core.game import Game

DEFAULT_RTOL = 0.1
DEFAULT_SIZE = 0.1  # where a tolerance has no meaning


class Constraint(ABC):
    """One of size and gap is bounded, and the other is minimised."""

    minimises_size: ClassVar[bool]

    @abstractmethod
    def max_size(self, counts: Tensor) -> Tensor:
        """The largest allowed set, for examples with these numbers of features."""

    @abstractmethod
    def tolerance(self, game: Game) -> Tensor:
        """``(B,)``: the gap at which only a smaller set is a better one."""

    @property
    def absolute_tolerance(self) -> float:
        """The difference in predictions that the user does not care about."""
        return 0.0


@dataclass(frozen=True)
class Size(Constraint):
    """The least gap within a count of features, or a fraction of them."""

    size: int | float = DEFAULT_SIZE
    minimises_size = False

    def __post_init__(self) -> None:
        most = math.inf if isinstance(self.size, Integral) else 1
        number = isinstance(self.size, Real) and not isinstance(self.size, bool)
        if not (number and 0 < self.size <= most):
            raise ValueError(
                "size must be a count of features (an int of 1 or more) or a fraction of them "
                f"(a float above 0, up to 1), got {self.size!r}."
            )

    def max_size(self, counts: Tensor) -> Tensor:
        if isinstance(self.size, Integral):
            return counts.clamp_max(int(self.size))
        # The factor keeps 10% of 30 at 3, though 0.1 * 30 is above 3 in floating point.
        return (counts.cpu().double() * (float(self.size) * (1 - 1e-7))).ceil().long().to(counts)

    def tolerance(self, game: Game) -> Tensor:
        return game.rounding()


@dataclass(frozen=True)
class Tolerance(Constraint):
    """The smallest set whose gap is at most ``atol + rtol * rho(f(x), f_empty)``."""

    atol: float | None = None
    rtol: float | None = None
    minimises_size = True

    def __post_init__(self) -> None:
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
                raise ValueError(f"{name} must be a number of 0 or more, got {value!r}.")

    def max_size(self, counts: Tensor) -> Tensor:
        return counts

    def tolerance(self, game: Game) -> Tensor:
        rtol = DEFAULT_RTOL if self.atol is None and self.rtol is None else self.rtol or 0.0
        return (self.absolute_tolerance + rtol * game.scale).maximum(game.rounding())

    @property
    def absolute_tolerance(self) -> float:
        return self.atol or 0.0


def read_constraint(size: int | float | None, atol: float | None, rtol: float | None) -> Constraint:
    """Return the constraint that the user's keywords ask for."""
    if size is None:
        return Tolerance(atol, rtol)
    if atol is not None or rtol is not None:
        raise ValueError("Pass size, or atol and rtol, but not both kinds of constraint.")
    return Size(size)

"""The two protocols that a reference can follow."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class FixedReference(ABC):
    """One baseline per example, computed from the example."""

    @abstractmethod
    def baseline(self, inputs: Tensor, smooth_dims: tuple[int, ...]) -> Tensor:
        """Compute the values for removed features.

        Args:
            inputs: The batch that is explained. Do not change it.
            smooth_dims: Its dimensions in space or time.

        Returns:
            A tensor shaped like ``inputs``.

        Raises:
            ValueError: The inputs do not suit this reference.
        """


class SampledReference(ABC):
    """A distribution over the removed features.

    All randomness belongs in :meth:`draw`, so that every candidate set meets the same
    draws. A distribution that depends on the kept values also overrides :meth:`fill`.

    Attributes:
        population: The number of equally likely outcomes, if finite. :meth:`draw` must
            then sample without replacement, and drawing them all is exact.
        antithetic: Whether draws ``2i`` and ``2i + 1`` form a dependent pair.
        expensive: Whether a fill costs far more than a pass of the model. Such a reference
            gets few draws by default, and ``solver="auto"`` searches only a few features.
        replayable: Whether :meth:`fill` is tensor code that never reads a value on the host, so
            that a CUDA graph may replay it.
        feature_names: Names of a table's columns, for the printed result.

    Example:
        >>> class Uniform(SampledReference):
        ...     def draw(self, n_samples, generator):
        ...         return torch.rand(n_samples, 4, generator=generator)
    """

    population: int | None = None
    antithetic: bool = False
    expensive: bool = False
    replayable: bool = False
    feature_names: list[str] | None = None

    @abstractmethod
    def draw(self, n_samples: int, generator: torch.Generator) -> Tensor:
        """Draw the random values that :meth:`fill` turns into removed features.

        Args:
            n_samples: How many draws.
            generator: On the CPU. Use no other source of randomness.

        Returns:
            ``(n_samples, ...)`` values; each shaped like one input, unless :meth:`fill` is
            overridden.
        """

    def fill(self, inputs: Tensor, keep: Tensor, draws: Tensor) -> Tensor:
        """Compute the values for removed features, under each draw.

        Args:
            inputs: ``(rows, *shape)``.
            keep: Bool, shaped like ``inputs``. Values returned there are ignored.
            draws: Some of the result of :meth:`draw`, on the inputs' device.

        Returns:
            ``(rows or 1, len(draws), *shape)`` values.

        Raises:
            ValueError: The inputs do not suit this reference.
        """
        return draws.unsqueeze(0)

    def check(self, inputs: Tensor) -> None:  # noqa: B027
        """Look at the whole batch once, since :meth:`fill` sees only parts of it.

        Args:
            inputs: The batch that is explained.

        Raises:
            ValueError: The batch does not suit this reference.
        """

    def along(self, smooth_dims: tuple[int, ...]) -> "SampledReference":
        """Learn the input's dimensions in space or time, before any other call.

        Args:
            smooth_dims: Those dimensions, with the batch as 0.

        Returns:
            The reference to use for this input. By default, this one.

        Raises:
            ValueError: The dimensions do not suit this reference.
        """
        return self

    @property
    def conditional(self) -> bool:
        """Whether the fill depends on the example and the set."""
        return type(self).fill is not SampledReference.fill


Reference = FixedReference | SampledReference

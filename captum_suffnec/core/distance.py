"""The distance rho between two predictions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_NIL = 1e-3  # room for the rounding of a cosine distance, or the epsilon of a divergence
DistanceFunction = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Distance:
    """The user's distance, or the Euclidean one, on predictions flattened to a last axis."""

    function: DistanceFunction | None
    shape: tuple[int, ...]  # of one prediction, as the user sees it

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        if self.function is None:
            difference = a - b
            return difference.norm(dim=-1) if self.shape else difference.squeeze(-1).abs()
        a, b = torch.broadcast_tensors(a, b)
        values = self.function(a.reshape(-1, *self.shape), b.reshape(-1, *self.shape))
        values = torch.as_tensor(values).to(a)
        if values.numel() != a.shape[:-1].numel():
            raise ValueError(
                f"distance must return one value per row: for two tensors of shape "
                f"{(a.shape[:-1].numel(), *self.shape)} it returned {tuple(values.shape)}."
            )
        return values.reshape(a.shape[:-1])

    def check_identity(self, predictions: Tensor) -> None:
        """Refuse a function under which not even the full set would meet its goal."""
        if self.function is None:
            return
        values = self(predictions, predictions)
        if (values.abs() > _NIL).any():
            raise ValueError(
                f"distance must be 0 for equal predictions, and gave {values.abs().max():.3g}. "
                "To let a prediction go past its goal, pass goal='reach'; to ask about the class, "
                "pass goal='decision'."
            )


def check_distances(values: Tensor) -> Tensor:
    """Return ``values`` if a distance could have given them, rounding aside."""
    least, most = map(float, values.detach().aminmax()) if values.numel() else (0, 0)
    if not (least > -1e-5 and most < math.inf):
        raise ValueError("distance must return finite values of 0 or more, such as (a - b).abs().")
    return values

"""Other ways to show the model the same input: mirrored, or a little moved and enlarged."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_suffnec.core.arguments import Tensors


@dataclass(frozen=True, eq=False)
class View:
    """A map along the smooth dimensions. Its settings may be tensors, which a CUDA graph can vary.

    Attributes:
        mirror: Whether to flip the last of two or more smooth dimensions.
        zoom: The factor by which to enlarge about the centre.
        shift: Along each smooth dimension in turn, as a share of its length.
    """

    mirror: Tensor | bool = False
    zoom: Tensor | float = 1.0
    shift: Tensor | Sequence[float] | None = None

    def __call__(self, rows: Sequence[Tensor], smooth_dims: list[tuple[int, ...]]) -> Tensors:
        """Map each input's ``(E, M, draws, ...)`` rows."""
        pairs = zip(rows, smooth_dims, strict=True)
        return tuple(self._map(x, [dim + 2 for dim in dims]) for x, dims in pairs)

    def _map(self, x: Tensor, dims: list[int]) -> Tensor:
        if not x.is_floating_point():
            return x
        moves = self.shift is not None or isinstance(self.zoom, Tensor) or self.zoom != 1
        shift = (0.0,) if self.shift is None else self.shift
        for turn, dim in enumerate(dims):
            length = x.shape[dim]
            places = torch.arange(length, device=x.device)
            if len(dims) > 1 and dim == dims[-1] and self.mirror is not False:
                places = places + self.mirror * (length - 1 - 2 * places)
                x = x if moves else x.index_select(dim, places)
            if moves:
                centre = (length - 1) / 2
                moved = centre + shift[turn % len(shift)] * length
                x = _sample(x, dim, (places - centre) / self.zoom + moved)
        return x


def _sample(x: Tensor, dim: int, places: Tensor) -> Tensor:
    """Interpolate linearly at fractional places, which are reflected at both ends."""
    last = x.shape[dim] - 1
    places = (last - (last - places.abs()).abs()).clamp(0, last)
    nearest = places.round()
    offset = places - nearest
    # CUDA sums this gradient in any order; in double precision the order does not show.
    source = x.double() if x.is_cuda and x.requires_grad else x
    near, far = (
        source.index_select(dim, at.long()).to(x.dtype) for at in (nearest, nearest + offset.sign())
    )
    weight = offset.abs().to(x.dtype).view(-1, *(1,) * (x.dim() - dim - 1))
    return near.addcmul(_finite_part(far - near), weight)


def _finite_part(slope: Tensor) -> Tensor:
    """Keep a missing value from spreading, unseen by autograd, which would mask it again."""
    slope.detach().nan_to_num_(0, 0, 0)
    return slope

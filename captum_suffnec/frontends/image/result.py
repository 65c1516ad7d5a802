"""The explanation of some pictures, which can show itself."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from captum_suffnec.core.explanation import Explanation
from captum_suffnec.visualization.figures import check_index, set_kind
from captum_suffnec.visualization.highlight import HighlightedText
from captum_suffnec.visualization.image import Row, own_colours, plot_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 16


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ImageExplanation(Explanation):
    """An :class:`Explanation` whose ``mask`` lies on the resized crop that the model saw.

    Attributes:
        pixel_values: That crop, ``(B, C, H, W)``, as the processor gave it.
        colours: ``(B, C + 1, 3)``; the matrix and, last, the offset that take its pixels to RGB.
        target: The class explained for each image.
        labels: Those classes' names.
    """

    pixel_values: Tensor
    colours: Tensor
    target: Tensor
    labels: list[str]

    def plot(self, index: int | None = None) -> "Figure":
        """Plot each set, the picture with only it kept and with it removed, and each prediction.

        Args:
            index: The image to show. Default: all, up to 16.

        Returns:
            A figure with a row of three panels for each image.

        Raises:
            ValueError: ``index`` is outside the batch, or is needed because of its length.
        """
        if index is None and len(self) > _MOST_ROWS:
            raise ValueError(f"{len(self)} images are too many for one plot: pass an index.")
        if index is not None:
            check_index(index, len(self))
        return plot_rows(list(map(self._row, range(len(self)) if index is None else [index])))

    def _row(self, i: int) -> Row:
        name = f"{set_kind(self.alpha)} for {self.labels[i]}"
        return Row(name, self, self.pixel_values, i, own_colours(self, i))

    def _cells(self, i: int) -> dict[str, str]:
        return super()._cells(i) | {"label": HighlightedText(self.labels[i], ()).to_plain()}

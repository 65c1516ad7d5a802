"""Pictures of explanations. Plots are returned as matplotlib figures, never shown or saved."""

from captum_suffnec.visualization.highlight import HighlightedText
from captum_suffnec.visualization.image import plot_image
from captum_suffnec.visualization.samples import plot_samples
from captum_suffnec.visualization.series import plot_series
from captum_suffnec.visualization.table import plot_table
from captum_suffnec.visualization.video import plot_video

__all__ = [
    "HighlightedText",
    "plot_image",
    "plot_samples",
    "plot_series",
    "plot_table",
    "plot_video",
]

"""What the plots share."""

from numbers import Integral
from typing import TYPE_CHECKING

from torch import Tensor

from captum_suffnec.core.explanation import Explanation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACCENT = "#ff7a00"


def new_figure(width: float, height: float) -> "Figure":
    import matplotlib.pyplot as plt  # slow to import, and only plots need it

    return plt.figure(figsize=(width, height), layout="constrained")


def one_example(
    explanation: Explanation, inputs: Tensor, index: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return one example's input, mask and attributions, on the CPU."""
    if not isinstance(explanation, Explanation):
        raise TypeError("explanation must be the result of explain(), not of attribute().")
    mask, attributions = explanation.mask, explanation.attributions
    if isinstance(mask, tuple) or isinstance(attributions, tuple):
        raise ValueError("explanation is of a tuple of inputs, and this plot shows one tensor.")
    if getattr(inputs, "shape", None) != mask.shape:
        raise ValueError(f"inputs must be the explained batch, a {tuple(mask.shape)} tensor.")
    check_index(index, len(mask))
    return inputs[index].detach().cpu().double(), mask[index].cpu(), attributions[index].cpu()


def check_index(index: int, n_examples: int) -> None:
    if not isinstance(index, Integral) or not -n_examples <= index < n_examples:
        raise ValueError(f"index must be an example from 0 to {n_examples - 1}, got {index!r}.")


def outcome_labels(explanation: Explanation, index: int) -> tuple[str, str, str]:
    """Describe the input, the kept set and the removed set: by gap if the output is a vector."""
    if explanation.prediction.dim() > 1:
        kept, removed = explanation.sufficiency_gap[index], explanation.necessity_gap[index]
        return "vector output", f"sufficiency gap {kept:.3g}", f"necessity gap {removed:.3g}"
    return (
        f"prediction {explanation.prediction[index]:.3g}",
        f"prediction {explanation.kept_prediction[index]:.3g}",
        f"prediction {explanation.removed_prediction[index]:.3g}",
    )

"""What the plots share."""

from bisect import bisect_right
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING

from torch import Tensor

from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.model.decision import ClassNames, format_class_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACCENT = "#ff7a00"
_LONGEST_LINE = 200


def new_figure(width: float, height: float, layout: str = "constrained") -> "Figure":
    import matplotlib.pyplot as plt  # slow to import, and only plots need it

    return plt.figure(figsize=(width, height), layout=layout)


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
    # Beside the name of another class, a bare number would read as that class's.
    what = "prediction" if explanation.decision is None else "target's prediction"
    return (
        f"{what} {explanation.prediction[index]:.3g}",
        f"{what} {explanation.kept_prediction[index]:.3g}",
        f"{what} {explanation.removed_prediction[index]:.3g}",
    )


def decided_names(explanation: Explanation, index: int, given: ClassNames | None) -> list[str]:
    """The classes of the input, the kept set and the removed set; none if there are no classes."""
    decisions = (explanation.decision, explanation.kept_decision, explanation.removed_decision)
    classes = [int(one[index]) for one in decisions if one is not None]
    if given is None:
        return [class_name(one, explanation.class_names) for one in classes]
    names = format_class_names(given)
    if not isinstance(given, Mapping) and max(classes, default=-1) >= len(names):
        raise ValueError(f"class_names must list one name per class, got only {len(names)}.")
    return [class_name(one, names) for one in classes]


def set_kind(alpha: float) -> str:
    return {0.0: "necessary", 1.0: "sufficient"}.get(alpha, "unified")


def class_name(index: int, names: Mapping[int, str] | None) -> str:
    return (names or {}).get(index, f"class {index}")


def robustness(explanation: Explanation, index: int) -> list[str]:
    """What the checks say of a set; nothing, where the inputs have none."""
    status = explanation.status[index]
    if status == "trivial" or (status == "unmet" and not explanation.size[index]):
        return []
    if not explanation.checks:
        return [] if explanation.robust[index] else ["not checked"]
    if all(shares[index].isnan() for shares in explanation.checks.values()):
        return ["no fair check"]
    return ["robust" if explanation.robust[index] else "not robust"]


def fitted(name: str, inches: float, fontsize: str, before: str = "", after: str = "") -> str:
    """One line of at most this width, for which ``name`` alone is cut short."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font, name = FontProperties(size=fontsize), " ".join(name.split())

    def line(length: int) -> str:
        return before + (name if length == len(name) else f"{name[:length].rstrip()}…") + after

    def width(length: int) -> float:
        return text_to_path.get_text_width_height_descent(line(length), font, False)[0] / 72

    longest = min(len(name), _LONGEST_LINE)
    if width(longest) > inches:
        longest = max(0, bisect_right(range(longest), inches, key=width) - 1)
    return line(longest)

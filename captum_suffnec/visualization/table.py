"""The plot of a table row's explanation."""

from typing import TYPE_CHECKING

from torch import Tensor

from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.model.decision import ClassNames
from captum_suffnec.validation import check_count
from captum_suffnec.visualization.figures import (
    ACCENT,
    decided_names,
    fitted,
    new_figure,
    one_example,
    outcome_labels,
    robustness,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MUTED = "#b8bcc4"
_NAME_INCHES, _TITLE_INCHES = 2.8, 3.2


def plot_table(
    explanation: Explanation,
    inputs: Tensor,
    index: int = 0,
    *,
    max_features: int = 15,
    class_names: ClassNames | None = None,
) -> "Figure":
    """Plot a row's leading features with their values, beside what the set does to the output.

    Args:
        explanation: A result of ``explain``.
        inputs: The explained ``(B, columns)`` batch.
        index: The row to show.
        max_features: The most columns to list.
        class_names: One name per class, or a dict from index to name. Default: the explanation's.

    Returns:
        A figure with the ranking on the left, and the outputs on the right.

    Raises:
        TypeError: ``explanation`` is not a result of ``explain``.
        ValueError: ``inputs`` is not the explained batch of rows, or ``index`` is outside it.
    """
    check_count(max_features, "max_features")
    x, mask, attributions = one_example(explanation, inputs, index)
    if x.dim() != 1:
        raise ValueError(f"inputs must have shape (rows, columns), got {tuple(inputs.shape)}.")
    names = explanation.feature_names
    if names is None or len(names) != len(x):
        names = [f"column {column}" for column in range(len(x))]
    shown = attributions.argsort(descending=True, stable=True)[:max_features].tolist()
    figure = new_figure(11, 2.2 + 0.3 * max(len(shown), 4))
    ranking, outputs = figure.subplots(1, 2, width_ratios=(5, 4))
    colours = [ACCENT if mask[column] else _MUTED for column in shown]
    ranking.barh(range(len(shown)), attributions[shown].tolist(), color=colours)
    labels = [fitted(names[i], _NAME_INCHES, "medium", after=f" = {x[i]:.4g}") for i in shown]
    ranking.set_yticks(range(len(shown)), labels, parse_math=False)
    ranking.invert_yaxis()
    ranking.set_xlabel("attribution (a rank; above 0.5 is in the set)")
    checked = robustness(explanation, index) if explanation.checks else []
    facts = ", ".join([explanation.status[index], *checked])
    ranking.set_title(f"set of {int(explanation.size[index])}: {facts}")
    bars = _output_bars(explanation, index)
    colours = [ACCENT if "set" in name else _MUTED for name in bars]
    outputs.bar_label(outputs.bar(list(bars), list(bars.values()), color=colours), fmt="%.3g")
    outputs.margins(y=0.15)  # for the bars' labels
    outputs.set_title(_outputs_title(explanation, index, class_names), parse_math=False)
    for axis in (ranking, outputs):
        axis.spines[["top", "right"]].set_visible(False)
    return figure


def _outputs_title(explanation: Explanation, index: int, class_names: ClassNames | None) -> str:
    leads = ("predicts ", "set kept: ", "set removed: ")
    pairs = zip(decided_names(explanation, index, class_names), leads, strict=False)
    lines = [fitted(name, _TITLE_INCHES, "large", before=lead) for name, lead in pairs]
    return "\n".join([outcome_labels(explanation, index)[0], *lines])


def _output_bars(explanation: Explanation, index: int) -> dict[str, float]:
    bars = {
        "input": explanation.prediction,
        "only the\nset kept": explanation.kept_prediction,
        "the set\nremoved": explanation.removed_prediction,
        "all\nremoved": explanation.baseline_prediction,
    }
    if explanation.prediction.dim() > 1:
        bars = {
            "gap with\nthe set kept": explanation.sufficiency_gap,
            "gap with\nthe set removed": explanation.necessity_gap,
        }
    return {name: float(values[index]) for name, values in bars.items()}

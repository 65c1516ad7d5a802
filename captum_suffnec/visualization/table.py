"""The plot of a table row's explanation."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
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
_NAME_INCHES, _VALUE_INCHES, _TITLE_INCHES = 2.8, 1.9, 3.2


class _Feature(NamedTuple):
    name: str
    values: str
    attribution: float


def plot_table(
    explanation: Explanation,
    inputs: Any = None,
    index: int = 0,
    *,
    max_features: int = 15,
    class_names: ClassNames | None = None,
    feature_mask: Any = None,
) -> "Figure":
    """Plot a row's leading features with their values, beside what the set does to the output.

    Args:
        explanation: A result of ``explain``.
        inputs: The explained ``(B, columns)`` batch. A result of ``tabular.explain`` needs none.
        index: The position of the row to show.
        max_features: The most features to list.
        class_names: One name per class, or a dict from index to name. Default: the explanation's.
        feature_mask: The one that ``explain`` was given, to name the groups outside the set too.

    Returns:
        A figure with the ranking on the left, and the outputs on the right.

    Raises:
        TypeError: ``explanation`` is not a result of ``explain``.
        ValueError: ``inputs`` is not the explained batch of rows, or ``index`` is outside it.
    """
    check_count(max_features, "max_features")
    shown = _features(explanation, inputs, index, feature_mask)[:max_features]
    figure = new_figure(11, 2.2 + 0.3 * max(len(shown), 4))
    ranking, outputs = figure.subplots(1, 2, width_ratios=(5, 4))
    colours = [ACCENT if one.attribution > 0.5 else _MUTED for one in shown]
    ranking.barh(range(len(shown)), [one.attribution for one in shown], color=colours)
    labels = [
        fitted(
            one.name,
            _NAME_INCHES,
            "medium",
            after=fitted(one.values, _VALUE_INCHES, "medium", " = "),
        )
        for one in shown
    ]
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


def _features(explanation: Any, inputs: Any, index: int, feature_mask: Any) -> list[_Feature]:
    """A row's features, highest ranked first."""
    knows_its_rows = hasattr(explanation, "column_features")
    if knows_its_rows and isinstance(inputs, Integral):
        raise TypeError(f"inputs is the explained table. To choose a row, pass index={inputs}.")
    x, _, ranks = one_example(explanation, explanation.mask if knows_its_rows else inputs, index)
    if x.dim() != 1:
        raise ValueError(f"inputs must have shape (rows, columns), got {tuple(inputs.shape)}.")
    if knows_its_rows:
        names, values = explanation.column_features, explanation.values[index]
    else:
        names, values = _names(explanation, index, ranks, feature_mask), x.tolist()
    top = dict(sorted(zip(names, ranks.tolist(), strict=True), key=lambda pair: pair[1]))
    features = [_Feature(name, text, top[name]) for name, text in described(names, values).items()]
    return sorted(features, key=lambda one: -one.attribution)


def _names(explanation: Explanation, index: int, ranks: Tensor, feature_mask: Any) -> list[str]:
    """The name of each column's feature."""
    names = explanation.feature_names
    if feature_mask is not None:
        assert isinstance(explanation.mask, Tensor)
        ids = torch.as_tensor(feature_mask).expand(explanation.mask.shape)[index]
        groups = ids.unique(return_inverse=True)[1].tolist()
        return [names[group] if names else f"group {group}" for group in groups]
    if names is not None and len(names) == len(ranks):
        return names
    # A group's columns share their attribution, and the set's names are in the order of those.
    chosen = explanation.selected_names[index] if explanation.selected_names else []
    named = dict(zip(ranks.unique().flip(0).tolist(), chosen, strict=False))
    return [named.get(rank, f"column {column}") for column, rank in enumerate(ranks.tolist())]


def described(features: Sequence[str], values: Sequence[Any]) -> dict[str, str]:
    """Each feature's values in few characters, from the feature and the value of each column."""
    parts: dict[str, list[str]] = {}
    for feature, value in zip(features, values, strict=True):
        parts.setdefault(feature, []).append(_describe(value))
    return {feature: ", ".join(own) for feature, own in parts.items()}


def _describe(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return "missing" if value is None else str(value).removesuffix(" 00:00:00")


def _outputs_title(explanation: Explanation, index: int, class_names: ClassNames | None) -> str:
    leads = ("predicts ", "set kept: ", "set removed: ")
    parts = zip(
        decided_names(explanation, index, class_names),
        leads,
        _stays(explanation, index),
        strict=False,
    )
    lines = [fitted(name, _TITLE_INCHES, "large", lead, stays) for name, lead, stays in parts]
    return "\n".join([outcome_labels(explanation, index)[0], *lines])


def _stays(explanation: Explanation, index: int) -> list[str]:
    """How often the decision stays, where a sampled reference's draws disagree."""
    shares = [
        1.0 if one is None else float(one[index])
        for one in (None, explanation.kept_share, explanation.removed_share)
    ]
    return [f" (stays on {share:.0%})" * (0 < share < 1) for share in shares]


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

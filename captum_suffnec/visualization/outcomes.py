"""What a set does, in lines of text above a wide plot."""

from captum_suffnec.core.explanation import Explanation, percent
from captum_suffnec.core.model.decision import ClassNames
from captum_suffnec.visualization.figures import (
    decided_names,
    fitted,
    outcome_labels,
    robustness,
    set_kind,
)

_CASES = ("the input", "only the set kept", "the set removed")


def heading(explanation: Explanation, index: int) -> str:
    status = explanation.status[index]
    facts = [percent(explanation.fraction[index]), *robustness(explanation, index)]
    facts += [status] if status in ("trivial", "unmet") else []
    return f"{set_kind(explanation.alpha)} set: {', '.join(facts)}"


def outcomes(
    explanation: Explanation, index: int, class_names: ClassNames | None, inches: float
) -> list[str]:
    """A line each for the input, the kept set and the removed set."""
    labels, names = (
        outcome_labels(explanation, index),
        decided_names(explanation, index, class_names),
    )
    if not names:
        return [f"{case}: {label}" for case, label in zip(_CASES, labels, strict=True)]
    return [
        fitted(name, inches, "medium", before=f"{case}: predicts ", after=f", {label}")
        for case, name, label in zip(_CASES, names, labels, strict=True)
    ]
